//! A thread that reports for a program that makes no further call, or is stuck in one.
//!
//! It never calls the driver itself, since a stuck call may hold the driver's locks.

use super::LogReader;
use super::unfinished::Unfinished;
use crate::contexts::{ActiveCall, Channel, Context};
use crate::history::Record;
use crate::{Destination, Handle};
use findings::{Check, Event, ObjectKind, StallEvidence};
use host::Sleep;
use rustc_hash::FxHashMap;
use std::time::Duration;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// How many ticks the program has to come for a logged fault, before the monitor reports it.
const TICKS_TO_REPORT: u32 = 15;
/// How many more a call may then go on waiting for the device.
const TICKS_TO_GIVE_UP: u32 = 50;
/// A long launch that has not told its position for this many ticks has ended.
const TICKS_TO_FORGET: u32 = 20;
/// How long threads must have polled, in the device's ticks, with none working. One that works says so far more often.
const QUIET_FOR_A_DEADLOCK: u32 = 2000;

/// A time in which the host has slept and the device has only polled.
struct Standstill {
    calls: Vec<ActiveCall>,
    sleep: Sleep,
    first_quiet: u32,
    last_quiet: u32,
    /// Those of the launches that have polled.
    streams: Vec<Handle>,
}

#[derive(Default)]
struct Watched {
    ticks_pending: u32,
    standstill: Option<Standstill>,
    last_quiet: u32,
    /// The ticks since each long launch, by its number, last told its position.
    long_launches: FxHashMap<u64, u32>,
    unfinished: Vec<Unfinished>,
    looks: super::parked::Looks,
}

impl LogReader {
    pub(super) fn watch(&self) {
        let mut all = FxHashMap::<_, Watched>::default();
        let (mut ticks_stuck, mut calls) = (0, Vec::new());
        loop {
            std::thread::sleep(TICK);
            let contexts = self.contexts.all();
            for context in contexts.iter().filter(|context| context.failure.get().is_none()) {
                let watched = all.entry(context.id).or_default();
                self.follow_unfinished(context, &mut watched.unfinished);
                let Some(channel) = context.channel() else { continue };
                watched.ticks_pending = if channel.has_entries() { watched.ticks_pending + 1 } else { 0 };
                if watched.ticks_pending > TICKS_TO_REPORT {
                    self.report_log_unaided(context);
                }
                self.follow_long_launches(context, channel, watched);
                if self.reporter.settings.has(Check::Hang) {
                    self.look_for_blocked_warps(context, channel, &mut watched.looks);
                }
                // Another device could write to what the threads poll.
                if contexts.len() == 1 && self.reporter.settings.has(Check::Hang) {
                    self.look_for_deadlock(context, channel, watched);
                }
            }
            let before = std::mem::replace(&mut calls, self.contexts.in_flight.calls());
            let has_failed = contexts.iter().any(|context| context.failure.get().is_some());
            ticks_stuck = if has_failed && !calls.is_empty() && before == calls { ticks_stuck + 1 } else { 0 };
            if ticks_stuck > TICKS_TO_GIVE_UP {
                // The rest of the kernel waits for threads that have ended. Only the end of the process frees it.
                platform::flush_and_exit(1);
            }
        }
    }

    fn follow_long_launches(&self, context: &Context, channel: &Channel, watched: &mut Watched) {
        for ticks in watched.long_launches.values_mut() {
            *ticks += 1;
        }
        if let Some(entry) = channel.take_position()
            && let Some(record) = { self.history.lock().by_id(entry.launch).cloned() }
            && watched.long_launches.insert(record.number, 0).is_none()
        {
            self.with_evidence(context, &record, StallEvidence::Running, |evidence, launch| {
                if let Some(defect) = evidence.position(&entry) {
                    self.reporter.send_with_stacks(Event::StillRunning { launch: launch.clone(), defect });
                }
            });
        }
        for (launch, _) in watched.long_launches.extract_if(|_, ticks| *ticks > TICKS_TO_FORGET) {
            self.reporter.send(Event::ProgressEnded { launch });
        }
    }

    /// Ends the polling threads once nothing on the device or the host can change what they poll.
    fn look_for_deadlock(&self, context: &Context, channel: &Channel, watched: &mut Watched) {
        let (quiet, launch) = channel.quiet();
        if std::mem::replace(&mut watched.last_quiet, quiet) == quiet {
            return;
        }
        let earlier = watched.standstill.take();
        let record = self.history.lock().by_id(launch).cloned();
        let is_followed = |it: &Record| it.instrumented.as_ref().is_some_and(|it| it.0.instrumented.tells_progress);
        let Some(record) = record.filter(|record| !record.is_captured && is_followed(record)) else { return };
        let Destination::Stream(stream) = record.request.destination else { return };
        let calls = self.contexts.in_flight.calls();
        let Some(sleep) = self.sleep_of_host(&calls) else { return };
        let mut standstill = earlier
            .filter(|it| it.calls == calls && it.sleep == sleep && it.last_quiet < quiet)
            .unwrap_or(Standstill { calls, sleep, first_quiet: quiet, last_quiet: quiet, streams: Vec::new() });
        standstill.last_quiet = quiet;
        if !standstill.streams.contains(&stream) {
            standstill.streams.push(stream);
        }
        // Other work must be over before the wait begins, or it may have released a thread that has yet to notice.
        if standstill.first_quiet == quiet || quiet - standstill.first_quiet >= QUIET_FOR_A_DEADLOCK {
            if !self.is_other_work_done(context, &standstill.streams) {
                return;
            }
            if standstill.first_quiet != quiet {
                context.deadlock.get_or_init(|| self.parked_blocks(context, channel));
                return channel.end_pollers();
            }
        }
        watched.standstill = Some(standstill);
    }

    fn sleep_of_host(&self, calls: &[ActiveCall]) -> Option<Sleep> {
        if self.contexts.shares_memory() || self.contexts.is_capturing() {
            return None;
        }
        let waiting: Vec<u32> = calls.iter().filter(|call| call.is_waiting).map(|call| call.thread).collect();
        let objects = self.objects.all.try_read()?;
        let registered = objects.live().filter(|object| object.description.kind == ObjectKind::Registered);
        let registered: Vec<u64> = registered.map(|object| object.description.address).collect();
        drop(objects);
        let may_poll_host = !registered.is_empty() || self.objects.has_guarded();
        host::sleep_of_host(self.reporter.platform, &waiting, may_poll_host.then_some(&registered))
    }

    /// In the stream of a launch that polls, all else is done or waits behind it.
    fn is_other_work_done(&self, context: &Context, polling: &[Handle]) -> bool {
        let Some(streams) = self.contexts.in_flight.silent_streams(polling) else { return false };
        let driver = self.driver;
        streams.is_empty()
            || self.contexts.ask_aside(context, move || streams.iter().try_for_each(|&it| driver.query(it)))
    }
}
