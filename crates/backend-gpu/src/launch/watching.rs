//! Launches that run as they are, between marks.

use super::{LaunchCall, Launcher};
use crate::contexts::{Context, Marked};
use crate::history::Record;
use crate::log::DEVICE_CHECKS;
use crate::streams::is_in_operation;
use crate::timing::Work;
use crate::{Destination, Handle, Status};
use findings::{HostStack, UncheckedReason, UncheckedSubject};
use rules::libraries;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Launcher {
    /// A launch that the user has left out is not watched, since marks would slow it down.
    pub(super) fn launch_unchecked(
        &self,
        context: &Context,
        record: &Arc<Record>,
        (is_watched, library): (bool, Option<&str>),
        call: &dyn LaunchCall,
        timed: Option<Work>,
    ) -> Status {
        let stream = match record.request.destination {
            Destination::Stream(stream) if !record.is_captured => stream,
            // A mark would become a node of the graph.
            Destination::Stream(stream) => return self.streams.enqueue_opaque(Some(stream), || call.launch_original()),
            Destination::GraphNode => return self.streams.enqueue_opaque(None, || call.launch_original()),
        };
        let timed = Cell::new(timed);
        let launch = || match timed.take() {
            Some(work) => self.timings.time(context, stream, work, || call.launch_original()).0,
            None => call.launch_original(),
        };
        let run = || {
            let mark = || self.marked(context, stream, Marked::Kernel(record.clone()), launch);
            is_watched.then(mark).flatten().unwrap_or_else(|| {
                self.history.lock().add_unconfirmed(record);
                launch()
            })
        };
        let is_observed = is_in_operation();
        let is_built_in =
            is_observed || (call.has_built_in_operations() && library.is_some_and(libraries::serves_built_ins));
        if !is_built_in {
            return self.streams.enqueue_opaque(Some(stream), run);
        }
        // The other libraries have streams of their own.
        if !is_observed && stream.0 != rules::streams::LEGACY && library.is_some_and(libraries::is_pytorch) {
            self.streams.list_unobserved_operations();
            call.ask_for_observation();
        }
        self.streams.enqueue_built_in(stream, &record.stack, run)
    }

    pub(super) fn launch_graph_marked(&self, stack: HostStack, stream: Handle, run: &dyn Fn() -> Status) -> Status {
        let context = self.contexts.current().filter(|_| !self.contexts.is_captured(stream));
        context
            .and_then(|context| self.marked(&context, stream, Marked::Graph(Arc::new(stack)), run))
            .unwrap_or_else(run)
    }

    fn marked(&self, context: &Context, stream: Handle, work: Marked, run: impl FnOnce() -> Status) -> Option<Status> {
        if self.reporter.settings.checks.is_empty() {
            return None;
        }
        self.log.start_monitor();
        self.contexts.mark(context, stream, work, run)
    }

    /// The library that launches a kernel without PTX, if one does. A library's kernels are listed together, since
    /// watching them is all that can be done. The program's own can be built with PTX.
    pub(super) fn list_library_of<'a>(&self, record: &'a Record) -> Option<&'a str> {
        let library = record.library(self.reporter);
        if !record.kernel.has_no_ptx.swap(true, Relaxed)
            && let Some(name) = library
        {
            self.reporter.unchecked(UncheckedSubject::Library(name.into()), UncheckedReason::NoPtx, &DEVICE_CHECKS);
        }
        library
    }
}
