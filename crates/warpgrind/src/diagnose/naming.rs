//! What the user's code calls some memory, and what it holds.

use super::dialect::Language;
use super::phrases;
use super::scene::Scene;
use crate::source::expression::{self, Focus, code_only};
use crate::source::{declarations, embedded, is_library_file, names, python};
use crate::text::counted;
use findings::{AccessKind, ArrayType, DevicePlace, HostStack, Launch, MemoryObject, ObjectKind, Role, ScriptArray};

/// What to call some memory.
pub struct MemoryName {
    /// Fit for a sentence: "`radii`", "argument 2 of `blend`".
    pub phrase: String,
    /// As it is spelt in the source, if that is known.
    pub identifier: Option<String>,
    /// The tensor or the array that the name stands for.
    pub array: Option<NamedArray>,
}

pub struct NamedArray {
    pub type_: ArrayType,
    /// Where a view starts in its storage. It is `None` for an array that fills its object.
    pub view_start: Option<u64>,
}

impl NamedArray {
    fn within(object: &MemoryObject, address: u64, type_: &ArrayType) -> NamedArray {
        let bytes = type_.shape.iter().try_fold(type_.element_size.into(), |bytes, &length| length.checked_mul(bytes));
        let fills = address == object.address && bytes == Some(object.size) && type_.element_size > 0;
        NamedArray { type_: type_.clone(), view_start: (!fills).then(|| address.wrapping_sub(object.address)) }
    }

    /// "float32[10, 20]".
    pub fn spelling(&self) -> String {
        let lengths: Vec<String> = self.type_.shape.iter().map(u64::to_string).collect();
        format!("{}[{}]", self.type_.element, lengths.join(", "))
    }
}

impl MemoryName {
    pub(super) fn spelt(identifier: String) -> MemoryName {
        MemoryName { phrase: format!("`{identifier}`"), identifier: Some(identifier), array: None }
    }

    pub(super) fn described(phrase: String) -> MemoryName {
        MemoryName { phrase, identifier: None, array: None }
    }

    pub fn focus(&self, kind: AccessKind) -> Focus<'_> {
        Focus::Access { kind, name: self.identifier.as_deref() }
    }

    /// The size of an element, if the memory is all one array. Otherwise offsets are given in bytes.
    pub fn element_size(&self) -> Option<u64> {
        self.array.as_ref().filter(|array| array.view_start.is_none()).map(|array| array.type_.element_size.into())
    }

    /// "element 3", "byte 12".
    pub fn position(&self, offset: u64) -> String {
        match (self.element_size(), &self.array) {
            (Some(size), _) => format!("element {}", offset / size),
            (None, Some(_)) => format!("storage byte {offset}"),
            (None, None) => format!("byte {offset}"),
        }
    }

    /// "`y` (float32[100])", "`radii` (800 bytes)".
    pub fn with_extent(&self, object: &MemoryObject) -> String {
        let (name, bytes) = (&self.phrase, counted(object.size, "byte"));
        match &self.array {
            Some(array) if array.view_start.is_none() => format!("{name} ({})", array.spelling()),
            Some(array) => format!("the storage of {name} ({}, a view into {bytes})", array.spelling()),
            None => format!("{name} ({bytes})"),
        }
    }
}

/// The arrays of a launch that lie in `object`.
fn arrays_in<'a>(stack: &'a HostStack, object: &MemoryObject) -> Vec<&'a ScriptArray> {
    // The addresses of a kernel's own variables count from the start of their space.
    let is_allocated = object.allocated.is_some();
    let inside = |array: &&ScriptArray| is_allocated && object.contains(array.address);
    stack.arrays().iter().filter(inside).collect()
}

impl Scene<'_> {
    /// The pointer that a line such as `cudaMalloc((void **)&d_in, bytes)` sets, or the array that a script's line does.
    pub fn allocated_pointer(&self, stack: &HostStack) -> Option<String> {
        let site = self.allocation_site(stack);
        let source = site.source?;
        if site.frame.file.as_deref().is_some_and(python::is_script) {
            return python::assigned_array(&source.text);
        }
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
        let array = object.array.as_ref().map(|type_| NamedArray::within(object, object.address, type_));
        let declared = match object.kind {
            ObjectKind::LocalFrame
            | ObjectKind::LocalArray
            | ObjectKind::KernelParameters
            | ObjectKind::DynamicShared => None,
            _ => object.name.as_deref().filter(|name| !names::is_anonymous(name)).map(names::variable),
        };
        if let Some(identifier) = declared.or_else(|| self.allocated_pointer(object.allocated.as_ref()?)) {
            return MemoryName { array, ..MemoryName::spelt(identifier) };
        }
        let function = names::readable(&names::demangle(object.name.as_deref().unwrap_or_default()));
        let framework = object.allocated.as_ref().and_then(|stack| self.framework(stack));
        let phrase = match (object.kind, framework.map(|framework| framework.array_noun())) {
            (ObjectKind::LocalFrame, _) => format!("the local variables of `{function}`"),
            (ObjectKind::LocalArray, _) => format!("a local array of `{function}`"),
            (ObjectKind::KernelParameters, _) => "the kernel's parameters".into(),
            (ObjectKind::DynamicShared, _) => "dynamic shared memory".into(),
            (ObjectKind::ReservedShared, _) => "the shared memory that CUDA reserves for cooperative groups".into(),
            (ObjectKind::HostHeap, _) => "a host buffer".into(),
            (ObjectKind::Device, Some("array")) => "an array".into(),
            (ObjectKind::Device, Some(noun)) => format!("a {noun}"),
            (kind, _) => format!("a block of {}", phrases::memory_kind(kind)),
        };
        MemoryName { array, ..MemoryName::described(phrase) }
    }

    /// The same, with what the `launches` that used `object` were told about it.
    pub fn memory_in<'a>(&self, object: &MemoryObject, launches: impl Iterator<Item = &'a HostStack>) -> MemoryName {
        let own = self.memory(object);
        let Some(passed) = launches.flat_map(|stack| arrays_in(stack, object)).next() else { return own };
        let array = NamedArray::within(object, passed.address, &passed.array);
        match own.identifier {
            // The variable that made the storage need not be the view that was passed.
            Some(_) if array.view_start.is_some() => own,
            Some(_) => MemoryName { array: Some(array), ..own },
            None => MemoryName { array: Some(array), ..MemoryName::spelt(passed.name.clone()) },
        }
    }

    /// The name that the kernel's code at `place` gives to `object`.
    pub fn kernel_memory(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> MemoryName {
        let passed = self.array_on_line(launch, place, object, kind);
        let array = passed.map(|passed| NamedArray::within(object, passed.address, &passed.array));
        let [parameter, variable] = [true, false].map(|is_parameter| {
            passed.filter(|it| it.is_parameter == is_parameter).map(|it| MemoryName::spelt(it.name.clone()))
        });
        // Several arrays share these objects, or the compiler has dropped their names, so only the line can tell.
        let is_pooled =
            matches!(object.kind, ObjectKind::DynamicShared | ObjectKind::LocalFrame | ObjectKind::LocalArray)
                || object.name.as_deref().is_some_and(names::is_anonymous);
        let is_tritons = || self.dialect(&launch.shape.kernel, &launch.stack, Some(place)).language == Language::Triton;
        let is_local = matches!(object.kind, ObjectKind::LocalFrame | ObjectKind::LocalArray);
        let subscripted = || {
            // A pointer parameter of the kernel leads to no local memory.
            let own =
                self.subscripted(place, kind).filter(|name| !(is_local && self.is_parameter(launch, place, name)));
            own.or_else(|| self.local_array_on_line(place).filter(|_| is_local))
        };
        let on_line = if is_pooled && !is_tritons() { subscripted().map(MemoryName::spelt) } else { None };
        let argument = object.argument.filter(|_| object.name.is_none()).map(|first| {
            let member =
                self.captured_on_line(launch, place, kind).or_else(|| self.member(launch, place, object, kind));
            member
                .or_else(|| self.argument_on_line(launch, place, object, kind))
                .unwrap_or_else(|| self.argument(launch, place, first))
        });
        let mut own = self.memory(object);
        let array = array.or(own.array.take());
        let names = if embedded::is_written_by_framework(&launch.shape.kernel, place) {
            // The user has never seen that kernel's names.
            [Some(own), variable, parameter, on_line, argument]
        } else {
            [parameter, on_line, argument, variable, Some(own)]
        };
        let mut names: Vec<_> = names.into_iter().flatten().collect();
        MemoryName { array, ..names.swap_remove(names.iter().position(|name| name.identifier.is_some()).unwrap_or(0)) }
    }

    fn is_parameter(&self, launch: &Launch, place: &DevicePlace, name: &str) -> bool {
        let is_named =
            |&(index, _): &(u32, u64)| self.argument(launch, place, index).identifier.as_deref() == Some(name);
        place.frames.len() == 1 && launch.pointers.iter().any(is_named)
    }

    /// Of the script's arrays that lie in `object`, the one that the line most likely means.
    fn array_on_line<'a>(
        &self,
        launch: &'a Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> Option<&'a ScriptArray> {
        let arrays = arrays_in(&launch.stack, object);
        let is_accessed = |array: &&ScriptArray| {
            let location = self.device(Role::Access, place, Focus::Access { kind, name: Some(&array.name) });
            location.source.is_some_and(|line| expression::words(&line.text[line.span]).any(|word| word == array.name))
        };
        let is_passed = |array: &&ScriptArray| launch.pointers.iter().any(|&(_, value)| value == array.address);
        let first = |fits: &dyn Fn(&&ScriptArray) -> bool| arrays.iter().copied().find(fits);
        first(&is_accessed).or_else(|| first(&is_passed)).or_else(|| first(&|_| true))
    }

    pub(super) fn code_at(&self, place: &DevicePlace) -> Option<String> {
        self.sources.code(&self.device(Role::Access, place, Focus::Statement).frame)
    }

    /// Of the arguments that point into `object`, the one through which the line makes this kind of access.
    fn argument_on_line(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> Option<MemoryName> {
        let code = self.code_at(place)?;
        let is_accessed = |name: &str| {
            let access = expression::matching_access(&code, kind, Some(name));
            access.is_some_and(|access| expression::words(&code[access.base]).next() == Some(name))
        };
        let inside = launch.pointers.iter().filter(|(_, value)| object.contains(*value));
        let mut names = inside.map(|&(index, _)| self.argument(launch, place, index));
        names.find(|name| name.identifier.as_deref().is_some_and(is_accessed))
    }

    /// What the line subscripts in this kind of access, as it is spelt.
    pub(super) fn base_on_line(&self, place: &DevicePlace, kind: AccessKind, name: Option<&str>) -> Option<String> {
        let code = self.code_at(place)?;
        Some(code[expression::matching_access(&code, kind, name)?.base].to_owned())
    }

    /// The one array that the line accesses in this way.
    pub(super) fn subscripted(&self, place: &DevicePlace, kind: AccessKind) -> Option<String> {
        self.base_on_line(place, kind, None).filter(|base| base.bytes().all(expression::is_word))
    }

    /// The one local array among those that the line accesses.
    fn local_array_on_line(&self, place: &DevicePlace) -> Option<String> {
        let frame = self.device(Role::Access, place, Focus::Statement).frame;
        let nesting = self.sources.nesting(frame.file.as_ref()?);
        let code = nesting.code.get(..frame.line? as usize)?;
        let line = code.last()?;
        let mut locals = expression::accesses(line);
        locals.retain(|access| declarations::is_local_array(code, &line[access.base.clone()]));
        let names = crate::lists::unique(locals.into_iter().map(|access| &line[access.base]));
        if let [name] = *names { Some(name.to_owned()) } else { None }
    }

    /// The name of one of the kernel's arguments, read from its source.
    pub(super) fn argument(&self, launch: &Launch, place: &DevicePlace, index: u32) -> MemoryName {
        let kernel = names::demangle(&launch.shape.kernel);
        let body = place.frames.last().map(super::scene::source_frame).unwrap_or_default();
        match self.sources.parameter_name(&body, &kernel, index as usize) {
            Some(identifier) if !body.file.as_deref().is_some_and(is_library_file) => MemoryName::spelt(identifier),
            _ => MemoryName::described(format!("argument {} of `{}`", index + 1, names::last_name(&kernel))),
        }
    }
}
