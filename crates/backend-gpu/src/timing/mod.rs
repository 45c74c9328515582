//! Times the program's work for a profile: each launch, copy and fill runs between two events of its own stream.
//!
//! Nothing waits for those events. They are read once the program itself has waited, or many are pending.

mod gate;
mod timer;

use crate::contexts::{Context, Stream};
use crate::{ContextId, Contexts, Driver, Handle, Status};
use findings::{Event, Measurement, Span, SpanWork, Uncounted};
use host::Reporter;
use parking_lot::Mutex;
use rules::Code;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use timer::Timer;

/// Events are read, and used again, whenever so many more pieces of work have been queued.
const BATCH: u64 = 256;
/// Events take room in the driver's queue, which a program may fill behind work that waits for the host. So only this
/// many pieces are timed while such a stream stands still.
const MAX_AHEAD: usize = 32;
/// How long the next one waits for the stream to move.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Timings {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    contexts: &'static Contexts,
    origin: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    timers: FxHashMap<ContextId, Status<Timer>>,
    /// Only the streams that have timed work pending.
    queues: FxHashMap<(ContextId, Stream), Queue>,
    numbers: FxHashMap<Stream, u32>,
    queued: u64,
    /// The seconds of warpgrind's own work, with the device idle, that have been cut out of the clock.
    cut: f64,
    /// The end of the latest work, or of the latest cut.
    busy_until: f64,
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<Pending>,
    stands_still: bool,
}

pub(crate) struct Work {
    pub what: SpanWork,
    /// For a launch. Its time is filled in.
    pub measurement: Option<Measurement>,
    /// Whether the call returns without waiting for its work, so that its stream can be held back meanwhile.
    pub is_asynchronous: bool,
}

struct Pending {
    work: Work,
    events: [Handle; 2],
    submitted: f64,
    /// The gate did not hold, so the first event may be early. The work did not begin before this.
    earliest: Option<f64>,
    cut: f64,
}

impl Timings {
    pub(crate) fn new(
        driver: &'static dyn Driver,
        reporter: &'static Reporter,
        contexts: &'static Contexts,
    ) -> Timings {
        Timings { driver, reporter, contexts, origin: Instant::now(), state: Mutex::default() }
    }

    fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    /// Call before the context gets any work, while measuring the events' overhead need not wait for that.
    pub(crate) fn prepare(&self, context: &Context) {
        if !self.state.lock().timers.contains_key(&context.id) {
            self.off_the_clock(|| {
                let may_wait = !self.contexts.in_flight.may_poll();
                let new = || Timer::new(self.driver, self.contexts.own_stream(context)?, self.origin, may_wait);
                self.state.lock().timers.entry(context.id).or_insert_with(|| self.contexts.within(context, new));
            });
        }
    }

    /// Runs the program's call, which queues `work`. Returns its status, and whether it had to wait for its stream.
    pub(crate) fn time(
        &self,
        context: &Context,
        handle: Handle,
        work: Work,
        run: impl FnOnce() -> Status,
    ) -> (Status, bool) {
        self.prepare(context);
        let key = (context.id, Stream::new(handle, context.device));
        let equip = || {
            let mut state = self.state.lock();
            let timer = state.timers.get_mut(&context.id)?.as_mut().ok()?;
            Some(([timer.take_event().ok()?, timer.take_event().ok()?], timer.gate.clone()))
        };
        let Some((events, gate)) = self.has_room(key).then(equip).flatten() else {
            return (run().inspect(|()| self.report_untimed(work)), false);
        };
        let gate = gate.filter(|_| work.is_asynchronous && !crate::waits_for_launches());
        let ticket = gate.as_ref().and_then(|gate| gate.close(self.driver, handle));
        let (called, began) = (self.now(), self.driver.record(events[0], handle));
        let status = run();
        let (returned, recorded) = (self.now(), status.and(began).and_then(|()| self.driver.record(events[1], handle)));
        let has_held = gate.zip(ticket).map(|(gate, ticket)| gate.open(ticket));
        let has_waited = has_held == Some(false);
        let mut state = self.state.lock();
        if recorded.is_err() {
            if let Some(Ok(timer)) = state.timers.get_mut(&context.id) {
                timer.put_back(events);
            }
            return (status, has_waited);
        }
        let (count, cut) = (state.numbers.len() as u32, state.cut);
        state.numbers.entry(key.1).or_insert(count);
        let submitted = if has_held.is_some() { returned } else { called };
        let pending = Pending { work, events, submitted, earliest: has_waited.then_some(returned), cut };
        state.queues.entry(key).or_default().pending.push_back(pending);
        state.queued += 1;
        if state.queued.is_multiple_of(BATCH) {
            self.report_ended(&mut state);
        }
        (status, has_waited)
    }

    fn has_room(&self, key: (ContextId, Stream)) -> bool {
        let start = Instant::now();
        while self.contexts.in_flight.may_poll() {
            let mut state = self.state.lock();
            if state.queues.get(&key).is_some_and(|queue| queue.pending.len() >= MAX_AHEAD) {
                self.report_ended(&mut state);
            }
            let Some(queue) = state.queues.get_mut(&key).filter(|queue| queue.pending.len() >= MAX_AHEAD) else {
                break;
            };
            queue.stands_still |= start.elapsed() > PATIENCE;
            if queue.stands_still {
                return false;
            }
            drop(state);
            std::thread::sleep(Duration::from_micros(20));
        }
        true
    }

    fn report_untimed(&self, work: Work) {
        if let Some(measurement) = work.measurement {
            let uncounted = Some(Uncounted::Failed("could not be timed either, since its stream stood still".into()));
            self.reporter.send_with_stacks(Event::Measured(Box::new(Measurement { uncounted, ..measurement })));
        }
    }

    /// Sends the times of all work that has ended.
    fn report_ended(&self, state: &mut State) {
        let State { timers, queues, numbers, busy_until, .. } = state;
        let mut spans = Vec::new();
        queues.retain(|(id, stream), queue| {
            let context = self.contexts.find(|context| context.id == *id);
            let (Some(context), Some(Ok(timer))) = (context, timers.get_mut(id)) else { return false };
            self.contexts.within(&context, || {
                let has_ended = |it: &Pending| self.driver.query_event(it.events[1]) != Err(Code::NOT_READY);
                while queue.pending.front().is_some_and(has_ended)
                    && let Some(Pending { work, events, submitted, earliest, cut }) = queue.pending.pop_front()
                {
                    // In a context that has failed, events have no times.
                    let Ok([began, ended]) = timer.read(events) else { continue };
                    let began = earliest.map_or(began, |earliest| earliest.clamp(began, ended.max(began)));
                    let (start, seconds) = (began.max(submitted), timer.without_overhead(ended - began));
                    (queue.stands_still, *busy_until) = (false, busy_until.max(start + seconds));
                    if let Some(measurement) = work.measurement {
                        self.reporter
                            .send_with_stacks(Event::Measured(Box::new(Measurement { seconds, ..measurement })));
                    }
                    let (device, stream) = (stream.device, numbers[stream]);
                    spans.push(Span {
                        device,
                        stream,
                        work: work.what,
                        submitted: submitted - cut,
                        start: start - cut,
                        seconds,
                    });
                }
            });
            !queue.pending.is_empty()
        });
        if !spans.is_empty() {
            spans.sort_by(|one, other| one.submitted.total_cmp(&other.submitted));
            self.reporter.send(Event::Spans(spans));
        }
    }

    /// Runs work of warpgrind's own. The part of it in which the device has none of the program's is not on the timeline.
    pub(crate) fn off_the_clock<T>(&self, work: impl FnOnce() -> T) -> T {
        let since = self.now();
        let result = work();
        let mut state = self.state.lock();
        self.report_ended(&mut state);
        if state.queues.is_empty() {
            let now = self.now();
            state.cut += (now - since.max(state.busy_until)).max(0.0);
            state.busy_until = state.busy_until.max(now);
        }
        result
    }

    /// The program may have waited for some of its work.
    pub(crate) fn collect(&self) {
        if self.state.lock().queues.is_empty() {
            return;
        }
        self.off_the_clock(|| {
            let mut state = self.state.lock();
            self.report_ended(&mut state);
            if state.queues.is_empty()
                && !self.contexts.is_capturing()
                && let Some(context) = self.contexts.current()
                && let Some(Ok(timer)) = state.timers.get_mut(&context.id)
            {
                timer.keep_clocks_together(self.origin);
            }
        });
    }

    /// Waits for the timed work, since the program is about to end it.
    pub(crate) fn finish(&self) {
        self.collect();
        let busy: Vec<_> = self.state.lock().queues.keys().map(|key| key.0).collect();
        if !self.contexts.is_capturing() {
            for context in self.contexts.filtered(|context| busy.contains(&context.id)) {
                self.contexts.settle_patiently(&context);
            }
        }
        self.collect();
    }
}
