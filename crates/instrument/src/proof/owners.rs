//! Proves, for one launch, that each written byte of a global object has one thread, where no formula does.
//!
//! The same interpreter runs each thread of one block to its end. It follows the block's index as a linear part of each
//! value, so all blocks have the same footprint, shifted. This covers loops however the compiler has unrolled them.

use super::Premises;
use super::program::{Focus, Program};
use super::thread::Interpreter;
use super::value::{MAX_SHIFTED, UNKNOWN, Value};
use crate::analysis::ordering::Ordering;
use crate::extract::extract;
use crate::{Memory, Refusal};
use findings::Dim3;
use ptx::Module;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub grid: Dim3,
    pub block: Dim3,
    /// Some of [`steering_arguments`], with their values.
    pub arguments: Vec<(Range<usize>, u64)>,
}

/// The accesses of the first block to one object.
#[derive(Clone, Default)]
struct Touches {
    /// What each block's index adds to all of them.
    steps: [u32; 4],
    /// The bytes, the thread, and whether it writes.
    all: Vec<(Range<u32>, u32, bool)>,
}

/// The bytes of the arguments that decide where the kernel touches the objects.
pub(crate) fn steering_arguments(module: &Module, ordering: &Ordering<'_>, objects: &[Memory]) -> Vec<Range<usize>> {
    Program::of(module, ordering, &Premises::default(), Focus::Global(objects, [1; 3]), |_| Some(UNKNOWN)).arguments
}

/// One bit for each of the objects, set if it is private. Only the kernel itself may access them.
pub fn private_objects(module: &Module, kernel: &str, objects: &[Memory], launch: &Launch) -> Result<u32, Refusal> {
    let extract = extract(module, kernel)?;
    let ordering = extract.ordering();
    let premises = Premises { block: launch.block, ..Premises::default() };
    let argument = |bytes| Some(Value::of(launch.arguments.iter().find(|it| it.0 == bytes)?.1));
    let program = Program::of(&extract.module, &ordering, &premises, Focus::Global(objects, launch.grid), argument);
    let (mut interpreter, at_entry) = (Interpreter::new(&program, super::FUEL), program.registers_at_entry());
    let mut by_object = vec![Some(Touches::default()); objects.len()];
    for thread in 0..launch.block.into_iter().product() {
        let mut touch = |site: usize, address: Value, _| {
            let (site, address) = (&program.sites[site], address.truncated(64));
            let Some(object) = site.confined_to else { return };
            let known = &mut by_object[usize::from(object)];
            let is_exact = address.unknown == 0
                && address.base.is_some_and(|base| base.object == object)
                && address.bits + u64::from(address.steps[3]) < MAX_SHIFTED;
            match known.as_mut().filter(|it| is_exact && (it.all.is_empty() || it.steps == address.steps)) {
                Some(touches) => {
                    let start = address.bits as u32;
                    touches.steps = address.steps;
                    touches.all.push((start..start + site.access.size, thread, site.writes()));
                }
                None => *known = None,
            }
        };
        let index = rules::threads::coordinates(thread.into(), launch.block);
        if interpreter.run((thread, index), (0, &at_entry), &mut touch).is_none()
            || by_object.iter().all(Option::is_none)
        {
            return Ok(0);
        }
    }
    let is_private = |touches: Option<Touches>| touches.is_some_and(|it| it.are_private(launch.grid));
    Ok(by_object.into_iter().rev().fold(0, |all, touches| all << 1 | u32::from(is_private(touches))))
}

impl Touches {
    fn are_private(mut self, grid: Dim3) -> bool {
        if !self.all.iter().any(|&(_, _, writes)| writes) {
            return true;
        }
        // Overlapping touches form a run, which must be one thread's or only read.
        self.all.sort_unstable_by_key(|(bytes, ..)| bytes.start);
        let mut runs: Vec<(Range<u32>, Option<u32>, bool)> = Vec::new();
        for (bytes, thread, writes) in self.all {
            match runs.last_mut().filter(|(run, ..)| bytes.start < run.end) {
                Some((run, owner, is_written)) => {
                    (run.end, *owner) = (run.end.max(bytes.end), owner.filter(|&it| it == thread));
                    *is_written |= writes;
                }
                None => runs.push((bytes, Some(thread), writes)),
            }
        }
        let is_private_in_block = runs.iter().all(|(_, owner, is_written)| owner.is_some() || !is_written);
        is_private_in_block
            && shifts_stay_apart(&runs.into_iter().map(|run| run.0).collect::<Vec<_>>(), self.steps, grid)
    }
}

/// Whether the blocks' copies of the runs, which are in order, never overlap.
fn shifts_stay_apart(runs: &[Range<u32>], steps: [u32; 4], grid: Dim3) -> bool {
    let mut axes: Vec<_> = steps.into_iter().zip(grid).filter(|&(_, count)| count > 1).collect();
    axes.sort_unstable();
    // The copies along the first axis may fill the gaps between the runs, as tiles side by side do.
    let mut stretches: Vec<Range<u32>> = Vec::new();
    for run in runs {
        match stretches.last_mut().filter(|last| last.end == run.start) {
            Some(last) => last.end = run.end,
            None => stretches.push(run.clone()),
        }
    }
    let Some(&(step, count)) = axes.first() else { return true };
    let (first, end) = (runs[0].start, runs[runs.len() - 1].end);
    let fills_gaps = stretches.iter().all(|it| it.end - it.start <= step)
        && stretches.windows(2).all(|pair| pair[0].end + step * (count - 1) <= pair[1].start);
    let widen = |span: u32, &(step, count): &(u32, u32)| (span <= step).then(|| span + step * (count - 1));
    (end - first <= step || fills_gaps) && axes[1..].iter().try_fold(end - first + step * (count - 1), widen).is_some()
}
