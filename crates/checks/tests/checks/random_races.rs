//! Compares the race detector with a plain one, which keeps a full vector clock for every thread and every access to
//! every byte. Random programs are grown to be race-free, and half of them then get one racing step. Some stores repeat
//! earlier ones, so that all or half of their threads leave the bytes as they were.

use crate::harness::{Run, races, runner};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

const BLOCKS: u32 = 2;
const FLAGS_OFFSET: usize = 12 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    Load,
    Store,
    /// Only in the history: a store that changed nothing.
    SilentStore,
    Atomic,
    BlockAtomic,
}

#[derive(Clone, Copy, Debug)]
struct Access {
    operation: Operation,
    is_shared: bool,
    size: u32,
    /// Made by the threads `t` of the blocks in the mask for which `t - first < count`.
    blocks: u32,
    first: u32,
    count: u32,
    /// To element `((t ^ flip) * stride + base + block * block_stride) % 512`.
    flip: u32,
    stride: u32,
    base: u32,
    block_stride: u32,
    /// The index goes through a float, which hides its pattern as loading it would.
    is_opaque: bool,
    /// A store's value is `t + 1 + t % 2 * salt`.
    salt: u32,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Access(Access),
    Barrier,
    /// Each aligned team of this many lanes meets.
    SyncWarp(u32),
    /// One thread raises a flag, after a fence of the device or of the block or none, and another waits for it.
    Signal {
        from: u32,
        to: u32,
        fence: Option<bool>,
    },
}

const ACTORS: &[u32] = &[0, 1, 33];

fn access() -> impl Strategy<Value = Access> {
    use Operation::*;
    let what =
        (select(&[Load, Load, Store, Store, Store, Atomic, BlockAtomic]), any::<bool>(), select(&[4, 4, 4, 1, 2, 8]));
    let who = (1..=3u32, select(ACTORS), select(&[1, 1, 2, 31, 32, 1024]));
    let element = (
        select(&[0, 0, 0, 1, 16, 32]),
        select(&[0, 1, 1, 1, 2, 33]),
        select(&[0, 0, 0, 1, 64]),
        select(&[0, 1, 128, 256]),
    );
    (what, who, element, proptest::bool::weighted(0.33), select(&[0, 64])).prop_map(
        |(what, who, element, is_opaque, salt)| {
            let ((operation, is_shared, size), (blocks, first, count), (flip, stride, base, block_stride)) =
                (what, who, element);
            let size = if matches!(operation, Load | Store) { size } else { 4 };
            Access {
                operation,
                is_shared,
                size,
                blocks,
                first,
                count,
                flip,
                stride,
                base,
                block_stride,
                is_opaque,
                salt,
            }
        },
    )
}

fn step(threads: u32, has_fine_order: bool) -> BoxedStrategy<Step> {
    let coarse =
        prop_oneof![8 => access().prop_map(Step::Access), 1 => Just(Step::Barrier), 1 => Just(Step::SyncWarp(32))];
    if !has_fine_order {
        return coarse.boxed();
    }
    let actor = || (0..BLOCKS, select(ACTORS)).prop_map(move |(block, thread)| block * threads + thread);
    let signal = (actor(), actor(), select(&[None, Some(false), Some(true), Some(true)]))
        .prop_map(|(from, to, fence)| Step::Signal { from, to, fence });
    prop_oneof![10 => coarse, 1 => select(&[2, 16]).prop_map(Step::SyncWarp), 3 => signal].boxed()
}

#[derive(Clone, Copy, Debug)]
enum Echo {
    Read { flip: u32 },
    Store { salt: u32 },
}

/// A step that a program may take next.
#[derive(Clone, Debug)]
struct Candidate {
    step: Step,
    /// If this earlier step is a store or a load, the candidate may store to its bytes or read them instead.
    echoed: usize,
    echo: Echo,
    /// A step that races with itself is too easy to find, so few may.
    may_race_with_itself: bool,
}

#[derive(Clone, Debug)]
struct Case {
    run: Run,
    has_fine_order: bool,
    scatters: bool,
    /// How many steps without a race come first.
    length: usize,
    wants_race: bool,
    candidates: Vec<Candidate>,
}

fn case() -> impl Strategy<Value = Case> {
    let threads = prop_oneof![39 => select(&[40, 64, 96]), 1 => Just(288)];
    (threads, any::<[bool; 3]>(), 4..24usize).prop_flat_map(
        |(threads, [has_fine_order, scatters, wants_race], length)| {
            let echo = prop_oneof![
                1 => select(&[0, 1, 2, 32]).prop_map(|flip| Echo::Read { flip }),
                2 => select(&[0, 64]).prop_map(|salt| Echo::Store { salt }),
            ];
            let candidate =
                (step(threads, has_fine_order), 0..2 * length, echo, proptest::bool::weighted(0.125)).prop_map(
                    |(step, echoed, echo, may_race_with_itself)| Candidate { step, echoed, echo, may_race_with_itself },
                );
            (1..=3usize, prop_oneof![Just(0), 1..1000u64], vec(candidate, 1..200)).prop_map(
                move |(workers, seed, candidates)| {
                    let run = Run { workers, seed, ..Run::new(BLOCKS, threads) };
                    Case { run, has_fine_order, scatters, length, wants_race, candidates }
                },
            )
        },
    )
}

/// `scatters` moves each 64 bytes of global memory 64 KiB apart.
fn ptx(steps: &[Step], threads: u32, scatters: bool) -> String {
    let line = |(index, step): (usize, &Step)| match *step {
        Step::Barrier => "bar.sync 0;".to_owned(),
        Step::SyncWarp(32) => "bar.warp.sync -1;".to_owned(),
        Step::SyncWarp(team) => {
            format!("and.b32 %r0, %t, {}; shl.b32 %r0, {}, %r0; bar.warp.sync %r0;", 32 - team, (1u32 << team) - 1)
        }
        Step::Signal { from, to, fence } => {
            let flag = format!("[%data+{}]", FLAGS_OFFSET + 4 * index);
            let fence = fence.map_or("", |is_wide| if is_wide { "@%p0 membar.gl;" } else { "@%p0 membar.cta;" });
            format!(
                "mad.lo.u32 %r0, %b, {threads}, %t; setp.eq.u32 %p0, %r0, {from}; {fence} @%p0 st.relaxed.gpu.global.u32 {flag}, 1; \
                 setp.ne.u32 %p0, %r0, {to}; @%p0 bra done{index}; \
                 wait{index}: ld.relaxed.gpu.global.u32 %r1, {flag}; setp.eq.u32 %p0, %r1, 0; @%p0 bra wait{index}; done{index}:"
            )
        }
        Step::Access(Access {
            operation,
            is_shared,
            size,
            blocks,
            first,
            count,
            flip,
            stride,
            base,
            block_stride,
            is_opaque,
            salt,
        }) => {
            let hide = if is_opaque { "cvt.rn.f32.u32 %r0, %r0; cvt.rzi.u32.f32 %r0, %r0;" } else { "" };
            let gap = if scatters && !is_shared { (1 << 16) - 64 } else { 0 };
            let (space, start) = if is_shared { ("shared", "tile") } else { ("global", "%data") };
            let (bits, value) = (8 * size, if size == 8 { "%rd2" } else { "%r2" });
            let access = match operation {
                // A race with a value that is thrown away would be excused.
                Operation::Load => format!(
                    "ld.{space}.u{bits} {value}, [%rd0]; setp.eq.u{} %p1, {value}, 0x7ffffff1; @%p1 exit;",
                    bits.max(32)
                ),
                Operation::Store | Operation::SilentStore => format!("st.{space}.u{bits} [%rd0], {value};"),
                Operation::Atomic => format!("red.{space}.add.u32 [%rd0], 1;"),
                Operation::BlockAtomic => format!("red.cta.{space}.add.u32 [%rd0], 1;"),
            };
            format!(
                "xor.b32 %r0, %t, {flip}; mad.lo.u32 %r0, %r0, {stride}, {base}; mad.lo.u32 %r0, %b, {block_stride}, %r0; \
                 and.b32 %r0, %r0, 511; {hide} mul.lo.u32 %r0, %r0, {size}; shr.u32 %r1, %r0, 6; \
                 mad.lo.u32 %r0, %r1, {gap}, %r0; mov.u64 %rd0, {start}; mad.wide.u32 %rd0, %r0, 1, %rd0; \
                 and.b32 %r2, %t, 1; mad.lo.u32 %r2, %r2, {salt}, %t; add.u32 %r2, %r2, 1; cvt.u64.u32 %rd2, %r2; sub.u32 %r1, %t, {first}; setp.lt.u32 %p0, %r1, {count}; \
                 shr.u32 %r1, {blocks}, %b; and.b32 %r1, %r1, 1; setp.ne.and.u32 %p0, %r1, 0, %p0; @%p0 {access}"
            )
        }
    };
    steps.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
}

type Clock = Vec<u32>;

#[derive(Clone, Copy)]
struct Past {
    thread: usize,
    time: u32,
    step: usize,
    operation: Operation,
}

/// By block, with 0 for global memory, and offset.
type Byte = (usize, u32);

struct Plain {
    threads: usize,
    /// For each thread: what it has seen, what it has fenced for its block, and what for the device.
    clocks: Vec<[Clock; 3]>,
    bytes: HashMap<Byte, Vec<Past>>,
    /// Of the bytes that have been written.
    values: HashMap<Byte, u8>,
}

fn join(into: &mut Clock, other: &Clock) {
    into.iter_mut().zip(other).for_each(|(time, &other)| *time = other.max(*time));
}

impl Plain {
    fn new(threads: usize) -> Plain {
        let count = BLOCKS as usize * threads;
        let start = |thread: usize| {
            [(0..count).map(|other| u32::from(other == thread)).collect(), vec![0; count], vec![0; count]]
        };
        Plain { threads, clocks: (0..count).map(start).collect(), bytes: HashMap::new(), values: HashMap::new() }
    }

    fn meet(&mut self, team_size: usize) {
        for (block, clocks) in self.clocks.chunks_mut(self.threads).enumerate() {
            for (team, clocks) in clocks.chunks_mut(team_size).enumerate() {
                let mut pooled = clocks[0].clone();
                clocks.iter().for_each(|own| pooled.iter_mut().zip(own).for_each(|(pooled, own)| join(pooled, own)));
                for (member, own) in clocks.iter_mut().enumerate() {
                    own.clone_from(&pooled);
                    own[0][block * self.threads + team * team_size + member] += 1;
                }
            }
        }
    }

    fn signal(&mut self, from: usize, to: usize, fence: Option<bool>) {
        if let Some(is_wide) = fence {
            let seen = self.clocks[from][0].clone();
            self.clocks[from][1..2 + usize::from(is_wide)].fill(seen);
            self.clocks[from][0][from] += 1;
        }
        let released = self.clocks[from][if from / self.threads == to / self.threads { 1 } else { 2 }].clone();
        join(&mut self.clocks[to][0], &released);
    }

    /// The earlier steps that this one races with, and their operations.
    fn access(&mut self, step: usize, access: Access) -> BTreeSet<(usize, Operation)> {
        let (mut races, old) = (BTreeSet::new(), self.values.clone());
        for thread in 0..self.clocks.len() {
            let (block, t) = ((thread / self.threads) as u32, (thread % self.threads) as u32);
            if access.blocks >> block & 1 == 0 || t.wrapping_sub(access.first) >= access.count {
                continue;
            }
            let start =
                ((t ^ access.flip) * access.stride + access.base + block * access.block_stride) % 512 * access.size;
            let space = if access.is_shared { 1 + block as usize } else { 0 };
            let bytes = (start..start + access.size).map(|byte| (space, byte));
            let stored = bytes.clone().zip(u64::from(t + 1 + t % 2 * access.salt).to_le_bytes());
            let before = |byte: Byte| old.get(&byte).copied();
            let is_silent =
                access.operation == Operation::Store && stored.clone().all(|(byte, new)| before(byte) == Some(new));
            let operation = if is_silent { Operation::SilentStore } else { access.operation };
            match access.operation {
                Operation::Load => {}
                Operation::Store | Operation::SilentStore => self.values.extend(stored),
                Operation::Atomic | Operation::BlockAtomic => {
                    let word =
                        u32::from_le_bytes([0, 1, 2, 3].map(|at| *self.values.entry((space, start + at)).or_default()));
                    self.values.extend(bytes.clone().zip(word.wrapping_add(1).to_le_bytes()));
                }
            }
            for byte in bytes {
                let history = self.bytes.entry(byte).or_default();
                for past in history.iter().filter(|past| past.time > self.clocks[thread][0][past.thread]) {
                    let is_safe = match (past.operation, operation) {
                        (Operation::Load, Operation::SilentStore) | (Operation::SilentStore, Operation::Load) => true,
                        (Operation::Load, Operation::Load) | (Operation::Atomic, Operation::Atomic) => true,
                        (Operation::Atomic | Operation::BlockAtomic, Operation::Atomic | Operation::BlockAtomic) => {
                            past.thread / self.threads == block as usize
                        }
                        _ => false,
                    };
                    races.extend((!is_safe).then_some((past.step, past.operation)));
                }
                history.push(Past { thread, time: self.clocks[thread][0][thread], step, operation });
            }
        }
        races
    }

    fn forget(&mut self, step: usize, values: HashMap<Byte, u8>) {
        self.values = values;
        self.bytes.values_mut().for_each(|history| history.retain(|past| past.step != step));
    }
}

/// The case's program, and the earlier steps that its last one races with.
fn grow(case: &Case) -> (Vec<Step>, BTreeSet<(usize, Operation)>) {
    let threads = case.run.threads as usize;
    let (mut plain, mut steps, mut expected) = (Plain::new(threads), Vec::new(), BTreeSet::new());
    for &Candidate { mut step, echoed, echo, may_race_with_itself } in &case.candidates {
        if steps.len() >= case.length && !(case.wants_race && expected.is_empty()) {
            break;
        }
        if let Some(&Step::Access(earlier)) = steps.get(echoed)
            && matches!((earlier.operation, echo), (Operation::Store, _) | (Operation::Load, Echo::Store { .. }))
        {
            step = Step::Access(match echo {
                Echo::Read { flip } => Access { operation: Operation::Load, flip, ..earlier },
                Echo::Store { salt } => Access { operation: Operation::Store, salt, ..earlier },
            });
        }
        let values = plain.values.clone();
        match step {
            Step::Barrier => plain.meet(threads),
            Step::SyncWarp(team) => plain.meet(team as usize),
            Step::Signal { from, to, fence } => plain.signal(from as usize, to as usize, fence),
            Step::Access(access) => expected = plain.access(steps.len(), access),
        }
        let races_with_itself = expected.iter().any(|&(step, _)| step == steps.len());
        if !expected.is_empty() && (steps.len() < case.length || races_with_itself && !may_race_with_itself) {
            plain.forget(steps.len(), values);
            expected.clear();
        } else {
            steps.push(step);
        }
    }
    (steps, expected)
}

#[test]
fn the_fast_detector_agrees_with_plain_vector_clocks() {
    let (mut runner, racy_programs) = (runner(240), Cell::new(0));
    let outcome = runner.run(&case(), |case| {
        let (steps, expected) = grow(&case);
        let (outcome, _) = case.run.check(&ptx(&steps, case.run.threads, case.scatters));
        for lines in races(&outcome) {
            let [a, b] = lines.map(|line| line as usize - 1);
            let is_expected = a.max(b) == steps.len() - 1 && expected.iter().any(|&(step, _)| step == a.min(b));
            prop_assert!(is_expected, "false alarm between steps {a} and {b} of {steps:#?}");
        }
        // A write after a read is excused by any flags between them, whichever of the two came first.
        let last_reads = matches!(steps.last(), Some(Step::Access(Access { operation: Operation::Load, .. })));
        let may_be_excused = |operation| case.has_fine_order && (last_reads || operation == Operation::Load);
        let must_be_found = expected.iter().any(|&(_, operation)| !may_be_excused(operation));
        prop_assert!(!must_be_found || !outcome.defects.is_empty(), "missed a race with {expected:?} in {steps:#?}");
        prop_assert_eq!(outcome.gaps, []);
        racy_programs.set(racy_programs.get() + u32::from(!outcome.defects.is_empty()));
        Ok(())
    });
    outcome.unwrap();
    let cases = runner.config().cases;
    assert!((cases / 4..cases * 2 / 3).contains(&racy_programs.get()), "{racy_programs:?}");
}
