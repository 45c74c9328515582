//! Proves once, for all blocks of one shape, which checks of shared memory and of barriers cannot fail.
//!
//! It is an abstract interpretation of one block, thread by thread, from barrier to barrier. Indices of threads are
//! known, and the block's index and all data are not, so a branch on those is followed both ways. An access needs no
//! record if no other thread may touch its bytes between the same two barriers, and no check of bounds if all of its
//! addresses lie in its object. Whatever is unknown counts against a proof.

mod footprint;
pub mod owners;
mod program;
mod thread;
mod value;

use crate::Refusal;
use crate::analysis::ordering::{is_aligned_barrier, member_mask};
use crate::extract::{KERNEL, extract};
use findings::Dim3;
use footprint::{Footprint, Verdict};
use program::{Focus, Program};
use ptx::FunctionId;
use ptx_analysis::convergence::Convergence;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use thread::{Interpreter, Registers};
use value::{UNKNOWN, Value};

/// The steps that a proof may take, which is a few tenths of a second.
const FUEL: i64 = 12_000_000;
/// A register that has had more values than this at a barrier is a running counter: without arguments, and with them.
const DISTINCT_VALUES: [usize; 2] = [12, 64];
/// Of such a counter, this many low bits stay known. They choose among a pipeline's buffers.
const KEPT_BITS: u32 = 2;

/// What a proof may rely on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Premises {
    pub block: Dim3,
    pub dynamic_shared: u32,
    /// An access that leaves the variable that its pointer came from is not carried out.
    pub checks_bounds: bool,
    /// Threads that meet at different aligned barriers are reported, and their races are then only consequences.
    pub checks_barriers: bool,
    /// Some of [`Analysis::arguments`], with their values. Absent in a proof for all launches of the shape.
    pub arguments: Option<Vec<(Range<usize>, u64)>>,
}

/// The checks that are not needed. An access to shared memory is named by its line in the PTX of the kernel itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proof {
    pub race_free: BTreeSet<u32>,
    /// And aligned.
    pub in_bounds: BTreeSet<u32>,
    /// Threads always meet at the same barrier.
    pub barriers_match: bool,
    /// No lane waits at a block barrier while others of its warp are in a warp operation.
    pub warps_match: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Analysis {
    pub proof: Proof,
    /// Why the other accesses to shared memory may race.
    pub obstacles: BTreeMap<u32, Obstacle>,
    /// The lines that no thread comes to.
    pub unreached: BTreeSet<u32>,
    /// The bytes of the arguments whose values might prove more. Absent if no second attempt would.
    pub arguments: Option<Vec<Range<usize>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    UnknownAddress,
    Conflict,
    CalledBarrier,
    TooLong,
}

impl Proof {
    /// Whether it proves all that the other does.
    pub fn covers(&self, other: &Proof) -> bool {
        self.intersection(other) == *other
    }

    pub fn intersection(&self, other: &Proof) -> Proof {
        Proof {
            race_free: &self.race_free & &other.race_free,
            in_bounds: &self.in_bounds & &other.in_bounds,
            barriers_match: self.barriers_match && other.barriers_match,
            warps_match: self.warps_match && other.warps_match,
        }
    }
}

impl Analysis {
    /// Adds what an attempt with arguments has proved. Code that just these arguments skip keeps its checks, so that
    /// the next launch needs no other instrumented kernel.
    pub fn refined_by(&self, closer: &Analysis) -> Proof {
        let both = |own: &BTreeSet<u32>, more: &BTreeSet<u32>| own | &(more - &closer.unreached);
        Proof {
            race_free: both(&self.proof.race_free, &closer.proof.race_free),
            in_bounds: both(&self.proof.in_bounds, &closer.proof.in_bounds),
            ..self.proof.clone()
        }
    }
}

pub fn prove(module: &ptx::Module, kernel: &str, premises: &Premises) -> Result<Analysis, Refusal> {
    let extract = extract(module, kernel)?;
    let (module, ordering) = (&extract.module, extract.ordering());
    let mut analysis = Analysis::default();
    let barriers: Vec<_> = ordering.all(|role| role.is_block_barrier).collect();
    let first_callee = ordering.graph.node(FunctionId(1), 0);
    let has_called_barriers = barriers.iter().any(|&(node, _)| node >= first_callee);
    if !has_called_barriers
        && let Some(convergence) = Convergence::of(&module[KERNEL], &barriers.iter().map(|it| it.0).collect())
    {
        let mut operations = ordering.graph.instructions().filter(|(_, it)| member_mask(it).is_some());
        analysis.proof.barriers_match = true;
        analysis.proof.warps_match =
            operations.all(|(node, it)| node < first_callee && convergence.is_together(node, it));
    }
    let keeps_barriers_apart = analysis.proof.barriers_match
        || premises.checks_barriers && barriers.iter().all(|(_, it)| is_aligned_barrier(it));

    let argument = |bytes| Some(Value::of(premises.arguments.as_ref()?.iter().find(|it| it.0 == bytes)?.1));
    let program = Program::of(module, &ordering, premises, Focus::Shared, argument);
    let mut interpreter = Interpreter::new(&program, FUEL);
    if program.sites.iter().all(|site| site.line.is_none()) {
        return Ok(analysis);
    }
    let verdicts = if has_called_barriers {
        Err(Obstacle::CalledBarrier)
    } else {
        explore(&program, &mut interpreter, premises, keeps_barriers_apart).ok_or(Obstacle::TooLong)
    };
    let is_complete = analysis.enter(&program, verdicts);
    if !is_complete && !has_called_barriers && premises.arguments.is_none() {
        let arguments = Program::of(module, &ordering, premises, Focus::Shared, |_| Some(UNKNOWN)).arguments;
        analysis.arguments = Some(arguments).filter(|it| !it.is_empty() || interpreter.has_widened);
    }
    Ok(analysis)
}

impl Analysis {
    /// Returns whether all is proved.
    fn enter(&mut self, program: &Program<'_>, verdicts: Result<Vec<Verdict>, Obstacle>) -> bool {
        let lines: BTreeSet<_> = program.sites.iter().filter_map(|site| site.line).collect();
        let verdicts = match verdicts {
            Ok(verdicts) => verdicts,
            Err(obstacle) => {
                self.obstacles = lines.into_iter().map(|line| (line, obstacle)).collect();
                return false;
            }
        };
        // A line can hold several accesses.
        let lines_where = |holds: fn(&Verdict) -> bool| -> BTreeSet<u32> {
            program.sites.iter().zip(&verdicts).filter(|(_, it)| holds(it)).filter_map(|(site, _)| site.line).collect()
        };
        let (racing, vague) = (lines_where(|it| it.may_race), lines_where(|it| it.has_unknown_address));
        let obstacle = |line| if vague.contains(line) { Obstacle::UnknownAddress } else { Obstacle::Conflict };
        self.obstacles = racing.iter().map(|line| (*line, obstacle(line))).collect();
        self.unreached = &lines - &lines_where(|it| it.is_reached);
        self.proof.race_free = &lines - &racing;
        self.proof.in_bounds = &lines - &lines_where(|it| it.may_fault);
        racing.is_empty() && self.proof.in_bounds == lines
    }
}

/// The threads that have passed a barrier together: the number of each, the block where it goes on, and its registers.
type State = Vec<(u32, usize, Registers)>;

/// Visits every state that a barrier can leave the block in. `None` if that takes too long.
fn explore(
    program: &Program<'_>,
    interpreter: &mut Interpreter<'_>,
    premises: &Premises,
    keeps_barriers_apart: bool,
) -> Option<Vec<Verdict>> {
    let mut verdicts = vec![Verdict::default(); program.sites.len()];
    let at_entry = program.registers_at_entry();
    let threads = premises.block.into_iter().product();
    let mut pending: Vec<State> = vec![(0..threads).map(|thread| (thread, 0, at_entry.clone())).collect()];
    let (mut seen, mut counters) = (FxHashSet::default(), Counters::default());
    while let Some(state) = pending.pop() {
        let (mut footprint, mut successors) = (Footprint::default(), BTreeMap::<usize, State>::new());
        for (thread, block, registers) in state {
            let index = rules::threads::coordinates(thread.into(), premises.block);
            let mut touch = |site, address, warp_barriers| footprint.add(site, address, warp_barriers, thread);
            for (block, registers) in interpreter.run((thread, index), (block, &registers), &mut touch)? {
                // The states are kept, so they cost memory too.
                interpreter.fuel -= 8 + 4 * registers.len() as i64;
                successors.entry(block).or_default().push((thread, block, registers));
            }
        }
        footprint.judge(program, &mut verdicts, &mut interpreter.fuel)?;
        for state in successors.values_mut() {
            interpreter.has_widened |=
                counters.widen(state, DISTINCT_VALUES[usize::from(premises.arguments.is_some())]);
        }
        let mut successors: Vec<_> = successors.into_values().collect();
        if !keeps_barriers_apart {
            let mut all = successors.concat();
            all.sort_by_cached_key(|(thread, block, registers)| (*thread, *block, digest(registers.iter())));
            all.dedup();
            successors = vec![all];
        }
        pending.extend(successors.into_iter().filter(|state| seen.insert(state.clone())));
    }
    Some(verdicts)
}

/// The history of each live register of each block that follows a barrier.
#[derive(Default)]
struct Counters(FxHashMap<(usize, usize), Counter>);

struct Counter {
    /// Of its values in all threads. Two that collide only delay the widening.
    digests: FxHashSet<u64>,
    first: u64,
    changed_bits: u64,
}

fn digest<'a>(values: impl Iterator<Item = &'a Value>) -> u64 {
    use std::hash::{Hash, Hasher};
    let mut hasher = rustc_hash::FxHasher::default();
    values.for_each(|value| value.hash(&mut hasher));
    hasher.finish()
}

impl Counters {
    /// Forgets the high bits of the running counters, so that the states of a loop repeat. Returns whether there are any.
    fn widen(&mut self, state: &mut State, distinct_values: usize) -> bool {
        let (block, mut has_counters) = (state[0].1, false);
        for slot in 0..state[0].2.len() {
            let first = state[0].2[slot].bits;
            let new = || Counter { digests: FxHashSet::default(), first, changed_bits: 0 };
            let counter = self.0.entry((block, slot)).or_insert_with(new);
            counter.digests.insert(digest(state.iter().map(|(_, _, registers)| &registers[slot])));
            counter.changed_bits |= first ^ counter.first;
            if counter.digests.len() > distinct_values {
                let kept = counter.changed_bits.trailing_zeros() % 64 + KEPT_BITS;
                for (_, _, registers) in state.iter_mut() {
                    registers[slot] = registers[slot].forgetting(u64::MAX.unbounded_shl(kept));
                }
                has_counters = true;
            }
        }
        has_counters
    }
}
