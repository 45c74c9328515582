//! Forecast time under `profile`: what events tell the program, and the spans of the report's timeline.
//!
//! All work is scheduled twice. For events the host takes no time, so that their answers repeat. For spans, nothing
//! starts before the host has asked for it, by the [`HostClock`].

mod schedule;

use super::counting::Told;
use super::handles::StreamHandle;
use super::queue::Job;
use super::{Runtime, Session, State};
use findings::{Bound, Event, Span, SpanWork, Times};
use hardware::DeviceModel;
use hardware::overlap;
use hardware::transfers::{Cost, Effort, Route, STAGED_BYTES, Transfers, WAIT_SECONDS};
use host::HostClock;
use host::order::Clock;
use rustc_hash::FxHashMap;
use schedule::{Engine, Schedule};
use std::ops::Range;
use std::time::{Duration, Instant};

pub(super) struct Timeline {
    host: &'static HostClock,
    transfers: Transfers,
    for_events: Schedule,
    for_spans: Schedule,
    /// Stands for time 0 in an event.
    origin: Instant,
    /// The work that the host's clock has passed.
    awaited: Clock,
    stream_numbers: FxHashMap<StreamHandle, u32>,
}

/// What a job has done that takes time.
pub(super) enum Deed<'a> {
    /// A launch that a filter has left out has no forecast.
    Launch(Option<&'a Told>),
    Call(Effort),
    /// With its bytes, as has a fill.
    Copy(Route, u64),
    Fill(u64),
    /// A function of the program's has returned.
    Callback,
}

/// A launch keeps others from the device only for as long as its work would fill all of it.
fn cost_of(forecast: &Told) -> Cost {
    let mut spread = Times::from_fn(|bound| forecast.demands[bound] - forecast.idle[bound]);
    spread[Bound::Launch] = 0.0;
    Cost { seconds: overlap::seconds(&forecast.demands), busy: overlap::seconds(&spread) }
}

impl Timeline {
    pub fn new(host: &'static HostClock, model: &DeviceModel) -> Timeline {
        Timeline {
            host,
            transfers: Transfers::of(model),
            for_events: Schedule::default(),
            for_spans: Schedule::default(),
            origin: Instant::now(),
            awaited: Clock::default(),
            stream_numbers: FxHashMap::default(),
        }
    }

    /// Returns the job's time for events, and for spans.
    fn add(&mut self, job: &Job, submitted: f64, engine: Option<(u32, Engine)>, cost: Cost) -> [Range<f64>; 2] {
        let order = (job.operation.stamp, &job.operation.clock);
        [self.for_events.add(order, 0.0, engine, cost), self.for_spans.add(order, submitted, engine, cost)]
    }

    /// Enters a job as far as it has got, and returns the time that an event would take from it. Every job comes here,
    /// since even one that takes no time passes on the order of its predecessors.
    pub fn reach(&mut self, job: &Job) -> Instant {
        let [for_events, _] = self.add(job, job.submitted, None, Cost::default());
        self.origin + Duration::from_secs_f64(for_events.end)
    }

    pub fn host_waits_for(&mut self, work: &Clock) {
        if !self.awaited.includes(work) {
            self.host.wait_until(self.for_spans.end_of(work, &self.awaited) + WAIT_SECONDS);
            self.awaited.join(work);
        }
    }

    fn spend(&mut self, device: u32, job: &Job, deed: Deed) -> Option<Span> {
        let name = || job.task.actor.name().to_owned();
        let (engine, cost, work) = match deed {
            Deed::Launch(forecast) => {
                (Engine::Compute, forecast.map_or(Cost::EMPTY_KERNEL, cost_of), SpanWork::Launch(name()))
            }
            Deed::Call(effort) => (Engine::Compute, self.transfers.call(effort), SpanWork::Call(name())),
            Deed::Fill(bytes) => (Engine::Compute, self.transfers.fill(bytes), SpanWork::Fill(bytes)),
            Deed::Copy(route, bytes) => {
                let cost = self.transfers.copy(route, bytes);
                match route {
                    Route::ToDevice { .. } => (Engine::Upload, cost, SpanWork::CopyToDevice(bytes)),
                    Route::ToHost { .. } => (Engine::Download, cost, SpanWork::CopyToHost(bytes)),
                    Route::OnDevice => (Engine::Compute, cost, SpanWork::CopyOnDevice(bytes)),
                    Route::BetweenDevices => (Engine::Download, cost, SpanWork::CopyOnDevice(bytes)),
                    Route::OnHost => {
                        self.add(job, job.submitted, None, cost);
                        return None;
                    }
                }
            }
            Deed::Callback => {
                self.add(job, self.host.now(), None, Cost::default());
                return None;
            }
        };
        let [_, Range { start, end }] = self.add(job, job.submitted, Some((device, engine)), cost);
        if let Deed::Copy(Route::ToDevice { is_pinned: false }, bytes) = deed
            && bytes > STAGED_BYTES
            && job.graph_launch.is_none()
        {
            self.host.wait_until(end);
        }
        let next_number = self.stream_numbers.len() as u32;
        let stream = *self.stream_numbers.entry(job.stream).or_insert(next_number);
        Some(Span { device, stream, work, submitted: job.submitted, start, seconds: end - start })
    }
}

impl Runtime {
    /// Call this before [`Runtime::finish`]. A span leaves at once, so that a crash loses none.
    pub(super) fn spend(&self, state: &mut State, job: &Job, deed: Deed) {
        let Some(timeline) = &mut state.timeline else { return };
        if let Some(span) = timeline.spend(state.contexts[job.context].device, job, deed) {
            self.reporter.send(Event::Spans(vec![span]));
        }
    }
}

impl Session<'_> {
    /// What this call would take on the host with a real GPU.
    pub(super) fn spend_on_host(&self, seconds: f64) {
        if let Some(timeline) = &self.state.timeline {
            timeline.host.spend(seconds);
        }
    }

    pub(super) fn host_seconds(&self) -> f64 {
        self.state.timeline.as_ref().map_or(0.0, |timeline| timeline.host.now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_takes_its_forecast_and_leaves_its_idle_part_to_others() {
        let mut forecast = Told { demands: Times::default(), idle: Times::default(), passes_watchdog: false };
        (forecast.demands[Bound::Launch], forecast.demands[Bound::Fp32], forecast.idle[Bound::Fp32]) = (2.0, 8.0, 7.0);
        let Cost { seconds, busy } = cost_of(&forecast);
        assert!((seconds - 10.0).abs() < 1e-9 && (busy - 1.0).abs() < 1e-9, "{seconds} and {busy}");
    }
}
