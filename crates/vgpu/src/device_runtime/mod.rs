//! The CUDA calls that kernels make: dynamic parallelism as CUDA 12 defines it, and the conditions of graphs.
//!
//! A launch only notes what its threads ask for. Whoever runs it takes those [`Requests`] when it has ended, which
//! CUDA allows, since it never promises that a child grid runs beside its parent.

mod calls;
mod streams;

pub(crate) use calls::{Call, Caller, Failed};

use crate::code::Site;
use crate::memory::Object;
use crate::module::Kernel;
use findings::{Dim3, LaunchLimit, LaunchShape};
use rules::Code;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What the calls of a kernel need to know of its device.
pub trait Device: Send + Sync {
    fn admit(&self, kernel: &Kernel, shape: &LaunchShape) -> Result<(), (Code, LaunchLimit)>;
    /// By `cudaDeviceAttr`.
    fn attribute(&self, attribute: u32) -> Option<i32>;
    fn count(&self) -> u32;
    /// Whether a kernel of this launch may set the condition.
    fn has_condition(&self, handle: u64) -> bool;
}

/// A grid that a thread has launched.
pub struct ChildGrid {
    pub kernel: Kernel,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub arguments: Vec<u8>,
    pub site: Site,
    /// As [`crate::observer::Observer::launched`] got it.
    pub id: usize,
    /// The indexes of the earlier children that it waits for, through its stream or through events.
    pub after: Vec<usize>,
    /// It waits for its parent, and for all children before it.
    pub is_tail: bool,
}

#[derive(Default)]
pub struct Requests {
    /// In an order in which they can run.
    pub children: Vec<ChildGrid>,
    /// The handles and values of `cudaGraphSetConditional`.
    pub conditions: BTreeMap<u64, u32>,
}

/// What the threads of one launch have done so far.
#[derive(Default)]
pub(crate) struct State {
    streams: streams::Streams,
    /// The parameter buffers that have not been launched, by address.
    buffers: FxHashMap<u64, calls::Buffer>,
    /// The memory that all parameter buffers are cut from, and how much of the last is taken.
    chunks: Vec<Arc<Object>>,
    taken: u64,
    /// By block and thread.
    last_errors: FxHashMap<(u64, u32), Code>,
    conditions: BTreeMap<u64, u32>,
}

impl crate::LaunchState {
    pub(crate) fn has_children(&self) -> bool {
        self.device_runtime.lock().streams.has_launches()
    }

    pub(crate) fn take_requests(&self) -> Requests {
        let state = std::mem::take(&mut *self.device_runtime.lock());
        for chunk in &state.chunks {
            self.gpu.memory.forget(chunk.address());
        }
        // Blocks that wait for each other have an order that the program may rely on.
        let children = state.streams.into_children(|block| if self.polls() { 0 } else { self.turn_of(block) });
        Requests { children, conditions: state.conditions }
    }
}
