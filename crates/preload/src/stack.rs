//! The program's call stack, as return addresses.

use crate::{attach, python};
use findings::HostStack;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

const DEEPEST: usize = 48;
const CONTINUE: c_int = 0;
const STOP: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

static OWN_CODE: LazyLock<Range<u64>> =
    LazyLock::new(|| attach::object_at(capture as *const () as u64).map_or(0..0, |object| object.addresses));

/// Without warpgrind's own frames.
pub fn capture() -> HostStack {
    finish(unwind())
}

/// From inside the handler of a fault at this instruction.
pub fn capture_at_fault(instruction: u64) -> HostStack {
    let mut frames = unwind();
    frames.drain(..frames.iter().position(|&address| address == instruction).map_or(frames.len(), |index| index + 1));
    // Like a return address, it must point past the instruction's first byte.
    frames.splice(..0, (!OWN_CODE.contains(&instruction)).then_some(instruction + 1));
    finish(frames)
}

fn finish(mut frames: Vec<u64>) -> HostStack {
    python::replace_interpreter_frames(&mut frames);
    HostStack(frames.into())
}

fn unwind() -> Vec<u64> {
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the vector that it was given below.
        let (address, frames) = unsafe { (_Unwind_GetIP(context) as u64, &mut *frames.cast::<Vec<u64>>()) };
        if address != 0 && !OWN_CODE.contains(&address) {
            frames.push(address);
        }
        if frames.len() < DEEPEST { CONTINUE } else { STOP }
    }
    let mut frames: Vec<u64> = Vec::with_capacity(DEEPEST);
    // SAFETY: the vector outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames
}
