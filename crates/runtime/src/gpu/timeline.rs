//! What the program's streams and events order, followed from its calls.
//!
//! Wherever it may order work in a way that is not followed, all work so far counts as done.

use super::Handle;
use crate::order::{Chains, Clock, Stamp, StreamRaces};
use findings::{HostStack, StreamName};
use rustc_hash::{FxHashMap, FxHashSet};
use std::thread::ThreadId;

const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);

#[derive(Default)]
pub struct Timeline {
    pub races: StreamRaces,
    chains: Chains,
    issued: Clock,
    /// The latest work of each stream.
    streams: FxHashMap<StreamKey, Clock>,
    names: FxHashMap<Handle, StreamName>,
    legacy: Clock,
    /// All that the legacy stream waits for.
    blocking: Clock,
    events: FxHashMap<Handle, Clock>,
    created: u32,
    /// The streams with work that may wait for the host. What is queued meanwhile may come after anything.
    gated: FxHashSet<StreamKey>,
    /// Whether the program has streams that can run side by side.
    pub has_concurrency: bool,
    /// How many calls are handing work to the device just now.
    pub calls_in_progress: u32,
}

/// A stream. Only the per-thread ones have a thread.
pub type StreamKey = (Handle, Option<ThreadId>);

pub fn key(stream: Handle) -> StreamKey {
    let stream = if stream == LEGACY { Handle(0) } else { stream };
    (stream, (stream == PER_THREAD).then(|| std::thread::current().id()))
}

impl Timeline {
    pub fn new(races: StreamRaces) -> Timeline {
        Timeline { races, ..Timeline::default() }
    }

    pub fn create(&mut self, stream: Handle, non_blocking: bool, created: HostStack) {
        self.created += 1;
        self.has_concurrency |= non_blocking || self.created > 1;
        self.streams.remove(&key(stream));
        self.names.insert(stream, StreamName::Created { number: self.created, non_blocking, created });
    }

    /// A stream that was made out of sight counts as the legacy one, which orders the most.
    pub fn name(&self, stream: Handle) -> StreamName {
        let unnamed = if stream == PER_THREAD { StreamName::PerThread } else { StreamName::Legacy };
        self.names.get(&stream).cloned().unwrap_or(unnamed)
    }

    /// What the next work in the stream comes after.
    pub fn clock(&self, stream: Handle) -> Clock {
        let mut clock = self.races.host_clock().clone();
        self.streams.get(&key(stream)).into_iter().for_each(|own| clock.join(own));
        match self.name(stream) {
            StreamName::Legacy => clock.join(&self.blocking),
            StreamName::Created { non_blocking: true, .. } => {}
            _ => clock.join(&self.legacy),
        }
        clock
    }

    fn advance(&mut self, stream: Handle, clock: &Clock) {
        match self.name(stream) {
            StreamName::Legacy => [&mut self.legacy, &mut self.blocking].into_iter().for_each(|it| it.join(clock)),
            StreamName::Created { non_blocking: true, .. } => {}
            _ => self.blocking.join(clock),
        }
        if stream == PER_THREAD && !self.streams.contains_key(&key(stream)) {
            self.has_concurrency |= self.created > 0 || self.streams.keys().any(|(_, thread)| thread.is_some());
        }
        self.streams.entry(key(stream)).or_default().join(clock);
    }

    pub fn issue(&mut self, stream: Handle) -> (Stamp, Clock) {
        let mut clock = self.clock(stream);
        let stamp = self.chains.issue(&mut clock);
        self.issued.add(stamp);
        self.advance(stream, &clock);
        (stamp, clock)
    }

    pub fn record(&mut self, event: Handle, stream: Handle) {
        let clock = self.clock(stream);
        self.advance(stream, &clock);
        self.events.insert(event, clock);
    }

    pub fn forget_event(&mut self, event: Handle) {
        self.events.remove(&event);
    }

    /// A graph may record any event again.
    pub fn forget_events(&mut self) {
        self.events.clear();
    }

    /// One that was recorded out of sight may come after anything.
    pub fn event(&self, event: Handle) -> Clock {
        self.events.get(&event).unwrap_or(&self.issued).clone()
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle) {
        if !self.events.contains_key(&event) {
            self.gate(stream);
        }
        let mut clock = self.clock(stream);
        clock.join(&self.event(event));
        self.advance(stream, &clock);
    }

    pub fn host_waited(&mut self, clock: &Clock) {
        self.races.host_waited(clock);
        self.races.protect_pending();
    }

    pub fn host_waited_for_stream(&mut self, stream: Handle) {
        self.gated.remove(&key(stream));
        self.host_waited(&self.clock(stream));
    }

    pub fn host_waited_for_all(&mut self) {
        self.gated.clear();
        self.assume_all_done();
    }

    pub fn assume_all_done(&mut self) {
        self.host_waited(&self.issued.clone());
    }

    pub fn gate(&mut self, stream: Handle) {
        self.gated.insert(key(stream));
    }

    pub fn is_gated(&self) -> bool {
        !self.gated.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.races.host_clock().includes(&self.issued)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKING: Handle = Handle(100);
    const FREE: Handle = Handle(200);
    const EVENT: Handle = Handle(300);

    fn timeline() -> Timeline {
        let mut timeline = Timeline::default();
        timeline.create(BLOCKING, false, HostStack::default());
        timeline.create(FREE, true, HostStack::default());
        timeline
    }

    /// The rules are those of "Stream synchronization behavior" in the Runtime API's manual.
    #[test]
    fn the_legacy_stream_orders_all_but_the_non_blocking_ones() {
        let streams = [LEGACY, PER_THREAD, BLOCKING, FREE];
        for (first, second) in streams.into_iter().flat_map(|first| streams.map(|second| (first, second))) {
            let mut timeline = timeline();
            let (stamp, _) = timeline.issue(first);
            let is_ordered = first == second || ([first, second].contains(&LEGACY) && ![first, second].contains(&FREE));
            assert_eq!(timeline.issue(second).1.holds(stamp), is_ordered, "{first:?} {second:?}");
        }
    }

    #[test]
    fn an_event_orders_only_what_came_before_it() {
        let mut timeline = timeline();
        let (before, _) = timeline.issue(BLOCKING);
        timeline.record(EVENT, BLOCKING);
        let (after, _) = timeline.issue(BLOCKING);
        timeline.wait_for_event(FREE, EVENT);
        assert_eq!([before, after].map(|stamp| timeline.clock(FREE).holds(stamp)), [true, false]);
        timeline.forget_events();
        timeline.wait_for_event(FREE, EVENT);
        assert!(timeline.clock(FREE).holds(after) && !timeline.is_idle());
    }
}
