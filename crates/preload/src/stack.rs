//! The program's call stack, as return addresses.
//!
//! Unwinding takes microseconds, and a program makes its calls from few places. So a stack is remembered with the
//! words that held its return addresses, and is known again by finding the same addresses there.

use crate::{attach, python, spare_stack};
use findings::HostStack;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

const MAX_FRAMES: usize = 64;
const REMEMBERED_DEPTHS: usize = 1024;
const REMEMBERED_AT_ONE_DEPTH: usize = 64;
const CONTINUE: c_int = 0;
const STOP: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

#[derive(Clone, Copy)]
struct Frame {
    address: u64,
    /// Where the call pushed the address.
    slot: *const u64,
}

// SAFETY: a slot is only read by a thread whose own stack it lies in.
unsafe impl Send for Frame {}

struct Remembered {
    frames: Vec<Frame>,
    stack: HostStack,
}

static OWN_CODE: LazyLock<Range<u64>> =
    LazyLock::new(|| attach::object_at(capture as *const () as u64).map_or(0..0, |object| object.addresses));

/// By the stack pointer in [`native_stack`].
static REMEMBERED: LazyLock<Mutex<FxHashMap<usize, Vec<Remembered>>>> = LazyLock::new(Mutex::default);

/// Without warpgrind's own frames.
pub fn capture() -> HostStack {
    python::with_script_lines(native_stack())
}

/// From inside the handler of a signal that came at `interrupted`. The stack starts with `first`.
pub fn capture_in_handler(interrupted: u64, first: u64) -> HostStack {
    let callers = unwind().into_iter().map(|frame| frame.address).skip_while(|&address| address != interrupted).skip(1);
    python::with_script_lines(of_program([first].into_iter().chain(callers)))
}

pub fn is_own_code(address: u64) -> bool {
    OWN_CODE.contains(&address)
}

fn of_program(addresses: impl Iterator<Item = u64>) -> HostStack {
    let mut addresses: Vec<_> = addresses.collect();
    // On a real GPU, what lies between two frames of ours is the inside of NVIDIA's runtime.
    if crate::gpu::is_under_the_runtime() {
        addresses.drain(..addresses.iter().rposition(|address| OWN_CODE.contains(address)).unwrap_or(0));
    }
    addresses.retain(|address| !OWN_CODE.contains(address));
    HostStack::new(addresses.into())
}

#[inline(never)]
fn native_stack() -> HostStack {
    // A spare stack serves one thread after another, so the slots that it leads to may be gone.
    if spare_stack::is_in_use() {
        return of_program(unwind().into_iter().map(|frame| frame.address));
    }
    let anchor = 0u8;
    let depth = std::hint::black_box(&raw const anchor) as usize;
    // SAFETY: the first slot is this function's caller's. Each one that matches shows that the same function is
    // active at the same place, so the next slot is in its caller's frame.
    let is_active =
        |known: &&Remembered| known.frames.iter().all(|it| unsafe { it.slot.read_volatile() } == it.address);
    // A signal handler or a forked child may find the lock taken.
    let mut remembered = REMEMBERED.try_lock();
    if let Some(known) = remembered.as_ref().and_then(|all| all.get(&depth)?.iter().rev().find(is_active)) {
        return known.stack.clone();
    }
    let mut frames = unwind();
    frames.retain(|frame| frame.slot as usize > depth);
    let stack = of_program(frames.iter().map(|frame| frame.address));
    if let Some(all) = &mut remembered {
        if all.len() >= REMEMBERED_DEPTHS {
            all.clear();
        }
        let known = all.entry(depth).or_default();
        known.drain(..known.len().saturating_sub(REMEMBERED_AT_ONE_DEPTH));
        known.push(Remembered { frames, stack: stack.clone() });
    }
    stack
}

fn unwind() -> Vec<Frame> {
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the vector that it was given below.
        let (address, top, frames) =
            unsafe { (_Unwind_GetIP(context) as u64, _Unwind_GetCFA(context), &mut *frames.cast::<Vec<Frame>>()) };
        if address != 0 {
            frames.push(Frame { address, slot: (top as *const u64).wrapping_sub(1) });
        }
        if frames.len() < MAX_FRAMES { CONTINUE } else { STOP }
    }
    let mut frames: Vec<Frame> = Vec::with_capacity(MAX_FRAMES);
    // SAFETY: the vector outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames
}
