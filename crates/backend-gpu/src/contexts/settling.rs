//! Waits for the device where the program itself would not.
//!
//! Its work may be waiting for what the program does next, so such a wait is made on another thread, and given up.

use super::{Context, Contexts};
use crate::Status;
use findings::UncheckedReason;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long to wait for the sake of a check of races.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long to wait where a whole launch would go unchecked: behind work that is known to poll, and behind other work.
const PATIENCE_WITH_POLLING: Duration = Duration::from_secs(3);
const LONG_PATIENCE: Duration = Duration::from_secs(30);

/// The one call of the driver that a thread of ours may be making for a context.
#[derive(Default)]
pub struct Errand {
    state: Mutex<ErrandState>,
    ended: Condvar,
}

#[derive(Default)]
struct ErrandState {
    began: Option<Instant>,
    result: Option<Status>,
}

impl Contexts {
    /// `None` if the call, or an earlier one that is still going on, takes longer than `patience`.
    fn run_errand(
        &'static self,
        context: &Context,
        patience: Duration,
        call: impl FnOnce() -> Status + Send + 'static,
    ) -> Option<Status> {
        let errand: &Arc<Errand> = &context.errand;
        let mut state = errand.state.lock();
        let mut call = Some(call);
        loop {
            if let Some(began) = state.began {
                if errand.ended.wait_until(&mut state, began + patience).timed_out() {
                    return None;
                }
                continue;
            }
            let Some(call) = call.take() else { return state.result };
            state.began = Some(Instant::now());
            let (handle, errand, mut call) = (context.handle, errand.clone(), Some(call));
            platform::spawn("warpgrind-wait", move || {
                let mut result = None;
                self.driver.within(handle, &mut || result = call.take().map(|call| call()));
                *errand.state.lock() = ErrandState { began: None, result };
                errand.ended.notify_all();
            });
        }
    }

    /// Whether the call soon succeeds. It is made on another thread.
    pub(crate) fn ask_aside(&'static self, context: &Context, call: impl FnOnce() -> Status + Send + 'static) -> bool {
        self.run_errand(context, PATIENCE, call) == Some(Ok(()))
    }

    /// What waiting for the context gives, or `None` if its work does not end soon.
    pub(crate) fn settle_briefly(&'static self, context: &Context) -> Option<Status> {
        self.run_errand(context, PATIENCE, || self.driver.synchronize())
    }

    /// Waits until the context is idle, and returns whether it is.
    pub(crate) fn settle(&'static self, context: &Context) -> bool {
        if self.is_capturing() {
            false
        } else if context.may_wait_for_host.load(Relaxed) {
            self.ask_aside(context, || self.driver.synchronize())
        } else {
            self.within(context, || self.driver.synchronize().is_ok())
        }
    }

    fn long_patience(&self) -> Duration {
        if self.in_flight.may_poll() { PATIENCE_WITH_POLLING } else { LONG_PATIENCE }
    }

    /// What waiting for the context gives, or `None` if its work does not end.
    pub(crate) fn settle_patiently(&'static self, context: &Context) -> Option<Status> {
        self.run_errand(context, self.long_patience(), || self.driver.synchronize())
    }

    /// Runs `work` once all contexts are idle, while no other thread can give them work or free their memory.
    pub(crate) fn alone<T>(&'static self, work: impl FnOnce() -> T) -> Result<T, UncheckedReason> {
        let _no_launch = self.launching.try_write_for(self.long_patience()).ok_or(UncheckedReason::DeviceBusy)?;
        let is_idle = |context: &Arc<Context>| !self.is_capturing() && self.settle_patiently(context).is_some();
        if self.all().iter().all(is_idle) { Ok(work()) } else { Err(UncheckedReason::DeviceBusy) }
    }

    /// Keeps [`Contexts::alone`] out while it lives.
    pub(crate) fn beside_others(&self) -> Option<parking_lot::RwLockReadGuard<'_, ()>> {
        self.reporter.settings.profile.then(|| self.launching.read_recursive())
    }

    /// The driver loads code only once the device is idle, and that wait cannot be given up.
    pub(crate) fn while_idle<T>(
        &'static self,
        context: &Context,
        load: impl FnOnce() -> T,
    ) -> Result<T, UncheckedReason> {
        let _one_at_a_time = self.loading.lock();
        let _no_launch = self.launching.try_write_for(self.long_patience()).ok_or(UncheckedReason::DeviceBusy)?;
        let may_never_end = context.may_wait_for_host.load(Relaxed) && !self.in_flight.is_empty();
        // Waiting would spoil a capture, so then only work that is known to poll stands in the way.
        let is_busy = if self.is_capturing() {
            may_never_end && self.in_flight.may_poll()
        } else {
            may_never_end && self.settle_patiently(context).is_none()
        };
        if is_busy { Err(UncheckedReason::DeviceBusy) } else { Ok(load()) }
    }
}
