//! Launches that run as they are, between marks.

use super::{LaunchCall, Launcher};
use crate::contexts::{Context, Marked};
use crate::history::Record;
use crate::log::DEVICE_CHECKS;
use crate::{Destination, Handle, Status};
use findings::{Counter, HostStack, UncheckedReason, UncheckedSubject};
use std::path::Path;
use std::sync::Arc;

/// How the names of the files of PyTorch and of NVIDIA's libraries begin, wherever they are.
const LIBRARIES: [&str; 11] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libtorch",
];
const INSTALLED: [&str; 3] = ["/site-packages/", "/dist-packages/", "/usr/lib/"];

/// The name of the object, if it is one that its user has installed and did not build.
fn library_name(object: &Path) -> Option<String> {
    let (path, name) = (object.to_string_lossy(), object.file_name()?.to_string_lossy());
    let is_library =
        INSTALLED.iter().any(|folder| path.contains(folder)) || LIBRARIES.iter().any(|start| name.starts_with(start));
    if is_library { name.split('.').next().map(str::to_owned) } else { None }
}

impl Launcher {
    pub(super) fn launch_unchecked(&self, context: &Context, record: &Arc<Record>, call: &dyn LaunchCall) -> Status {
        let stream = if let Destination::Stream(stream) = record.request.destination { Some(stream) } else { None };
        self.streams.enqueue_opaque(stream, || {
            // A mark would become a node of the graph.
            if let Some(stream) = stream.filter(|_| !record.is_captured)
                && let Some(status) =
                    self.marked(context, stream, Marked::Kernel(record.clone()), || call.launch_original())
            {
                return status;
            }
            if !record.is_captured {
                self.history.lock().add_unconfirmed(record);
            }
            call.launch_original()
        })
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

    /// A library's kernels are listed together, and watching them is all that can be done. The program's own are
    /// listed one by one, since it can be built with PTX.
    pub(super) fn list_without_ptx(&self, record: &Record) {
        let list = || {
            let objects = self.reporter.platform.objects();
            let mut callers =
                record.stack.0.iter().flat_map(|call| objects.iter().find(|it| it.addresses.contains(call)));
            let is_runtime =
                |object: &Path| object.file_name().is_some_and(|it| it.to_string_lossy().starts_with("libcudart"));
            let library =
                callers.find(|object| !is_runtime(&object.path)).and_then(|object| library_name(&object.path));
            let subject =
                library.clone().map_or(UncheckedSubject::Kernel(record.kernel.name.clone()), UncheckedSubject::Library);
            self.reporter.unchecked(subject, UncheckedReason::NoPtx, &DEVICE_CHECKS);
            library
        };
        if record.kernel.library.get_or_init(list).is_some() {
            self.reporter.count(Counter::LaunchesWatched);
        }
    }
}
