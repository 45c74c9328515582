//! An access through a pointer that belongs to no object of the device.

use super::Draft;
use super::phrases::verb;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use findings::{AccessKind, BadAccess, BadPointer, Kind, MemorySpace};

pub fn describe(at: &KernelScene, access: &BadAccess, pointer: BadPointer, argument: Option<u32>) -> Draft {
    let argument = argument.map(|index| at.argument(index));
    let through = argument.as_ref().map_or("a pointer", |argument| &argument.phrase);
    let which = if argument.is_some() { ", which" } else { " that" };
    let (does, address) = (at.threads_do(verb(access.kind)), format!("the address is {:#x}", access.address));
    let (message, label) = match pointer {
        BadPointer::Null => (format!("{does} through {through}{which} is null"), address),
        BadPointer::PageableHost => {
            (format!("{does} host memory through {through}"), "the device cannot reach this memory".into())
        }
        BadPointer::Wild => (format!("{does} through {through}{which} leads to no allocation"), address),
        BadPointer::WrongSpace if access.kind == AccessKind::Atomic && access.space == MemorySpace::Local => {
            (format!("{does} a local variable"), "atomics work on global and shared memory only".into())
        }
        BadPointer::WrongSpace => (
            format!("{does} memory that does not allow it"),
            format!("this is {:?} memory", access.space).to_lowercase(),
        ),
        BadPointer::NotAFunction => {
            (format!("{} something that is no device function", at.threads_do("call")), address)
        }
    };
    let help = match (pointer, &argument) {
        (BadPointer::PageableHost, Some(_)) => Some(format!(
            "{through} is an ordinary host pointer; pass a copy made with `cudaMalloc` and `cudaMemcpy`, or use `cudaMallocManaged`"
        )),
        (BadPointer::PageableHost, None) => Some(
            "copying a struct to the device does not copy what its pointers lead to; each needs its own device copy"
                .into(),
        ),
        (BadPointer::Null, Some(_)) => Some(format!("check that {through} is allocated before the launch")),
        _ => None,
    };
    let focus = match &argument {
        _ if pointer == BadPointer::NotAFunction => Focus::Statement,
        Some(argument) => argument.focus(access.kind),
        None => Focus::Access { kind: access.kind, name: None },
    };
    Draft::new(Kind::InvalidPointer, message, at.blamed(focus).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
        .with_access(access)
}
