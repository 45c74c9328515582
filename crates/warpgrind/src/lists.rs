//! Removes repeats from lists, and keeps the order of first appearance.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// Each item once, in the order of first appearance.
pub fn unique<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

/// Appends an item unless the list has it. This searches the whole list, so it is for short ones only.
pub fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// Adds each item to the first one that has the same key.
pub fn fold_by_key<T, K: Eq + Hash>(items: Vec<T>, key: impl Fn(&T) -> K, add: impl Fn(&mut T, T)) -> Vec<T> {
    let (mut folded, mut positions) = (Vec::new(), HashMap::<K, usize>::new());
    for item in items {
        match positions.entry(key(&item)) {
            Entry::Occupied(position) => add(&mut folded[*position.get()], item),
            Entry::Vacant(position) => {
                position.insert(folded.len());
                folded.push(item);
            }
        }
    }
    folded
}
