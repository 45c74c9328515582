//! Launches that run as they are, between marks.

use super::{LaunchCall, Launcher};
use crate::contexts::{Context, Marked};
use crate::history::Record;
use crate::log::DEVICE_CHECKS;
use crate::streams::is_in_operation;
use crate::{Destination, Handle, Status};
use findings::{HostStack, UncheckedReason, UncheckedSubject};
use std::path::Path;
use std::sync::Arc;

const PYTORCH: &str = "libtorch";
/// How the names begin of the libraries that PyTorch computes with. Their kernels wait for no other stream.
const COMPUTING: [&str; 7] = [PYTORCH, "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse"];
const OTHER_LIBRARIES: [&str; 4] = ["libcudss", "libcutensor", "libnccl", "libnpp"];
const INSTALLED: [&str; 3] = ["/site-packages/", "/dist-packages/", "/usr/lib/"];

fn name_of(object: &Path) -> &str {
    object.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default()
}

/// The name of the object, if it is one that its user has installed and did not build.
fn library_name(object: &Path) -> Option<String> {
    let (path, name) = (object.to_string_lossy(), name_of(object));
    let is_library = INSTALLED.iter().any(|folder| path.contains(folder))
        || COMPUTING.iter().chain(&OTHER_LIBRARIES).any(|start| name.starts_with(start));
    if is_library { Some(name.to_owned()) } else { None }
}

impl Launcher {
    pub(super) fn launch_unchecked(
        &self,
        context: &Context,
        record: &Arc<Record>,
        library: Option<&str>,
        call: &dyn LaunchCall,
    ) -> Status {
        let stream = match record.request.destination {
            Destination::Stream(stream) if !record.is_captured => stream,
            // A mark would become a node of the graph.
            Destination::Stream(stream) => return self.streams.enqueue_opaque(Some(stream), || call.launch_original()),
            Destination::GraphNode => return self.streams.enqueue_opaque(None, || call.launch_original()),
        };
        let run = || {
            self.marked(context, stream, Marked::Kernel(record.clone()), || call.launch_original()).unwrap_or_else(
                || {
                    self.history.lock().add_unconfirmed(record);
                    call.launch_original()
                },
            )
        };
        let is_from = |names: &[&str]| library.is_some_and(|library| names.iter().any(|it| library.starts_with(it)));
        let is_observed = is_in_operation();
        let is_built_in = is_observed || (call.has_built_in_operations() && is_from(&COMPUTING));
        if !is_built_in {
            return self.streams.enqueue_opaque(Some(stream), run);
        }
        // The other libraries have streams of their own.
        if !is_observed && stream.0 != rules::streams::LEGACY && is_from(&[PYTORCH]) {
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

    /// For a kernel without PTX: the installed library that has launched it. Such a library's kernels are listed
    /// together, since watching them is all that can be done. The program's own can be built with PTX.
    pub(super) fn library_of<'a>(&self, record: &'a Record) -> Option<&'a str> {
        let find = || {
            let objects = self.reporter.platform.objects();
            let callers = record.stack.0.iter().flat_map(|call| objects.iter().find(|it| it.addresses.contains(call)));
            let caller = callers.map(|it| &it.path).find(|path| !name_of(path).starts_with("libcudart"))?;
            let library = library_name(caller)?;
            self.reporter.unchecked(UncheckedSubject::Library(library.clone()), UncheckedReason::NoPtx, &DEVICE_CHECKS);
            Some(library)
        };
        record.kernel.library.get_or_init(find).as_deref()
    }
}
