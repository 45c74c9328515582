//! A free of something that is not the start of a live allocation.

use super::Draft;
use super::phrases::{memory_kind, release_function};
use super::scene::{CallScene, KernelScene, Scene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{BadFree, Kind, Location, MemoryObject, ObjectKind, Role};

pub fn in_call(at: &CallScene, address: u64, reason: &BadFree) -> Draft {
    describe(at.scene, at.blamed(), at.call(), address, reason)
}

pub fn in_kernel(at: &KernelScene, address: u64, object: Option<&MemoryObject>, already_freed: bool) -> Draft {
    let reason = match object.cloned() {
        Some(object) if already_freed => BadFree::AlreadyFreed(object),
        Some(object) if object.kind == ObjectKind::DeviceHeap => BadFree::Interior(object),
        Some(object) => BadFree::WrongFunction(object),
        None => BadFree::NeverAllocated,
    };
    describe(at.scene, at.blamed(Focus::Call("free")), "free", address, &reason)
        .places(at.launched())
        .note(at.which_threads())
}

fn describe(scene: Scene, blamed: Location, call: &str, address: u64, reason: &BadFree) -> Draft {
    let object = match reason {
        BadFree::AlreadyFreed(object) | BadFree::Interior(object) | BadFree::WrongFunction(object) => Some(object),
        BadFree::NeverAllocated => None,
    };
    let memory = object.map(|object| scene.memory(object));
    let name = memory.as_ref().map_or("", |memory| &memory.phrase);
    let (message, label, help) = match reason {
        BadFree::AlreadyFreed(object) => {
            let first =
                object.freed.as_ref().map(|stack| scene.host(Role::Free, stack, Focus::Statement).frame.function);
            let function = &blamed.frame.function;
            let is_one_destructor =
                first.as_ref() == Some(function) && function.as_ref().is_some_and(|it| it.contains('~'));
            let help = "one destructor frees it both times, so its object was probably copied; pass it by reference, and delete the copy constructor";
            (format!("{name} is freed twice"), "freed again here".into(), is_one_destructor.then(|| help.into()))
        }
        BadFree::Interior(object) => (
            format!("`{call}` is given a pointer into the middle of {name}"),
            format!("the pointer is {} past the start", counted(address.abs_diff(object.address), "byte")),
            Some("free the pointer that the allocation returned".into()),
        ),
        BadFree::WrongFunction(object) => (
            format!("`{call}` cannot release {name}"),
            format!("this is {}", memory_kind(object.kind)),
            Some(match release_function(object.kind) {
                Some(function) => format!("release it with {function}"),
                None => "it needs no freeing; remove the call".into(),
            }),
        ),
        BadFree::NeverAllocated => (
            format!("`{call}` is given a pointer that CUDA did not allocate"),
            format!("the pointer is {address:#x}"),
            None,
        ),
    };
    Draft::new(Kind::InvalidFree, message, blamed.labelled(label))
        .places(memory.iter().flat_map(|memory| scene.history(object, memory)))
        .help(help)
        .about(object, name)
}
