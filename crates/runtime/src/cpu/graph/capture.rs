//! Turning the work put on streams into a graph, and the calls that are forbidden meanwhile.

use crate::cpu::Session;
use crate::cpu::handles::fresh_handle;
use crate::cpu::streams::{Stream, thread_number};
use crate::cpu::work::Task;
use crate::{Code, Error, Result};
use findings::{ApiMisuse, HostStack, StreamName};
use rustc_hash::FxHashSet;
use std::cell::Cell;
use std::sync::Arc;

/// Whose calls may not synchronise or allocate during a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

thread_local!(static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) });

pub fn exchange_capture_mode(mode: CaptureMode) -> CaptureMode {
    THREAD_MODE.replace(mode)
}

pub(super) struct Capture {
    graph: u64,
    origin: u64,
    mode: CaptureMode,
    thread: u64,
    began: HostStack,
    is_invalid: bool,
}

/// Where a captured stream or event stands in the graph.
#[derive(Clone)]
pub struct Cursor {
    pub capture: u64,
    dependencies: Vec<u64>,
}

pub struct CaptureInfo {
    pub id: u64,
    pub graph: u64,
    pub is_invalid: bool,
    /// The address and length of the nodes that the stream's next work depends on. Valid until its next call.
    pub dependencies: (u64, usize),
}

impl Cursor {
    fn depend_on(&mut self, nodes: &[u64]) {
        for node in nodes {
            if !self.dependencies.contains(node) {
                self.dependencies.push(*node);
            }
        }
    }
}

impl Session<'_> {
    /// Captures into a new graph, or into the given one after the given nodes.
    pub fn begin_capture(&mut self, stream: u64, mode: CaptureMode, into: Option<(u64, &[u64])>) -> Result {
        let origin = self.stream(stream)?;
        match &self.state.streams[origin] {
            Stream { name: StreamName::Legacy, .. } => return Err(Code::CAPTURE_UNSUPPORTED.into()),
            Stream { capture: Some(_), .. } => return Err(Code::ILLEGAL_STATE.into()),
            _ => {}
        }
        let (graph, dependencies) = into.unwrap_or_else(|| (self.create_graph(), &[]));
        self.state.graphs.graphs.get(graph)?;
        self.state.graphs.check_members(graph, dependencies)?;
        let (id, began) = (fresh_handle(), self.call.stack());
        self.state
            .graphs
            .captures
            .insert(id, Capture { graph, origin, mode, thread: thread_number(), began, is_invalid: false });
        self.state.streams[origin].capture = Some(Cursor { capture: id, dependencies: dependencies.to_vec() });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: u64) -> Result<u64> {
        let stream = self.stream(stream)?;
        let Cursor { capture: id, dependencies } =
            self.state.streams[stream].capture.clone().ok_or(Code::ILLEGAL_STATE)?;
        let capture = &self.state.graphs.captures[&id];
        if capture.origin != stream {
            return Err(self.spoil_capture(id, Code::CAPTURE_UNMATCHED));
        } else if capture.mode != CaptureMode::Relaxed && capture.thread != thread_number() {
            return Err(self.spoil_capture(id, Code::CAPTURE_WRONG_THREAD));
        }
        let (graph, is_invalid) = (capture.graph, capture.is_invalid);
        let joined = self.ancestors(dependencies);
        let is_joined = self.remove_capture(id).iter().all(|node| joined.contains(node));
        match (is_invalid, is_joined) {
            (false, true) => Ok(graph),
            (true, _) => Err(Code::CAPTURE_INVALIDATED.into()),
            (_, false) => Err(Code::CAPTURE_UNJOINED.into()),
        }
    }

    /// Returns the last nodes of all its streams.
    fn remove_capture(&mut self, id: u64) -> Vec<u64> {
        self.state.graphs.captures.remove(&id);
        let cursors =
            self.state.streams.values_mut().filter_map(|stream| stream.capture.take_if(|it| it.capture == id));
        cursors.flat_map(|cursor| cursor.dependencies).collect()
    }

    pub(in crate::cpu) fn abandon_capture_from(&mut self, stream: u64) {
        if let Some((&id, _)) = self.state.graphs.captures.iter().find(|(_, capture)| capture.origin == stream) {
            self.remove_capture(id);
        }
    }

    fn ancestors(&self, mut unvisited: Vec<u64>) -> FxHashSet<u64> {
        let mut visited = FxHashSet::default();
        while let Some(node) = unvisited.pop() {
            if visited.insert(node) {
                unvisited.extend(self.node_dependencies(node).unwrap_or_default());
            }
        }
        visited
    }

    pub fn capture_info(&mut self, stream: u64) -> Result<Option<CaptureInfo>> {
        let stream = self.stream(stream)?;
        if self.implicitly_captured(stream).is_some() {
            return Err(Error::Consequence(Code::CAPTURE_IMPLICIT));
        }
        Ok(self.state.streams[stream].capture.as_ref().map(|Cursor { capture: id, dependencies }| {
            let Capture { graph, is_invalid, .. } = self.state.graphs.captures[id];
            CaptureInfo { id: *id, graph, is_invalid, dependencies: (dependencies.as_ptr() as u64, dependencies.len()) }
        }))
    }

    pub fn update_capture_dependencies(&mut self, stream: u64, nodes: &[u64], replaces: bool) -> Result {
        let stream = self.stream(stream)?;
        let state = &mut *self.state;
        let cursor = state.streams[stream].capture.as_mut().ok_or(Code::ILLEGAL_STATE)?;
        state.graphs.check_members(state.graphs.captures[&cursor.capture].graph, nodes)?;
        if replaces {
            cursor.dependencies.clear();
        }
        cursor.depend_on(nodes);
        Ok(())
    }

    pub(in crate::cpu) fn capture(&mut self, stream: u64, task: Arc<Task>) -> Result {
        let state = &mut *self.state;
        let cursor = state.streams[stream].capture.as_mut().expect("the stream is being captured");
        let capture = &state.graphs.captures[&cursor.capture];
        if capture.is_invalid {
            return Err(Error::Consequence(Code::CAPTURE_INVALIDATED));
        }
        cursor.dependencies = vec![state.graphs.add_node(capture.graph, &cursor.dependencies, task)?];
        Ok(())
    }

    /// A stream waits for an event that was recorded in a capture.
    pub(in crate::cpu) fn join_capture(&mut self, stream: u64, event: Cursor) -> Result {
        Error::require(self.state.graphs.captures.contains_key(&event.capture), "event")?;
        match &mut self.state.streams[stream] {
            Stream { name: StreamName::Legacy, .. } => {
                return Err(self.spoil_capture(event.capture, Code::CAPTURE_IMPLICIT));
            }
            Stream { capture: Some(cursor), .. } if cursor.capture == event.capture => {
                cursor.depend_on(&event.dependencies)
            }
            Stream { capture: Some(_), .. } => return Err(self.spoil_capture_of(stream, Code::CAPTURE_MERGE)),
            Stream { capture, .. } => *capture = Some(event),
        }
        Ok(())
    }

    /// Invalidates a capture, and gives the error for the call that did it.
    pub(in crate::cpu) fn spoil_capture(&mut self, id: u64, code: Code) -> Error {
        let Some(capture) = self.state.graphs.captures.get_mut(&id) else { return Error::bad_argument("event") };
        if std::mem::replace(&mut capture.is_invalid, true) {
            return Error::Consequence(code);
        }
        code.misuse(ApiMisuse::DuringCapture { began: capture.began.clone() })
    }

    pub(in crate::cpu) fn spoil_capture_of(&mut self, stream: u64, code: Code) -> Error {
        self.spoil_capture(self.capture_of(stream).unwrap_or_default(), code)
    }

    pub(in crate::cpu) fn invalidate_capture_of(&mut self, stream: u64) {
        _ = self.forbid_capture_of(stream);
    }

    fn capture_of(&self, stream: u64) -> Option<u64> {
        self.state.streams[stream].capture.as_ref().map(|cursor| cursor.capture)
    }

    /// For calls that cannot become a node.
    pub(in crate::cpu) fn forbid_capture_of(&mut self, stream: u64) -> Result {
        self.forbid(self.capture_of(stream), Code::CAPTURE_UNSUPPORTED)
    }

    /// For calls that allocate or wait, which would not happen again when the graph is launched.
    pub(in crate::cpu) fn forbid_during_capture(&mut self) -> Result {
        let mine = THREAD_MODE.get();
        let conflicts = |capture: &Capture| match (mine, capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == thread_number(),
        };
        let found = self.state.graphs.captures.iter().find(|(_, capture)| conflicts(capture)).map(|(&id, _)| id);
        self.forbid(found, Code::CAPTURE_UNSUPPORTED)
    }

    pub(in crate::cpu) fn forbid_while_capturing_in(&mut self, context: u64) -> Result {
        self.forbid(self.find_capture(|stream| stream.context == context), Code::CAPTURE_UNSUPPORTED)
    }

    /// The legacy stream would have to wait for a blocking stream that is being captured.
    pub(in crate::cpu) fn forbid_implicit_dependency(&mut self, stream: u64) -> Result {
        self.forbid(self.implicitly_captured(stream), Code::CAPTURE_IMPLICIT)
    }

    fn implicitly_captured(&self, stream: u64) -> Option<u64> {
        let Stream { context, name: StreamName::Legacy, .. } = self.state.streams[stream] else { return None };
        self.find_capture(|other| other.context == context && other.is_blocking())
    }

    fn find_capture(&self, is_wanted: impl Fn(&Stream) -> bool) -> Option<u64> {
        if self.state.graphs.captures.is_empty() {
            return None;
        }
        let mut streams = self.state.streams.iter().filter(|(_, stream)| is_wanted(stream));
        streams.find_map(|(id, _)| self.capture_of(id))
    }

    fn forbid(&mut self, capture: Option<u64>, code: Code) -> Result {
        capture.map_or(Ok(()), |id| Err(self.spoil_capture(id, code)))
    }
}
