//! Names the buffers that a kernel gets inside a struct or a lambda.

use super::naming::MemoryName;
use super::scene::Scene;
use crate::source::{expression, names};
use findings::{AccessKind, DevicePlace, Launch, MemoryObject};

impl Scene<'_> {
    /// The one array that the line accesses in this way, if it is a line of a lambda that the kernel was given.
    pub(super) fn captured_on_line(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        kind: AccessKind,
    ) -> Option<MemoryName> {
        let has_lambda = |function: &str| names::demangle(function).contains("{lambda");
        let is_in_lambda = has_lambda(&launch.shape.kernel) && has_lambda(&place.frames.first()?.function);
        if is_in_lambda { self.subscripted(place, kind).map(MemoryName::spelt) } else { None }
    }

    /// `params.cells`, if that is the one array that the line accesses in this way and the argument is `params`.
    pub(super) fn member_on_line(
        &self,
        place: &DevicePlace,
        argument: &MemoryName,
        kind: AccessKind,
    ) -> Option<MemoryName> {
        let base = self.base_on_line(place, kind, argument.identifier.as_deref())?;
        let member = base.strip_prefix(argument.identifier.as_deref()?)?.strip_prefix('.')?;
        member.bytes().all(|byte| expression::is_word(byte) || byte == b'.').then(|| MemoryName::spelt(base))
    }

    /// The member of a struct among the arguments that points into `object`.
    pub(super) fn member(
        &self,
        launch: &Launch,
        place: &DevicePlace,
        object: &MemoryObject,
        kind: AccessKind,
    ) -> Option<MemoryName> {
        let code = self.code_at(place).unwrap_or_default();
        let is_on_line = |name: &MemoryName| {
            let last = name.identifier.as_deref().and_then(|name| name.rsplit('.').next());
            expression::words(&code).any(|word| Some(word) == last)
        };
        let (mut members, mut is_in_struct) = (Vec::new(), false);
        for (&(index, value), &offset) in launch.pointers.iter().zip(&launch.pointer_offsets) {
            let size = launch.argument_sizes.get(index as usize).copied().unwrap_or(0);
            let argument = self.argument(launch, place, index);
            let Some(name) = argument.identifier.as_deref().filter(|_| object.contains(value)) else {
                continue;
            };
            let on_line = self.member_on_line(place, &argument, kind);
            // A plain pointer, or a view that is subscripted itself.
            if on_line.is_none()
                && (size <= 8 || ['[', '('].iter().any(|bracket| code.contains(&format!("{name}{bracket}"))))
            {
                return None;
            }
            let layouts = self.addresses.arguments(&launch.stack, &launch.shape.kernel, self.symboliser);
            let layout =
                layouts.get(index as usize).and_then(Option::as_ref).filter(|it| it.sizes[0].1 == u64::from(size));
            let path = layout.and_then(|layout| layout.pointers.iter().find(|(start, _)| *start == u64::from(offset)));
            members.extend(path.map(|(_, path)| MemoryName::spelt(format!("{name}{path}"))).or(on_line));
            is_in_struct = true;
        }
        match members.iter().position(is_on_line) {
            Some(index) => Some(members.swap_remove(index)),
            // The host's variable is a better name than the whole struct's.
            None => members
                .pop()
                .or_else(|| Some(self.memory(object)).filter(|own| is_in_struct && own.identifier.is_some())),
        }
    }
}
