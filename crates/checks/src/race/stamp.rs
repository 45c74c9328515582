//! What is remembered of an access.

use findings::AccessKind;
use rules::race::{Distance, Strength};
use vgpu::observer::Access;
use vgpu::{Site, WARP};

const THREAD_BITS: u32 = u32::BITS - Site::BITS;

/// Who made an access, where in the code and when. The default is no access at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    pub block: u32,
    /// The block's time, which starts at 1.
    time: u32,
    site_and_thread: u32,
}

impl Stamp {
    #[inline]
    pub fn new(block: u32, time: u32, site: Site, thread: u32) -> Stamp {
        debug_assert!(time > 0 && site.0 >> Site::BITS == 0 && thread >> THREAD_BITS == 0);
        Stamp { block, time, site_and_thread: site.0 << THREAD_BITS | thread }
    }

    /// The same access by lane 0 of its warp.
    #[inline]
    pub fn of_first_lane(self) -> Stamp {
        Stamp { site_and_thread: self.site_and_thread & !(WARP as u32 - 1), ..self }
    }

    /// The same access by the thread `lanes` further on.
    #[inline]
    pub fn shifted(self, lanes: usize) -> Stamp {
        debug_assert!((self.thread() + lanes as u32) >> THREAD_BITS == 0, "the thread would overflow into the site");
        Stamp { site_and_thread: self.site_and_thread + lanes as u32, ..self }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.time == 0
    }

    #[inline]
    pub fn time(self) -> u32 {
        self.time
    }

    #[inline]
    pub fn thread(self) -> u32 {
        self.site_and_thread & ((1 << THREAD_BITS) - 1)
    }

    #[inline]
    pub fn warp(self) -> usize {
        self.thread() as usize / WARP
    }

    pub fn site(self) -> Site {
        Site(self.site_and_thread >> THREAD_BITS)
    }

    #[inline]
    pub fn distance(self, other: Stamp) -> Distance {
        Distance::between(self.block == other.block, [self.thread(), other.thread()])
    }
}

/// Accesses of one class conflict with the same others, so each class is remembered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub writes: bool,
    /// A write that leaves the bytes as they were. It can race with other writes, but no read can tell it from none.
    pub is_silent: bool,
    pub strength: Strength,
}

/// The classes of access to global memory, as coarsely as can tell which may race.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AccessMode {
    Read,
    Write,
    /// For the whole device, reading or writing.
    Atomic,
}

impl AccessMode {
    pub const COUNT: usize = 3;

    #[inline]
    pub fn of(class: Class) -> AccessMode {
        match class.writes {
            _ if class.strength >= Strength::Device => AccessMode::Atomic,
            true => AccessMode::Write,
            false => AccessMode::Read,
        }
    }

    /// Whether an access may race with those that it has met: for each mode, zero if none.
    #[inline]
    pub fn has_conflict(class: Class, met: [u64; AccessMode::COUNT]) -> bool {
        let [reads, writes, atomics] = met.map(|bits| bits != 0);
        writes | reads & class.writes | atomics & (AccessMode::of(class) != AccessMode::Atomic)
    }
}

impl Class {
    pub const COUNT: usize = 15;
    pub const WEAK_READ: Class = Class::at(0);
    pub const WEAK_WRITE: Class = Class::at(1);

    #[inline]
    pub fn of(access: &Access<'_>) -> Class {
        let strength = Strength::of(access.order, access.scope);
        Class { writes: access.kind != AccessKind::Read, is_silent: false, strength }
    }

    /// A copy is weak, and a reduction is atomic for the device.
    pub fn of_agent(kind: AccessKind) -> Class {
        let strength = if kind == AccessKind::Atomic { Strength::Device } else { Strength::Weak };
        Class { writes: kind != AccessKind::Read, is_silent: false, strength }
    }

    #[inline]
    pub fn silent_if(self, is_silent: bool) -> Class {
        Class { is_silent: self.writes & (self.is_silent | is_silent), ..self }
    }

    /// 0 for a read, 1 for a write and 2 for a silent one.
    #[inline]
    pub fn effect(self) -> usize {
        usize::from(self.writes) + usize::from(self.is_silent)
    }

    #[inline]
    pub fn index(self) -> usize {
        3 * self.strength as usize + self.effect()
    }

    #[inline]
    pub const fn at(index: usize) -> Class {
        use Strength::*;
        Class {
            writes: !index.is_multiple_of(3),
            is_silent: index % 3 == 2,
            strength: [Weak, Block, Cluster, Device, Volatile][index / 3],
        }
    }

    /// Whether no two accesses of these classes can race. `is_shared`: in one block's own shared memory.
    #[inline]
    pub const fn never_races_with(self, other: Class, is_shared: bool) -> bool {
        let weaker = if (self.strength as u8) < other.strength as u8 { self.strength } else { other.strength };
        !self.writes && (!other.writes || other.is_silent)
            || self.is_silent && !other.writes
            || !weaker.may_race(is_shared)
    }

    /// One bit for each class that this one can race with.
    #[inline]
    pub fn conflicting(self, is_shared: bool) -> u32 {
        const CONFLICTING: [[u32; 2]; Class::COUNT] = {
            let (mut conflicting, mut pair) = ([[0; 2]; Class::COUNT], 0);
            while pair < Class::COUNT * Class::COUNT {
                let (own, other) = (pair / Class::COUNT, pair % Class::COUNT);
                conflicting[own][0] |= (!Class::at(own).never_races_with(Class::at(other), false) as u32) << other;
                conflicting[own][1] |= (!Class::at(own).never_races_with(Class::at(other), true) as u32) << other;
                pair += 1;
            }
            conflicting
        };
        CONFLICTING[self.index()][usize::from(is_shared)]
    }
}
