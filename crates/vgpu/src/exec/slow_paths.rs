//! Counts, for `--stats`, the ops that have left the engine's fast paths.

use crate::launch::LaunchState;

#[derive(Clone, Copy)]
pub(crate) enum SlowPath {
    ScatteredAccess,
    SplitAccess,
    ScalarOp,
    UndefinedBits,
    Taints,
    Meeting,
}

const NAMES: [&str; 6] = [
    "an access had addresses that follow no recurring pattern",
    "an access was judged lane by lane, since its lanes point into several objects or outside them",
    "an instruction without SIMD ran lane by lane",
    "undefined bits were followed lane by lane",
    "an op ran while a NaN, an infinity or another wrong number was being followed",
    "a warp operation had to wait for lanes elsewhere",
];

#[derive(Default)]
pub(crate) struct SlowPaths([u64; NAMES.len()]);

impl SlowPaths {
    #[inline]
    pub fn note(&mut self, path: SlowPath) {
        self.0[path as usize] += 1;
    }

    /// Adds the counts to the launch's, and starts again.
    pub fn hand_in(&mut self, launch: &LaunchState) {
        for (name, count) in NAMES.into_iter().zip(std::mem::take(&mut self.0)) {
            launch.note_slow_path(name, count);
        }
    }
}
