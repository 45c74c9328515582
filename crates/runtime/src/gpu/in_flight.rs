//! The work that may still be on the device, and the calls that the program's threads are in.
//!
//! The timeline counts work as done wherever it loses track, so that no race is made up. This errs the other way: work
//! is in flight until a wait that began after it has returned.

use super::timeline::{StreamKey, key};
use super::{Awaited, Handle};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// What some work may write of pinned and managed memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    Recorded,
    Unseen,
}

/// A call of the program's that has not returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ActiveCall {
    /// The system's number for the thread.
    pub thread: u32,
    number: u64,
}

struct Busy {
    /// How many calls had begun when the stream got its latest work.
    calls_begun: u64,
    writes: Writes,
}

#[derive(Default)]
struct State {
    calls_begun: u64,
    calls: Vec<ActiveCall>,
    /// `None` stands for work whose stream is not known.
    streams: FxHashMap<Option<StreamKey>, Busy>,
}

/// No other lock is taken while its own is held.
#[derive(Default)]
pub struct InFlight(Mutex<State>);

pub struct InCall<'a>(&'a InFlight, ActiveCall);

impl Drop for InCall<'_> {
    fn drop(&mut self) {
        self.0.0.lock().calls.retain(|&call| call != self.1);
    }
}

impl InFlight {
    pub fn enter_call(&self) -> InCall<'_> {
        let mut state = self.0.lock();
        state.calls_begun += 1;
        let call = ActiveCall { thread: crate::raw::thread_id(), number: state.calls_begun };
        state.calls.push(call);
        InCall(self, call)
    }

    pub fn calls(&self) -> Vec<ActiveCall> {
        self.0.lock().calls.clone()
    }

    /// Call this once the driver has the work.
    pub fn add(&self, stream: Option<Handle>, writes: Writes) {
        let mut state = self.0.lock();
        let calls_begun = state.calls_begun;
        let busy = state.streams.entry(stream.map(key)).or_insert(Busy { calls_begun, writes });
        *busy = Busy { calls_begun, writes: writes.max(busy.writes) };
    }

    /// The call that this thread is in has waited.
    pub fn waited_for(&self, awaited: Awaited) {
        let mut state = self.0.lock();
        let thread = crate::raw::thread_id();
        let Some(call) = state.calls.iter().rev().find(|call| call.thread == thread).copied() else { return };
        let is_awaited = |stream: &Option<StreamKey>| match awaited {
            Awaited::Stream(handle) => *stream == Some(key(handle)),
            Awaited::Event(_) => false,
            Awaited::Context => true,
        };
        state.streams.retain(|stream, busy| !is_awaited(stream) || busy.calls_begun >= call.number);
    }

    pub fn may_write_unseen(&self) -> bool {
        self.0.lock().streams.values().any(|busy| busy.writes == Writes::Unseen)
    }
}
