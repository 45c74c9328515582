//! The back end for a real GPU. The driver does the work; this follows along, and launches checked twins of kernels.
//!
//! The program's modules load untouched, so their attributes and errors stay what they were, and a kernel that can
//! have no twin simply runs as it is.

mod allocations;
mod arguments;
mod capturing;
mod collect;
mod context;
mod driver;
mod host_accesses;
mod images;
mod in_flight;
mod kernels;
mod launch;
mod monitor;
mod notes;
mod objects;
mod plan;
mod refusals;
mod settling;
mod shadows;
mod sharing;
mod streams;
mod timeline;
mod traces;
mod twins;
mod verdict;

pub use driver::{Driver, FunctionAttribute, Handle, Owner, Status};
pub use images::Image;
pub use launch::{Destination, Launcher, Request};
pub use streams::{Awaited, Rows};

use crate::order::{HostMemory, StreamRaces};
use crate::rules::LaunchFilter;
use crate::{Call, Code, Reporter};
use context::Context;
use findings::{Check, HostStack, Obstacle, UncheckedItem, UncheckedReason, UncheckedSubject};
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const DEVICE_CHECKS: [Check; 5] = [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Hang];

pub struct Backend {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    filter: LaunchFilter,
    /// Those in which the program has allocated or launched.
    contexts: RwLock<Vec<Arc<Context>>>,
    objects: RwLock<objects::Objects>,
    kernels: RwLock<kernels::Kernels>,
    launches: Mutex<launch::Launches>,
    timeline: Mutex<timeline::Timeline>,
    in_flight: in_flight::InFlight,
    /// Held while a twin is loaded, and taken before `launching`.
    loading: Mutex<()>,
    /// Shared while the driver gets work that may wait for something, and exclusive while a twin is loaded.
    launching: RwLock<()>,
    /// Another process or device may write to the program's device memory.
    shares_memory: AtomicBool,
    /// Whether the program has ever had pinned or managed memory.
    has_guarded_objects: AtomicBool,
    /// While a stream is captured, waiting for the device would spoil the capture.
    captures: AtomicUsize,
    /// Set by the first sticky error, so that calls before it need not ask for their context.
    has_failed: AtomicBool,
    started: std::sync::Once,
}

impl Backend {
    pub fn new(driver: &'static dyn Driver, reporter: &'static Reporter) -> Backend {
        let filter = LaunchFilter::new(&reporter.settings).unwrap_or_else(|error| {
            reporter.stop(Obstacle::Internal { detail: error.to_string() }, Default::default());
        });
        Backend {
            driver,
            reporter,
            filter,
            contexts: RwLock::default(),
            objects: RwLock::default(),
            kernels: RwLock::default(),
            launches: Mutex::default(),
            timeline: Mutex::new(timeline::Timeline::new(StreamRaces::new(reporter, HostMemory::Real))),
            in_flight: in_flight::InFlight::default(),
            loading: Mutex::new(()),
            launching: RwLock::new(()),
            shares_memory: false.into(),
            has_guarded_objects: false.into(),
            captures: 0.into(),
            has_failed: false.into(),
            started: std::sync::Once::new(),
        }
    }

    /// Runs a call that a failed context would refuse, and reports what kernels have found meanwhile.
    ///
    /// A twin ends its offending threads instead of faulting, so the sticky error is ours to give.
    pub fn guarded(&'static self, call: &Call, stack: impl Fn() -> HostStack, run: impl FnOnce() -> Status) -> Status {
        // A failed context does no more work, so none is pending.
        self.sticky_error(call, &stack).inspect_err(|_| self.timeline.lock().assume_all_done())?;
        let in_call = self.in_flight.enter_call();
        let status = run();
        self.collect(status.err().filter(|&code| collect::is_fault(code)));
        drop(in_call);
        // A launch that has been accepted succeeds, however soon its kernel fails.
        let waits_for_launches = || std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0");
        if self.has_failed.load(Relaxed) && status.is_ok() && call.name.contains("Launch") && !waits_for_launches() {
            return status;
        }
        self.sticky_error(call, &stack).and(status)
    }

    /// Runs a call of the driver that blocks, if at all, only until the device has done some work.
    pub fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.in_flight.set_waiting(true);
        let result = wait();
        self.in_flight.set_waiting(false);
        result
    }

    pub fn memory_shared(&self) {
        self.shares_memory.store(true, Relaxed);
    }

    pub fn has_started(&self) -> bool {
        self.started.is_completed()
    }

    pub fn capture_began(&self) {
        self.captures.fetch_add(1, Relaxed);
    }

    pub fn capture_ended(&self) {
        let _ = self.captures.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) > 0
    }

    /// Whether a code that the program got only repeats a failure that has been reported.
    pub fn is_consequence(&self, code: Code) -> bool {
        collect::is_fault(code) && self.has_failed.load(Relaxed)
    }

    /// Lists a kernel as unchecked for those of `checks` that the user asked for.
    fn unchecked(&self, subject: UncheckedSubject, reason: UncheckedReason, checks: &[Check]) {
        let checks: Vec<_> = checks.iter().copied().filter(|&check| self.reporter.settings.has(check)).collect();
        if !checks.is_empty() {
            self.reporter.unchecked(UncheckedItem { subject, reason, checks });
        }
    }
}
