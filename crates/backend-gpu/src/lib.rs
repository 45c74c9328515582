//! The back end for a real GPU. The driver does the work; this follows along, and launches instrumented kernels.
//!
//! The program's modules load untouched, so their attributes and errors stay what they were, and a kernel that cannot
//! be instrumented simply runs as it is.
//!
//! # Parts
//!
//! Each part uses only those above it.
//!
//! | part | keeps |
//! | --- | --- |
//! | [`ObjectTable`] | The program's allocations, by address. |
//! | [`Contexts`] | What each context has on the device, its sticky error, the work that may be in flight, and its marks. |
//! | `Timings` | The events around the work of a profile, and its clock. |
//! | [`Streams`] | The order of work, its races, and what graphs and host functions need. |
//! | [`Kernels`] | The program's code, and the instrumented variants of each kernel. |
//! | [`TensorMaps`] | What the driver's tensor maps say. |
//! | `History` | The launches that the device's log may name. |
//! | [`Allocator`] | Nothing. It pads, poisons and quarantines. |
//! | [`LogReader`] | The thread that watches the log. |
//! | [`Launcher`] | Nothing. It chooses a variant and launches it. |
//! | [`LibraryCall`] | The arrays of one call of a closed library. |
//!
//! # Lock order
//!
//! A thread that holds one of these takes only later ones:
//!
//! 1. `Context::reporting_fault`, `Kernel::prepared` or `Kernel::profiled`
//! 2. `Streams::timeline`, and then a trace's `pages`
//! 3. `Context::shadows`
//! 4. `Contexts::loading`, and then `Contexts::launching`
//! 5. `Channel::reading`, and then `Loaded::races`
//! 6. `Channel::tables`
//! 7. The `turn` of a stream's marks, or `Marks::lanes`, and then the marks' `pending`
//! 8. `Timings::state`
//!
//! No lock is taken under any other, except the reporter's. The handler of a page fault takes the timeline, so the
//! program's memory is never touched under it. A wait for the device under a lock is one that can be given up (see
//! `contexts/settling.rs`), unless the device's work is known not to wait for the host.

#![forbid(unsafe_code)]

mod allocator;
mod contexts;
mod downloads;
mod driver;
mod history;
mod kernels;
mod launch;
mod library_calls;
mod log;
mod memory;
mod streams;
mod tensor_maps;
mod timing;

pub use allocator::Allocator;
pub use contexts::Contexts;
pub use driver::{ContextId, Driver, Handle, Owner, Status};
pub use history::{Destination, Request};
pub use kernels::{Image, Kernels};
pub use launch::{LaunchCall, Launcher, StackDetail};
pub use library_calls::LibraryCall;
pub use log::LogReader;
pub use memory::ObjectTable;
pub use streams::{Awaited, Node, NodeOf, Streams, begin_operation, forget_results, is_in_operation, result_allocated};
pub use tensor_maps::TensorMaps;

use findings::HostStack;
use host::{Call, Reporter};
use rules::calls::CallClass;

pub struct Backend {
    pub objects: &'static ObjectTable,
    pub contexts: &'static Contexts,
    pub streams: &'static Streams,
    pub kernels: &'static Kernels,
    pub tensor_maps: &'static TensorMaps,
    pub allocator: Allocator,
    pub log: &'static LogReader,
    pub launcher: Launcher,
}

/// The parts last as long as the process, since threads of ours and signal handlers use them.
fn lasting<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

/// Whether the driver returns from a launch only once the kernel has ended.
fn waits_for_launches() -> bool {
    std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0")
}

impl Backend {
    pub fn new(driver: &'static dyn Driver, reporter: &'static Reporter) -> Backend {
        let objects = lasting(ObjectTable::new(driver, reporter));
        let contexts = lasting(Contexts::new(driver, reporter, objects));
        let history = lasting(parking_lot::Mutex::default());
        let timings = lasting(timing::Timings::new(driver, reporter, contexts));
        let streams = lasting(Streams::new(driver, reporter, objects, contexts, timings, history));
        let kernels = lasting(Kernels::new(driver, reporter, contexts));
        let tensor_maps = lasting(TensorMaps { reporter, objects, known: Default::default() });
        let (monitor, assertions, has_bad_float) = (std::sync::Once::new(), Default::default(), Default::default());
        let log = lasting(LogReader {
            driver,
            reporter,
            objects,
            contexts,
            streams,
            timings,
            history,
            monitor,
            assertions,
            has_bad_float,
        });
        let allocator = Allocator { driver, reporter, objects, contexts, streams, history, log };
        let place_numbers = Default::default();
        let launcher = Launcher {
            driver,
            reporter,
            objects,
            contexts,
            timings,
            streams,
            kernels,
            tensor_maps,
            history,
            log,
            place_numbers,
        };
        Backend { objects, contexts, streams, kernels, tensor_maps, allocator, log, launcher }
    }

    /// Call after a launch. With `--stop-after`, it may wait for the device and end the run.
    pub fn stop_if_checked_enough(&self) {
        let reporter = self.launcher.reporter;
        // A kernel that is being captured counts as checked, but has yet to run.
        if reporter.has_checked_enough() && !self.contexts.is_capturing() {
            self.log.finish();
            reporter.cut_short();
        }
    }

    /// Runs a call that a failed context would refuse, and reports what kernels have found meanwhile.
    ///
    /// An instrumented kernel ends its offending threads instead of faulting, so the sticky error is ours to give.
    pub fn guarded(&self, call: &Call, stack: impl Fn() -> HostStack, run: impl FnOnce() -> Status) -> Status {
        if let Err(code) = self.contexts.sticky_error(call, &stack) {
            // A failed context does no more work, so none is pending.
            self.streams.timeline.lock().assume_all_done();
            return Err(code);
        }
        let in_call = self.contexts.in_flight.enter_call();
        let status = run();
        self.log.collect(status.err().filter(|code| code.is_sticky()));
        self.streams.check_downloads();
        if self.launcher.reporter.settings.profile
            && matches!(call.class(), CallClass::Wait | CallClass::Transfer | CallClass::Free)
        {
            self.launcher.timings.collect();
        }
        drop(in_call);
        // A launch that has been accepted succeeds, however soon its kernel fails.
        if self.contexts.has_failed() && status.is_ok() && call.class() == CallClass::Launch && !waits_for_launches() {
            return status;
        }
        self.contexts.sticky_error(call, &stack).and(status)
    }
}
