//! Compares the race detector with a plain one, which keeps a full vector clock for every thread and every access to
//! every byte. Random programs are grown to be race-free, and half of them then get one racing step. Some stores repeat
//! earlier ones, so that all or half of their threads leave the bytes as they were.

use crate::harness::{Random, Run};
use findings::DeviceProblem;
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

impl Random {
    fn step(&mut self, threads: u32, has_fine_order: bool) -> Step {
        let actors = [0, 1, 33];
        match self.below(if has_fine_order { 14 } else { 10 }) {
            0 => Step::Barrier,
            1 => Step::SyncWarp(32),
            10 => Step::SyncWarp(self.pick(&[2, 16])),
            11.. => {
                let [from, to] = [0; 2].map(|_| self.below(BLOCKS) * threads + self.pick(&actors));
                Step::Signal { from, to, fence: self.pick(&[None, Some(false), Some(true), Some(true)]) }
            }
            _ => {
                let operation = self.pick(&[
                    Operation::Load,
                    Operation::Load,
                    Operation::Store,
                    Operation::Store,
                    Operation::Store,
                    Operation::Atomic,
                    Operation::BlockAtomic,
                ]);
                Step::Access(Access {
                    operation,
                    is_shared: self.below(2) == 0,
                    size: if matches!(operation, Operation::Load | Operation::Store) {
                        self.pick(&[1, 2, 4, 4, 4, 8])
                    } else {
                        4
                    },
                    blocks: self.pick(&[1, 2, 3]),
                    first: self.pick(&actors),
                    count: self.pick(&[1, 1, 2, 31, 32, 1024]),
                    flip: self.pick(&[0, 0, 0, 1, 16, 32]),
                    stride: self.pick(&[0, 1, 1, 1, 2, 33]),
                    base: self.pick(&[0, 0, 0, 1, 64]),
                    block_stride: self.pick(&[0, 1, 128, 256]),
                    is_opaque: self.below(3) == 0,
                    salt: self.pick(&[0, 64]),
                })
            }
        }
    }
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

#[test]
fn the_fast_detector_agrees_with_plain_vector_clocks() {
    let rounds = std::env::var("ROUNDS").map_or(240, |rounds| rounds.parse().unwrap());
    let mut racy_programs = 0;
    for seed in 0..rounds {
        let mut random = Random(seed);
        let (threads, has_fine_order) = (if seed % 40 == 0 { 288 } else { random.pick(&[40, 64, 96]) }, seed % 2 == 1);
        let (mut plain, mut steps, mut expected) = (Plain::new(threads as usize), Vec::new(), BTreeSet::new());
        let (length, wants_race) = (4 + random.below(20) as usize, random.below(2) == 0);
        while steps.len() < length || wants_race && expected.is_empty() {
            let (mut step, values) = (random.step(threads, has_fine_order), plain.values.clone());
            if let Some(&Step::Access(earlier)) = steps.get(random.below(2 * length as u32) as usize)
                && earlier.operation == Operation::Store
            {
                let read = Access { operation: Operation::Load, flip: random.pick(&[1, 2, 32]), ..earlier };
                step =
                    Step::Access(random.pick(&[read, Access { salt: 0, ..earlier }, Access { salt: 64, ..earlier }]));
            }
            match step {
                Step::Barrier => plain.meet(threads as usize),
                Step::SyncWarp(team) => plain.meet(team as usize),
                Step::Signal { from, to, fence } => plain.signal(from as usize, to as usize, fence),
                Step::Access(access) => expected = plain.access(steps.len(), access),
            }
            // A step that races only with itself is too easy to find.
            if !expected.is_empty()
                && (steps.len() < length
                    || expected.iter().any(|&(step, _)| step == steps.len()) && random.below(8) != 0)
            {
                plain.forget(steps.len(), values);
                expected.clear();
            } else {
                steps.push(step);
            }
        }
        let run = Run { blocks: BLOCKS, threads, workers: 1 + seed as usize % 3, seed: seed % 4 / 2 * seed };
        let (outcome, _) = run.check(&ptx(&steps, threads, seed % 5 < 2));
        assert_eq!(outcome.failure, None, "seed {seed}");
        for defect in &outcome.defects {
            let DeviceProblem::Race(race) = &defect.problem else { panic!("seed {seed}: {defect:?}") };
            let [a, b] = [0, 1].map(|index| race.accesses[index].place.ptx_line as usize - 1);
            let is_expected = a.max(b) == steps.len() - 1 && expected.iter().any(|&(step, _)| step == a.min(b));
            assert!(is_expected, "seed {seed}: false alarm between steps {a} and {b} of {steps:#?}");
        }
        // A write after a read is excused by any flags between them, whichever of the two came first.
        let last_reads = matches!(steps.last(), Some(Step::Access(Access { operation: Operation::Load, .. })));
        // A store after an atomic is excused by having read a flag whose address has the same hash.
        let last_stores = matches!(steps.last(), Some(Step::Access(Access { operation: Operation::Store, .. })));
        let may_be_excused = |operation| match operation {
            Operation::Load => true,
            Operation::Atomic | Operation::BlockAtomic => last_reads || last_stores,
            Operation::Store | Operation::SilentStore => last_reads,
        };
        let must_be_found = expected.iter().any(|&(_, operation)| !(has_fine_order && may_be_excused(operation)));
        assert!(
            !must_be_found || !outcome.defects.is_empty(),
            "seed {seed}: missed a race with {expected:?} in {steps:#?}"
        );
        racy_programs += u64::from(!outcome.defects.is_empty());
    }
    assert!((rounds / 3..rounds * 2 / 3).contains(&racy_programs), "{racy_programs}");
}
