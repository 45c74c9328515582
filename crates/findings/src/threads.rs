//! Which threads of a launch were involved.

use serde::{Deserialize, Serialize};
use std::ops::Range;

pub type Dim3 = [u32; 3];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ThreadId {
    pub block: Dim3,
    pub thread: Dim3,
}

/// Threads of one block, as sorted ranges of `x + blockDim.x * (y + blockDim.y * z)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BlockThreads {
    pub block: Dim3,
    pub threads: Vec<Range<u32>>,
}

/// A set of threads: its totals, and the members from the lowest few blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ThreadSet {
    pub thread_count: u64,
    pub block_count: u64,
    pub sample: Vec<BlockThreads>,
    /// Not all threads were counted, so `thread_count` and the finding's `count` are lower bounds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_threads: bool,
    /// Not all threads were listed, so `block_count` is a lower bound and `sample` is incomplete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_blocks: bool,
}
