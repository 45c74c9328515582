//! Turns raw places and objects into the user's lines and names.

use super::Numbering;
use super::phrases::{self, launch_syntax, volume};
use crate::source::expression::{self, Focus, code_only};
use crate::source::stacks::{AddressMap, HostFrame, Symboliser, without_launch_stubs};
use crate::source::{Sources, is_library_file, names};
use crate::text::counted;
use findings::{
    AccessKind, DeviceDefect, DeviceFrame, DevicePlace, HostDefect, HostStack, Launch, Location, MemoryObject,
    ObjectKind, PtxLine, Role, SourceFrame,
};

/// Deep recursion would otherwise fill the report.
const MAX_FRAMES: usize = 16;

/// How the title of a graph's launch starts.
pub const IN_GRAPH: &str = "added to a graph";

/// What is known of the process that a defect came from.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub sources: &'a Sources,
    pub symboliser: &'a Symboliser,
    pub addresses: &'a AddressMap,
    pub numbering: Numbering,
}

pub struct KernelScene<'a> {
    pub scene: Scene<'a>,
    pub launch: &'a Launch,
    pub defect: &'a DeviceDefect,
}

pub struct CallScene<'a> {
    pub scene: Scene<'a>,
    pub defect: &'a HostDefect,
}

/// What to call some memory.
pub struct MemoryName {
    /// Fit for a sentence: "`radii`", "argument 2 of `blend`".
    pub phrase: String,
    /// As it is spelt in the source, if that is known.
    pub identifier: Option<String>,
}

impl MemoryName {
    fn spelt(identifier: String) -> MemoryName {
        MemoryName { phrase: format!("`{identifier}`"), identifier: Some(identifier) }
    }

    fn described(phrase: String) -> MemoryName {
        MemoryName { phrase, identifier: None }
    }

    pub fn focus(&self, kind: AccessKind) -> Focus<'_> {
        Focus::Access { kind, name: self.identifier.as_deref() }
    }
}

/// Builder steps for locations.
pub trait Worded {
    fn titled(self, title: impl Into<String>) -> Location;
    fn labelled(self, label: impl Into<String>) -> Location;
}

impl Worded for Location {
    fn titled(self, title: impl Into<String>) -> Location {
        Location { title: Some(title.into()), ..self }
    }

    fn labelled(self, label: impl Into<String>) -> Location {
        Location { label: Some(label.into()), ..self }
    }
}

fn source_frame(frame: &DeviceFrame) -> SourceFrame {
    let known = |number: u32| if number > 0 && frame.file.is_some() { Some(number) } else { None };
    SourceFrame {
        file: frame.file.clone().filter(|_| frame.line > 0),
        line: known(frame.line),
        column: known(frame.column),
        function: Some(names::demangle(&frame.function)),
        ..Default::default()
    }
}

impl Scene<'_> {
    /// Blames the innermost of `frames` that is not marked as a library's.
    fn locate(&self, role: Role, frames: Vec<(SourceFrame, bool)>, focus: Focus) -> Location {
        let blamed = frames.iter().position(|(_, library)| !library).unwrap_or(0);
        let mut frame = frames.get(blamed).map(|(frame, _)| frame.clone()).unwrap_or_default();
        let source = self.sources.quote(&frame, focus);
        if let Some(source) = &source {
            frame.column = Some(source.text[..source.span.start].chars().count() as u32 + 1);
        }
        let callees =
            frames[blamed.saturating_sub(MAX_FRAMES)..blamed].iter().map(|(frame, _)| frame.clone()).collect();
        let outer = frames.into_iter().skip(blamed + 1).filter(|(_, library)| !library);
        let mut callers: Vec<SourceFrame> = outer.map(|(frame, _)| frame).collect();
        callers.dedup();
        callers.truncate(MAX_FRAMES);
        Location { role, frame, source, callees, callers, ..Default::default() }
    }

    pub fn device(&self, role: Role, place: &DevicePlace, focus: Focus) -> Location {
        let judged = |frame| {
            let frame = source_frame(frame);
            let library = frame.file.as_deref().is_none_or(is_library_file);
            (frame, library)
        };
        let mut location = self.locate(role, place.frames.iter().map(judged).collect(), focus);
        if location.frame.file.is_none() {
            location.ptx = Some(PtxLine { line: place.ptx_line, instruction: place.instruction.clone() });
        }
        location
    }

    fn locate_host(&self, role: Role, frames: Vec<HostFrame>, focus: Focus) -> Location {
        self.locate(role, frames.iter().map(|host| (host.frame.clone(), host.is_library())).collect(), focus)
    }

    pub fn host(&self, role: Role, stack: &HostStack, focus: Focus) -> Location {
        self.locate_host(role, self.addresses.frames(stack, self.symboliser), focus)
    }

    pub fn launch_site(&self, stack: &HostStack, kernel: &str) -> Location {
        let frames = without_launch_stubs(self.addresses.frames(stack, self.symboliser), kernel);
        self.locate_host(Role::Launch, frames, Focus::Launch)
    }

    pub fn launched_here(&self, launch: &Launch) -> Location {
        let shape = &launch.shape;
        let threads = counted(volume(shape.grid).saturating_mul(volume(shape.block)), "thread");
        let verb = if launch.graph_launch.is_some() { IN_GRAPH } else { "launched" };
        let title = format!("{verb} here as {}, which is {threads}", launch_syntax(shape));
        self.launch_site(&launch.stack, &shape.kernel).titled(title)
    }

    pub fn allocation_site(&self, stack: &HostStack) -> Location {
        self.host(Role::Allocation, stack, Focus::Call("lloc"))
    }

    /// Where an allocation was made and freed.
    pub fn history(&self, object: Option<&MemoryObject>, name: &str) -> Vec<Location> {
        let Some(object) = object else { return Vec::new() };
        let title = format!("{name} ({}) was allocated here", counted(object.size, "byte"));
        let allocated = object.allocated.as_ref().map(|stack| self.allocation_site(stack).titled(title));
        let title = format!("{name} was freed here");
        let freed = object.freed.as_ref().map(|stack| self.host(Role::Free, stack, Focus::Call("Free")).titled(title));
        freed.into_iter().chain(allocated).filter(|location| location.frame != SourceFrame::default()).collect()
    }

    /// The pointer that a line such as `cudaMalloc((void **)&d_in, bytes)` sets.
    pub fn allocated_pointer(&self, stack: &HostStack) -> Option<String> {
        let source = self.allocation_site(stack).source?;
        // Nothing tells which of several allocations on one line it was, and a wrong name is worse than none.
        let rest = code_only(&source.text[source.span.end..]);
        if rest.split(|it: char| !it.is_alphanumeric()).any(|word| word.starts_with("cu") && word.contains("lloc")) {
            return None;
        }
        let call = code_only(&source.text[source.span]);
        let arguments = call.strip_prefix("cu")?.split_once('(')?.1;
        let pointer = expression::split_list(arguments).first()?.split_once('&')?.1;
        Some(pointer.trim_matches([' ', '(', ')']).to_owned()).filter(|pointer| !pointer.is_empty())
    }

    /// The name that the host's code gives to `object`.
    pub fn memory(&self, object: &MemoryObject) -> MemoryName {
        let declared = match object.kind {
            ObjectKind::LocalFrame | ObjectKind::KernelParameters | ObjectKind::DynamicShared => None,
            _ => object.name.as_deref().map(names::variable),
        };
        if let Some(identifier) = declared.or_else(|| self.allocated_pointer(object.allocated.as_ref()?)) {
            return MemoryName::spelt(identifier);
        }
        let function = names::readable(&names::demangle(object.name.as_deref().unwrap_or_default()));
        MemoryName::described(match object.kind {
            ObjectKind::LocalFrame => format!("the local variables of `{function}`"),
            ObjectKind::KernelParameters => "the kernel's parameters".into(),
            ObjectKind::DynamicShared => "dynamic shared memory".into(),
            ObjectKind::ReservedShared => "the shared memory that CUDA reserves for cooperative groups".into(),
            ObjectKind::HostHeap => "a host buffer".into(),
            kind => format!("a block of {}", phrases::memory_kind(kind)),
        })
    }

    /// The name that the kernel's code at `place` gives to `object`.
    pub fn kernel_memory(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> MemoryName {
        // Several arrays share these objects, so only the line can tell which one was meant.
        let pooled = matches!(object.kind, ObjectKind::DynamicShared | ObjectKind::LocalFrame);
        let on_line = if pooled { self.array_on_line(place, kind).map(MemoryName::spelt) } else { None };
        let argument = object.argument.filter(|_| object.name.is_none()).map(|first| {
            self.argument_on_line(launch, place, object, kind).unwrap_or_else(|| self.argument(launch, place, first))
        });
        let mut names: Vec<_> = on_line.into_iter().chain(argument).chain([self.memory(object)]).collect();
        names.swap_remove(names.iter().position(|name| name.identifier.is_some()).unwrap_or(0))
    }

    /// Of the arguments that point into `object`, the one through which the line makes this kind of access.
    fn argument_on_line(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> Option<MemoryName> {
        let code = code_only(&self.device(Role::Access, place, Focus::Statement).source?.text);
        let is_accessed = |name: &str| {
            let access = expression::matching_access(&code, kind, Some(name));
            access.is_some_and(|access| expression::words(&code[access.base]).next() == Some(name))
        };
        let inside = launch.pointers.iter().filter(|(_, value)| value.wrapping_sub(object.address) < object.size);
        let mut names = inside.map(|&(index, _)| self.argument(launch, place, index));
        names.find(|name| name.identifier.as_deref().is_some_and(is_accessed))
    }

    fn array_on_line(&self, place: &DevicePlace, kind: AccessKind) -> Option<String> {
        let code = code_only(&self.device(Role::Access, place, Focus::Statement).source?.text);
        let base = &code[expression::matching_access(&code, kind, None)?.base];
        base.bytes().all(expression::is_word).then(|| base.to_owned())
    }

    /// The name of one of the kernel's arguments, read from its source.
    fn argument(&self, launch: &Launch, place: &DevicePlace, index: u32) -> MemoryName {
        let kernel = names::demangle(&launch.shape.kernel);
        let body = place.frames.last().map(source_frame).unwrap_or_default();
        match self.sources.parameter_name(&body, &kernel, index as usize) {
            Some(identifier) if !body.file.as_deref().is_some_and(is_library_file) => MemoryName::spelt(identifier),
            _ => MemoryName::described(format!("argument {} of `{}`", index + 1, names::last_name(&kernel))),
        }
    }
}

impl KernelScene<'_> {
    pub fn memory(&self, object: &MemoryObject, kind: AccessKind) -> MemoryName {
        self.scene.kernel_memory(self.launch, &self.defect.place, object, kind)
    }

    pub fn memory_or_unknown(&self, object: Option<&MemoryObject>, kind: AccessKind) -> MemoryName {
        object.map_or_else(|| MemoryName::described("memory".into()), |object| self.memory(object, kind))
    }

    pub fn argument(&self, index: u32) -> MemoryName {
        self.scene.argument(self.launch, &self.defect.place, index)
    }

    pub fn blamed(&self, focus: Focus) -> Location {
        self.scene.device(Role::Access, &self.defect.place, focus)
    }

    /// The launch, and the graph launch that ran it.
    pub fn launched(&self) -> Vec<Location> {
        let graph = self.launch.graph_launch.as_ref().map(|stack| {
            self.scene.host(Role::Launch, stack, Focus::Call("GraphLaunch")).titled("the graph was launched here")
        });
        [self.scene.launched_here(self.launch)].into_iter().chain(graph).collect()
    }

    /// "1 thread reads", "31 threads read". `verb` is in the plural.
    pub fn threads_do(&self, verb: &str) -> String {
        phrases::threads_do(&self.defect.threads, verb)
    }

    pub fn which_threads(&self) -> Option<String> {
        self.scene.numbering.which_threads(&self.defect.threads, &self.launch.shape)
    }

    pub fn kernel(&self) -> String {
        names::readable(&names::demangle(&self.launch.shape.kernel))
    }
}

impl CallScene<'_> {
    pub fn call(&self) -> &str {
        self.defect.call.as_deref().unwrap_or("a CUDA call")
    }

    pub fn blamed(&self) -> Location {
        self.scene.host(Role::Call, &self.defect.stack, Focus::Call(self.call()))
    }
}
