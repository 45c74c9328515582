//! Memory held until exit is a warning. Memory lost again and again from one place is an error.

use findings::{HostDefect, HostProblem, HostStack, MemoryObject, ObjectKind, SCRIPT_FRAMES};
use rustc_hash::FxHashMap;

/// How many allocations one place must lose for its leak to be an error.
pub const AGAIN_AND_AGAIN: usize = 2;

/// Groups allocations that were never freed by where they were made. `find_lost` gets them in order of address, and
/// tells which the program can no longer free.
pub fn find_leaks(mut unfreed: Vec<MemoryObject>, find_lost: impl Fn(&[MemoryObject]) -> Vec<bool>) -> Vec<HostDefect> {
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
