//! What the threads of a block may touch between two barriers, and which of those accesses may race or stray.

use super::program::{Program, Site};
use super::value::{UNKNOWN, Value};
use ptx::Space;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Footprint(FxHashMap<Touch, Threads>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Touch {
    site: usize,
    address: Value,
    warp_barriers: Value,
}

#[derive(Clone, Copy)]
struct Threads {
    first: u32,
    /// The bits in which the numbers of the others differ from it.
    spread: u32,
}

/// What has been found out about a site.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub is_reached: bool,
    pub may_race: bool,
    /// It may leave its object, or be misaligned.
    pub may_fault: bool,
    pub has_unknown_address: bool,
}

/// The part of a touch that falls in one word.
#[derive(Clone, Copy)]
struct InWord<'a> {
    word: u32,
    /// One bit for each.
    bytes: u8,
    touch: &'a Touch,
    threads: Threads,
}

impl Threads {
    fn with(self, other: Threads) -> Threads {
        Threads { first: self.first, spread: self.spread | other.spread | (self.first ^ other.first) }
    }
}

impl Touch {
    /// The object and the offset, if it cannot leave that object. `None` if it may touch any.
    fn place(&self, program: &Program<'_>, verdict: &mut Verdict) -> Option<(usize, Value)> {
        let Site { access, confined_to, .. } = &program.sites[self.site];
        let base = self.address.base.filter(|base| base.space == access.space);
        let (offset, size) = (Value { base: None, ..self.address }.truncated(32), u64::from(access.size));
        let inside = base.filter(|base| {
            offset.highest() + u64::from(access.needed.end) <= program.objects[usize::from(base.object)].1.into()
                && confined_to.is_none_or(|object| object == base.object)
        });
        let is_aligned = inside.is_some_and(|base| (offset.highest() | 1 << base.aligned_bits) % size == 0);
        verdict.is_reached = true;
        verdict.may_fault |= !is_aligned || access.space != Some(Space::Shared);
        verdict.has_unknown_address |= base.is_none() || offset.unknown != 0;
        let object = inside.map(|base| base.object).or(*confined_to)?;
        Some((object.into(), if base.is_some_and(|base| base.object == object) { offset } else { UNKNOWN }))
    }
}

impl Footprint {
    pub fn add(&mut self, site: usize, address: Value, warp_barriers: Value, thread: u32) {
        let own = Threads { first: thread, spread: 0 };
        self.0.entry(Touch { site, address, warp_barriers }).and_modify(|all| *all = all.with(own)).or_insert(own);
    }

    /// Both sites of a pair that may race get that verdict. `None` once the fuel is spent.
    pub fn judge(&self, program: &Program<'_>, verdicts: &mut [Verdict], fuel: &mut i64) -> Option<()> {
        let (mut by_object, mut strays) = (vec![Vec::new(); program.objects.len()], Vec::new());
        for (touch, &threads) in &self.0 {
            match touch.place(program, &mut verdicts[touch.site]) {
                Some((object, offset)) => by_object[object].push((touch, threads, offset)),
                None => strays.push((touch, threads)),
            }
        }
        // Whatever such an access may conflict with is recorded.
        let has_strays = |writes| strays.iter().any(|(touch, _)| program.sites[touch.site].writes() == writes);
        let [stray_reads, stray_writes] = [false, true].map(has_strays);
        let has_writes = self.0.keys().any(|touch| program.sites[touch.site].writes());
        for (touch, _) in &strays {
            verdicts[touch.site].may_race |= has_writes;
        }
        for (touches, &(_, size)) in by_object.iter().zip(&program.objects) {
            for (touch, ..) in touches {
                verdicts[touch.site].may_race |= stray_writes || stray_reads && program.sites[touch.site].writes();
            }
            if !stray_writes && touches.iter().any(|(touch, ..)| program.sites[touch.site].writes()) {
                judge_object(program, touches, size, verdicts, fuel)?;
            }
        }
        Some(())
    }
}

type Placed<'a> = (&'a Touch, Threads, Value);

fn judge_object(
    program: &Program<'_>,
    touches: &[Placed<'_>],
    size: u32,
    verdicts: &mut [Verdict],
    fuel: &mut i64,
) -> Option<()> {
    // Touches that may be anywhere are not spread over the words, which would take long.
    let spread_of = |offset: Value| offset.unknown as u32 & (size.next_power_of_two() - 1);
    let is_vague = |(_, _, offset): &&Placed<'_>| 16 << spread_of(*offset).count_ones() >= size.max(1024);
    let (vague, exact): (Vec<_>, Vec<_>) = touches.iter().partition(is_vague);
    let mut everywhere = FxHashMap::<(usize, Value), InWord<'_>>::default();
    for &(touch, threads, _) in vague {
        let all = everywhere.entry((touch.site, touch.warp_barriers));
        all.and_modify(|all| all.threads = all.threads.with(threads)).or_insert(InWord {
            word: 0,
            bytes: 15,
            touch,
            threads,
        });
    }
    let everywhere: Vec<_> = everywhere.into_values().collect();
    let mut words = Vec::new();
    for &(touch, threads, offset) in exact {
        let (needed, unknown) = (&program.sites[touch.site].access.needed, spread_of(offset));
        *fuel -= 2 << unknown.count_ones();
        if *fuel < 0 {
            return None;
        }
        let choices = std::iter::successors(Some(unknown), |choice| Some(choice.checked_sub(1)? & unknown));
        for start in choices.map(|choice| offset.bits as u32 | choice).filter(|&start| start < size) {
            let (first, end) = (start + needed.start, start + needed.end);
            words.extend((first / 4..end.div_ceil(4)).map(|word| {
                let bytes = (15 << first.saturating_sub(4 * word)) & (15 >> (4 * word + 4).saturating_sub(end));
                InWord { word, bytes, touch, threads }
            }));
        }
    }
    words.sort_unstable_by_key(|it| it.word);
    let mut compare = |ones: &[InWord<'_>], others: &[InWord<'_>]| {
        for one in ones.iter().filter(|it| program.sites[it.touch.site].writes()) {
            *fuel -= others.len() as i64;
            for other in others.iter().filter(|other| may_race(program, one, other)) {
                verdicts[one.touch.site].may_race = true;
                verdicts[other.touch.site].may_race = true;
            }
            if *fuel < 0 {
                return None;
            }
        }
        Some(())
    };
    compare(&everywhere, &everywhere)?;
    compare(&everywhere, &words)?;
    compare(&words, &everywhere)?;
    words.chunk_by(|one, next| one.word == next.word).try_for_each(|same| compare(same, same))
}

fn may_race(program: &Program<'_>, write: &InWord<'_>, other: &InWord<'_>) -> bool {
    let weaker = program.sites[write.touch.site].strength.min(program.sites[other.touch.site].strength);
    let is_unordered = match write.threads.with(other.threads).spread {
        0 => false,
        1..32 => write.touch.warp_barriers.may_equal(other.touch.warp_barriers),
        _ => true,
    };
    write.bytes & other.bytes != 0 && is_unordered && weaker.may_race(true)
}
