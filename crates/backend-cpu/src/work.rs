//! What streams and graphs hold.

use super::graph::Step;
use super::handles::EventHandle;
use super::launch::Launch;
use super::transfer::QueuedCopy;
use findings::HostStack;
use host::Call;
use host::order::Actor;
use rules::transfers::Fill;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// A function of the program's, to be run in stream order.
#[derive(Clone)]
pub struct Callback {
    /// Gets the context's sticky error, or 0.
    pub run: Arc<dyn Fn(u32) + Send + Sync>,
    /// The function and its argument, for a graph node's getter.
    pub parameters: [u64; 2],
}

#[derive(Clone)]
pub enum Work {
    Nothing,
    Launch(Arc<Launch>),
    Copy(QueuedCopy),
    Fill(Fill),
    /// A fill of one word, after a fence, so that whoever sees the word knows that all work before it is done.
    Signal(Fill),
    Host(Callback),
    Timestamp(Arc<OnceLock<Instant>>),
    Allocate {
        address: u64,
        size: u64,
    },
    Free {
        address: u64,
    },
    /// This and the following are found only in graphs.
    Record(EventHandle),
    Wait(EventHandle),
    Child(Arc<[Step]>),
}

/// Work, and the call that asked for it.
pub(super) struct Task {
    pub work: Work,
    pub call: &'static str,
    pub actor: Actor,
    pub stack: HostStack,
}

impl Task {
    pub fn new(work: Work, call: &Call) -> Task {
        let can_be_blamed = !matches!(work, Work::Nothing | Work::Timestamp(_) | Work::Host(_));
        let actor = match &work {
            Work::Launch(launch) => Actor::Kernel(launch.name.clone()),
            Work::Allocate { .. } => Actor::Allocation(call.name),
            Work::Free { .. } => Actor::Free(call.name),
            _ => Actor::Call(call.name),
        };
        Task { work, call: call.name, actor, stack: if can_be_blamed { call.stack() } else { HostStack::default() } }
    }
}
