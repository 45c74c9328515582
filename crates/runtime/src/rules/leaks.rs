//! Memory held until exit is a warning. Memory lost again and again from one place is an error.
//!
//! An allocation is lost when no word in the process points into it. Stale words can hide a loss, never fake one.

use findings::{HostDefect, HostProblem, HostStack, MemoryObject, ObjectKind, SCRIPT_FRAMES};
use rustc_hash::FxHashMap;

const AGAIN_AND_AGAIN: usize = 2;

/// Groups allocations that were never freed by where they were made.
pub fn find_leaks(unfreed: Vec<MemoryObject>) -> Vec<HostDefect> {
    find_leaks_with(unfreed, find_lost)
}

/// The same, with another way to tell which of the allocations, in order of address, are lost.
pub fn find_leaks_with(
    mut unfreed: Vec<MemoryObject>,
    find_lost: impl Fn(&[MemoryObject]) -> Vec<bool>,
) -> Vec<HostDefect> {
    unfreed.sort_by_key(|object| object.address);
    let mut numbers: FxHashMap<(Option<&HostStack>, ObjectKind), usize> = FxHashMap::default();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, object) in unfreed.iter().enumerate() {
        let number = *numbers.entry((object.allocated.as_ref(), object.kind)).or_insert(groups.len());
        groups.resize(groups.len().max(number + 1), Vec::new());
        groups[number].push(index);
    }
    let is_worth_a_scan = groups.iter().any(|group| group.len() >= AGAIN_AND_AGAIN);
    let is_lost = if is_worth_a_scan { find_lost(&unfreed) } else { vec![false; unfreed.len()] };
    let mut leaks: Vec<_> = groups.iter().filter_map(|group| leak_of(group, &unfreed, &is_lost)).collect();
    leaks.sort_by_key(|leak| !leak.is_error);
    leaks
}

fn leak_of(group: &[usize], unfreed: &[MemoryObject], is_lost: &[bool]) -> Option<HostDefect> {
    let first = &unfreed[group[0]];
    let stack = first.allocated.clone()?;
    // An interpreter's pools keep memory on purpose, and its objects are gone before this runs.
    if stack.0.iter().any(|&address| address >= SCRIPT_FRAMES) {
        return None;
    }
    let lost = group.iter().filter(|&&index| is_lost[index]).count();
    let bytes = group.iter().map(|&index| unfreed[index].size).sum();
    let problem = HostProblem::Leak { kind: first.kind, allocations: group.len() as u64, bytes, lost: lost as u64 };
    Some(HostDefect { problem, stack, call: None, code: None, is_error: lost >= AGAIN_AND_AGAIN })
}

fn find_lost(sorted: &[MemoryObject]) -> Vec<bool> {
    let mut is_lost = vec![true; sorted.len()];
    let (first, last) = (&sorted[0], &sorted[sorted.len() - 1]);
    // Inverted, so that the scan does not find these bounds themselves on the stack.
    let inverted = !(last.address + last.size)..=!first.address;
    let scanned = crate::raw::for_each_program_word(|word| {
        if inverted.contains(&!word) {
            let index = sorted.partition_point(|object| object.address <= word) - 1;
            is_lost[index] &= word - sorted[index].address > sorted[index].size;
        }
    });
    if scanned.is_ok() { is_lost } else { vec![false; sorted.len()] }
}
