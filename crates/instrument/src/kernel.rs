//! What the host must know to load an instrumented kernel, to launch it and to read its log.

use crate::abi::Entry;
use crate::{AccessAttributes, Memory};
use findings::{AccessKind, Arithmetic, Check, DeviceFrame, DevicePlace, MemorySpace, ObjectKind, UseKind};
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstrumentedKernel {
    /// A module whose one kernel has the original's name.
    pub ptx: String,
    /// The bytes of each of the original's parameters. Ours comes after them.
    pub parameters: Vec<Range<usize>>,
    /// The words among the arguments that are used as pointers, in the order that [`crate::abi::launch_argument`]
    /// takes.
    pub arguments: Vec<PointerArgument>,
    /// What [`crate::abi::links`] needs the addresses of.
    pub links: Vec<Link>,
    /// Indexed by [`crate::abi::Entry::site`].
    pub sites: Vec<Site>,
    /// The calls of functions that were not inlined.
    pub calls: Vec<CallSite>,
    /// The mnemonics of memory accesses that pass through unchecked.
    pub unchecked: Vec<String>,
    /// Whether a launch needs a [`crate::abi::table`].
    pub searches_table: bool,
    /// The largest frame of a recursive function, if there is one.
    pub recursive_frame: Option<u64>,
    /// The checks that were asked for, and that some or all of the kernel goes without.
    pub omitted: Vec<Check>,
    /// The global memory that the kernel touches, and whether it writes there. Known only if races are checked.
    pub global_uses: Vec<(Memory, bool)>,
    /// Whether some loop waits for other threads.
    pub waits: bool,
    /// Whether its threads tell when they work, so that silence proves that all of them wait.
    pub tells_progress: bool,
    /// Whether it orders memory for the host or for other devices.
    pub has_system_fence: bool,
    /// Whether it has volatile accesses to global memory that could conflict.
    pub has_volatile_globals: bool,
    /// The architecture that its PTX was made for.
    pub target: u32,
    /// Whether it calls `malloc`.
    pub uses_heap: bool,
    /// Some pointers among its arguments have no room in the launch argument, and so no origin.
    pub has_unbounded_pointers: bool,
    /// It loads from a frame that is too large to be poisoned.
    pub has_unpoisoned_frame: bool,
    /// A loop that only some threads may leave calls a function with a barrier.
    pub has_called_barriers: bool,
    /// Where among the arguments the maps lie that copies are known to go through. See [`crate::tensor_maps`].
    pub tensor_maps: Vec<usize>,
    /// It has asynchronous copies or products, or mbarriers.
    pub has_asynchronous_work: bool,
    /// It has results that are computed from, or stored by, asynchronous copies or products, which are not tested.
    pub has_unseen_floats: bool,
    /// It can let the next kernel start before it has ended.
    pub triggers: bool,
    /// It can reach the shared memory of other blocks.
    pub reaches_other_blocks: bool,
    /// Its warps keep the rows of [`crate::parking`].
    pub parks: bool,
    /// What each thread starts with, if the kernel hands registers over.
    pub registers_at_entry: Option<u32>,
    pub counting: Option<crate::counting::Counting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSite {
    pub callee: String,
    pub frames: Vec<DeviceFrame>,
}

impl InstrumentedKernel {
    /// Whether the checks see all that it does to memory.
    pub fn is_fully_followed(&self) -> bool {
        self.unchecked.is_empty() && !self.has_asynchronous_work
    }

    /// The accesses that are recorded in cells, in the order of their sites.
    pub fn recorded(&self) -> impl Iterator<Item = &AccessAttributes> {
        self.sites.iter().map_while(Site::attributes)
    }

    /// Where an entry was logged, with as many of the calls that led there as are known. A function that is called
    /// from one place has that caller. Of the others, the entry names the innermost call.
    pub fn place(&self, entry: &Entry) -> DevicePlace {
        self.place_of(entry.site, entry.call)
    }

    /// `call` is an entry's, or 0 if none is known.
    pub fn place_of(&self, site: u32, call: u32) -> DevicePlace {
        let mut place = self.sites[site as usize].place.clone();
        let mut named = (call as usize).checked_sub(1).and_then(|index| self.calls.get(index));
        for _ in 0..self.calls.len() {
            let function = place.frames.last().map_or("", |frame| &frame.function);
            let mut calls = self.calls.iter().filter(|call| call.callee == function);
            let only = if let (Some(call), None) = (calls.next(), calls.next()) { Some(call) } else { None };
            let Some(call) = only.or_else(|| named.take_if(|call| call.callee == function)) else { break };
            place.frames.extend(call.frames.iter().cloned());
        }
        place
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PointerArgument {
    pub parameter: u32,
    /// Within the parameter, which may be a structure.
    pub offset: u32,
    /// What is assumed of the pointer, unless it is among [`crate::Options::untrusted_arguments`].
    pub alignment: u32,
}

impl PointerArgument {
    pub fn memory(&self) -> Memory {
        Memory::Argument { parameter: self.parameter, offset: self.offset }
    }
}

/// An address in the program's module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    Variable(String),
    /// The address of a function, which the variable holds at this offset.
    Function {
        variable: String,
        offset: u64,
    },
}

/// An instruction that can write to the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub place: DevicePlace,
    pub kind: SiteKind,
}

impl Site {
    pub fn attributes(&self) -> Option<&AccessAttributes> {
        if let SiteKind::Recorded(attributes) = &self.kind { Some(attributes) } else { None }
    }

    /// Whether its threads go on as if nothing had happened.
    pub fn is_nonfatal(&self) -> bool {
        use SiteKind::*;
        matches!(
            self.kind,
            Recorded(_) | Use(_) | Unfollowed | Barrier | WarpOperation | TensorCopy { leaves: false, .. }
        ) || matches!(self.kind, FloatStore(_) | HalfArithmetic(_) | Escape | LeftLoop | Format(_) | WrappedIndex(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SiteKind {
    /// `space` is absent for a generic access of unknown origin.
    Access {
        kind: AccessKind,
        space: Option<MemorySpace>,
        size: u32,
        origin: Origin,
    },
    /// A backward branch. The loop `polls` if it reads what other threads write, and changes nothing itself.
    Loop {
        polls: bool,
    },
    /// It follows the site of a loop that waits on an mbarrier in this memory. See [`Entry::mbarrier`].
    Probe(Memory),
    /// These two write no entries. See [`crate::parking`].
    WaitAtBarrier,
    WaitForRegisters(u32),
    /// A copy through a map that overruns its object. If it `leaves`, the entry's address is where it ends, counted from
    /// the map's. `map` is an index into [`InstrumentedKernel::tensor_maps`].
    TensorCopy {
        map: usize,
        kind: AccessKind,
        leaves: bool,
    },
    RecursiveCall,
    /// A call through a pointer.
    IndirectCall,
    Assert {
        expression: String,
        file: String,
        line: u32,
        function: String,
    },
    Trap,
    /// Its entries are [`crate::race::Pair`]s.
    Recorded(AccessAttributes),
    /// A source of undefined values. The memory is absent if it is local.
    Load(Option<Memory>),
    /// The other sources. Only the last writes entries: see [`Entry::halves`].
    Shuffle,
    UnsetRegister,
    Division {
        is_remainder: bool,
    },
    HalfArithmetic(Arithmetic),
    /// A value from one of the last two goes where it is not followed.
    Escape,
    /// See [`Entry::stored_float`].
    FloatStore(Memory),
    /// See [`Entry::exact_address`].
    WrappedIndex(AccessKind),
    /// See [`Entry::source`].
    Use(UseKind),
    /// The end of a function that may have read an undefined value, and was too large to follow it.
    Unfollowed,
    /// Its threads have met others at another barrier.
    Barrier,
    /// See [`Entry::attendance`].
    LeftLoop,
    /// A `printf` whose format does not fit its arguments.
    Format(findings::FormatMismatch),
    /// See [`Entry::lanes`].
    WarpOperation,
}

/// What an access is judged against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// An index into [`InstrumentedKernel::arguments`].
    Argument(u32),
    /// A variable, dynamic shared memory, or a local frame with its function's name.
    Named { kind: ObjectKind, name: Option<String> },
    /// Whatever holds the address.
    Unknown,
}
