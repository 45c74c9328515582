//! A failed `assert` or a `trap` in a kernel.

use super::Draft;
use super::phrases::thread_count;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use findings::{DeviceFrame, Kind, Role};

pub fn failed(at: &KernelScene, expression: &str, file: &str, line: u32, function: &str) -> Draft {
    let mut place = at.defect.place.clone();
    // An assertion knows its own line, even in code without line information.
    if place.frames.iter().all(|frame| frame.file.is_none()) {
        let function = place.frames.first().map_or(function, |frame| &frame.function).to_owned();
        place.frames = vec![DeviceFrame { function, file: Some(file.to_owned()), line, column: 0 }];
    }
    let message = format!("assertion `{expression}` fails in {}", thread_count(&at.defect.threads));
    Draft::new(Kind::Assert, message, at.scene.device(Role::Access, &place, Focus::Call("assert")))
        .places(at.launched())
        .note(at.which_threads())
}

pub fn trapped(at: &KernelScene) -> Draft {
    let message = format!("{} a trap in `{}`", at.threads_do("execute"), at.kernel());
    Draft::new(Kind::Assert, message, at.blamed(Focus::Call("trap")).labelled("this ends the kernel"))
        .places(at.launched())
        .note(at.which_threads())
}
