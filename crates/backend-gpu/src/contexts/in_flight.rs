//! The work that may still be on the device, and the calls that the program's threads are in.
//!
//! The timeline counts work as done wherever it loses track, so that no race is made up. This errs the other way: work
//! is in flight until a wait that began after it has returned.

use crate::Handle;
use parking_lot::Mutex;
use rules::streams::PER_THREAD;
use rustc_hash::FxHashMap;
use std::thread::ThreadId;

/// The handles of default streams are the same everywhere, so a stream is known by its device too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub handle: Handle,
    pub device: u32,
    /// Only the per-thread default streams have one.
    pub thread: Option<ThreadId>,
}

impl Stream {
    pub fn new(handle: Handle, device: u32) -> Stream {
        let thread = if handle.0 == PER_THREAD { Some(std::thread::current().id()) } else { None };
        Stream { handle, device, thread }
    }
}

/// What cannot be seen of some work.
#[derive(Clone, Copy, Default)]
pub struct Unseen {
    /// It may write pinned or managed memory where no record says so.
    pub writes: bool,
    /// It gives no sign while it works.
    pub progress: bool,
    /// It is known to wait for a flag or for the host's code.
    pub end: bool,
}

/// A call of the program's that has not returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ActiveCall {
    /// The system's number for the thread.
    pub thread: u32,
    /// It blocks only until the device has done some work.
    pub is_waiting: bool,
    number: u64,
}

struct Busy {
    /// How many calls had begun when the stream got its latest work.
    calls_begun: u64,
    unseen: Unseen,
}

#[derive(Default)]
struct State {
    calls_begun: u64,
    calls: Vec<ActiveCall>,
    /// `None` stands for work whose stream is not known.
    streams: FxHashMap<Option<Stream>, Busy>,
}

/// No other lock is taken while its own is held.
#[derive(Default)]
pub struct InFlight(Mutex<State>);

pub struct InCall<'a>(&'a InFlight, u64);

impl Drop for InCall<'_> {
    fn drop(&mut self) {
        self.0.0.lock().calls.retain(|call| call.number != self.1);
    }
}

impl InFlight {
    pub fn enter_call(&self) -> InCall<'_> {
        let mut state = self.0.lock();
        state.calls_begun += 1;
        let call = ActiveCall { thread: platform::thread_id(), is_waiting: false, number: state.calls_begun };
        state.calls.push(call);
        InCall(self, call.number)
    }

    pub fn calls(&self) -> Vec<ActiveCall> {
        self.0.lock().calls.clone()
    }

    /// Call this once the driver has the work.
    pub fn add(&self, stream: Option<Stream>, unseen: Unseen) {
        let mut state = self.0.lock();
        let calls_begun = state.calls_begun;
        let busy = state.streams.entry(stream).or_insert(Busy { calls_begun, unseen });
        busy.calls_begun = calls_begun;
        busy.unseen.writes |= unseen.writes;
        busy.unseen.progress |= unseen.progress;
        busy.unseen.end |= unseen.end;
    }

    /// The call that this thread is in has waited for some streams.
    pub fn waited_for(&self, is_awaited: impl Fn(Option<Stream>) -> bool) {
        let mut state = self.0.lock();
        let thread = platform::thread_id();
        let Some(call) = state.calls.iter().rev().find(|call| call.thread == thread).copied() else { return };
        state.streams.retain(|stream, busy| !is_awaited(*stream) || busy.calls_begun >= call.number);
    }

    pub fn may_write_unseen(&self) -> bool {
        self.0.lock().streams.values().any(|busy| busy.unseen.writes)
    }

    pub fn may_poll(&self) -> bool {
        self.0.lock().streams.values().any(|busy| busy.unseen.end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().streams.is_empty()
    }

    pub fn set_waiting(&self, is_waiting: bool) {
        let thread = platform::thread_id();
        if let Some(call) = self.0.lock().calls.iter_mut().rev().find(|call| call.thread == thread) {
            call.is_waiting = is_waiting;
        }
    }

    /// Its work goes on, but it can no longer be asked.
    pub fn stream_destroyed(&self, stream: Stream) {
        let busy = self.0.lock().streams.remove(&Some(stream));
        if let Some(busy) = busy {
            self.add(None, busy.unseen);
        }
    }

    /// The streams besides `others` that may be working without a sign. `None` if not all of them can be asked.
    pub fn silent_streams(&self, others: &[Handle]) -> Option<Vec<Handle>> {
        let state = self.0.lock();
        let per_thread_streams = state.streams.keys().flatten().filter(|stream| stream.thread.is_some()).count();
        let mut silent = Vec::new();
        for (stream, _) in state.streams.iter().filter(|(_, busy)| busy.unseen.progress) {
            let Stream { handle, thread, .. } = (*stream)?;
            match (others.contains(&handle), thread) {
                (true, None) => {}
                (true, Some(_)) if per_thread_streams == 1 => {}
                (false, None) => silent.push(handle),
                (_, Some(_)) => return None,
            }
        }
        Some(silent)
    }
}
