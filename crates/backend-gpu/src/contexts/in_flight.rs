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
    /// How many of them have [`Unseen::writes`], and how many [`Unseen::end`].
    writing: usize,
    polling: usize,
}

impl State {
    fn remove(&mut self, stream: Option<Stream>) -> Option<Busy> {
        let busy = self.streams.remove(&stream)?;
        self.writing -= usize::from(busy.unseen.writes);
        self.polling -= usize::from(busy.unseen.end);
        Some(busy)
    }

    /// Forgets those of the streams that have had no work since this thread's call began.
    fn end_earlier_work(&mut self, streams: impl IntoIterator<Item = Option<Stream>>) {
        let thread = platform::thread_id();
        let Some(call) = self.calls.iter().rev().find(|call| call.thread == thread).copied() else { return };
        for stream in streams {
            if self.streams.get(&stream).is_some_and(|busy| busy.calls_begun < call.number) {
                self.remove(stream);
            }
        }
    }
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

    pub fn calls_begun(&self) -> u64 {
        self.0.lock().calls_begun
    }

    pub fn calls(&self) -> Vec<ActiveCall> {
        self.0.lock().calls.clone()
    }

    /// Call this once the driver has the work.
    pub fn add(&self, stream: Option<Stream>, mut unseen: Unseen) {
        let mut state = self.0.lock();
        if let Some(Busy { unseen: earlier, .. }) = state.remove(stream) {
            unseen.writes |= earlier.writes;
            unseen.progress |= earlier.progress;
            unseen.end |= earlier.end;
        }
        state.writing += usize::from(unseen.writes);
        state.polling += usize::from(unseen.end);
        let calls_begun = state.calls_begun;
        state.streams.insert(stream, Busy { calls_begun, unseen });
    }

    /// The call that this thread is in has waited for the stream.
    pub fn waited_for_stream(&self, stream: Stream) {
        self.0.lock().end_earlier_work([Some(stream)]);
    }

    /// Likewise for a device, or for all of them.
    pub fn waited_for_device(&self, device: Option<u32>) {
        let mut state = self.0.lock();
        let is_awaited = |busy: &Option<Stream>| busy.zip(device).is_none_or(|(busy, device)| busy.device == device);
        let awaited: Vec<_> = state.streams.keys().copied().filter(is_awaited).collect();
        state.end_earlier_work(awaited);
    }

    pub fn may_write_unseen(&self) -> bool {
        self.0.lock().writing > 0
    }

    pub fn may_poll(&self) -> bool {
        self.0.lock().polling > 0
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
        let busy = self.0.lock().remove(Some(stream));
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
