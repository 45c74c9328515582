//! The program's call stack, as return addresses.
//!
//! Unwinding takes microseconds, and a program makes its calls from few places. So a stack is remembered with the
//! words that held its return addresses, and is known again by finding the same addresses there.

use crate::{attach, python, spare_stack};
use findings::HostStack;
use host::lifelines::StackFrame;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

const MAX_FRAMES: usize = 64;
const REMEMBERED_DEPTHS: usize = 1024;
const REMEMBERED_AT_ONE_DEPTH: usize = 64;
const NOWHERE: Range<u64> = 0..0;
const CONTINUE: c_int = 0;
const STOP: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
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

/// By the stack pointer in [`native_stack`], and whether the stack ends at an interpreter.
type ByDepth = FxHashMap<(usize, bool), Vec<Remembered>>;

static REMEMBERED: LazyLock<Mutex<ByDepth>> = LazyLock::new(Mutex::default);

/// Without warpgrind's own frames. A script's lines take the place of its interpreter's frames.
pub fn capture() -> HostStack {
    match python::script_lines(false) {
        // The frames that name an operation lie beyond its observer, which is written in Python.
        Some((lines, interpreter)) if backend_gpu::is_in_operation() => {
            let native = native_stack(&NOWHERE);
            let native = native.0.iter().filter(|address| !interpreter.contains(address));
            python::with_noted_arrays(HostStack::new(native.chain(&lines).copied().collect()))
        }
        Some((lines, interpreter)) => python::with_noted_arrays(followed_by(&native_stack(interpreter), &lines)),
        None => native_stack(&NOWHERE),
    }
}

/// For a call that a framework makes for its script, whose native frames would tell nothing.
pub fn of_script() -> HostStack {
    python::script_lines(false).map_or_else(capture, |(lines, _)| HostStack::new(lines[..].into()))
}

/// Where the program has called us from.
pub fn caller() -> Option<u64> {
    native_stack(&NOWHERE).0.first().copied()
}

/// The call on this thread's stack that has a local variable at the address.
pub fn frame_holding(address: u64) -> Option<StackFrame> {
    const WITNESSES: usize = 8;
    let own = spare_stack::own_stack();
    if !own.contains(&(address as usize)) {
        return None;
    }
    let mut frames = unwind(&NOWHERE);
    frames.retain(|frame| own.contains(&(frame.slot as usize)));
    let holder = frames.iter().rposition(|frame| (frame.slot as u64) < address)?;
    // SAFETY: the slots are in this thread's stack. Not every processor keeps a return address in that place.
    let callers = frames[holder + 1..].iter().filter(|frame| unsafe { frame.slot.read_volatile() } == frame.address);
    let witnesses: Vec<_> = callers.take(WITNESSES).map(|frame| (frame.slot as u64, frame.address)).collect();
    let stack = of_program(frames[holder..].iter().map(|frame| frame.address));
    // A variable of warpgrind's own, or of NVIDIA's runtime, is nothing that the program could keep.
    let is_programs = stack.0.first() == Some(&frames[holder].address);
    if is_programs && !witnesses.is_empty() { Some(StackFrame { stack, witnesses }) } else { None }
}

/// Asks another thread for its stack. Our threads block all signals but those of faults, so it takes over one of them.
pub fn last_of(thread: u32) -> HostStack {
    static ANSWER: std::sync::OnceLock<HostStack> = std::sync::OnceLock::new();
    extern "C" fn answer(_: c_int) {
        ANSWER.get_or_init(capture);
    }
    // SAFETY: the handler stays loaded, and the thread sleeps in no function that the handler calls.
    unsafe {
        libc::signal(libc::SIGFPE, answer as *const () as usize);
        libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, libc::SIGFPE);
    }
    let look = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        ANSWER.get().cloned()
    };
    (0..300).find_map(look).unwrap_or_default()
}

/// From inside the handler of a signal that came at `interrupted`. The stack starts with `first`.
pub fn capture_in_handler(interrupted: u64, first: u64) -> HostStack {
    let (lines, interpreter) = python::script_lines(true).unwrap_or((Default::default(), &NOWHERE));
    let frames = unwind(&NOWHERE).into_iter().map(|frame| frame.address);
    let callers = frames.skip_while(|&address| address != interrupted).skip(1);
    let native = [first].into_iter().chain(callers).take_while(|address| !interpreter.contains(address));
    followed_by(&of_program(native), &lines)
}

fn followed_by(native: &HostStack, lines: &[u64]) -> HostStack {
    HostStack::new(native.0.iter().chain(lines).copied().collect())
}

pub fn is_own_code(address: u64) -> bool {
    OWN_CODE.contains(&address)
}

fn of_program(addresses: impl Iterator<Item = u64>) -> HostStack {
    let mut addresses: Vec<_> = addresses.collect();
    // On a real GPU, what comes before our watcher of the program's call is the inside of NVIDIA's runtime. Further
    // frames of ours may follow, as at the root of a thread.
    if crate::gpu::is_under_the_runtime() {
        // SAFETY: the address is only looked up in the tables of the unwinder.
        let function_at = |address: u64| unsafe { _Unwind_FindEnclosingFunction(address as usize) };
        let is_watcher = |&address: &u64| is_own_code(address) && function_at(address) == crate::gpu::watcher_address();
        addresses.drain(..addresses.iter().rposition(is_watcher).unwrap_or(0));
    }
    addresses.retain(|address| !OWN_CODE.contains(address));
    HostStack::new(addresses.into())
}

/// It ends before the first address in `end`.
#[inline(never)]
fn native_stack(end: &Range<u64>) -> HostStack {
    let before_end =
        |frames: &[Frame]| of_program(frames.iter().map(|frame| frame.address).filter(|it| !end.contains(it)));
    // A spare stack serves one thread after another, so the slots that it leads to may be gone.
    if spare_stack::is_in_use() {
        return before_end(&unwind(end));
    }
    let anchor = 0u8;
    let depth = std::hint::black_box(&raw const anchor) as usize;
    let key = (depth, end.is_empty());
    // SAFETY: the first slot is this function's caller's. Each one that matches shows that the same function is
    // active at the same place, so the next slot is in its caller's frame.
    let is_active =
        |known: &&Remembered| known.frames.iter().all(|it| unsafe { it.slot.read_volatile() } == it.address);
    // A signal handler or a forked child may find the lock taken.
    let mut remembered = REMEMBERED.try_lock();
    if let Some(known) = remembered.as_ref().and_then(|all| all.get(&key)?.iter().rev().find(is_active)) {
        return known.stack.clone();
    }
    let mut frames = unwind(end);
    frames.retain(|frame| frame.slot as usize > depth);
    let stack = before_end(&frames);
    if let Some(all) = &mut remembered {
        if all.len() >= REMEMBERED_DEPTHS {
            all.clear();
        }
        let known = all.entry(key).or_default();
        known.drain(..known.len().saturating_sub(REMEMBERED_AT_ONE_DEPTH));
        known.push(Remembered { frames, stack: stack.clone() });
    }
    stack
}

/// Up to and including the first address in `end`.
fn unwind(end: &Range<u64>) -> Vec<Frame> {
    type State<'a> = (Vec<Frame>, &'a Range<u64>);
    extern "C" fn visit(context: *mut c_void, state: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the state that it was given below.
        let (address, top, (frames, end)) =
            unsafe { (_Unwind_GetIP(context) as u64, _Unwind_GetCFA(context), &mut *state.cast::<State>()) };
        if address != 0 {
            frames.push(Frame { address, slot: (top as *const u64).wrapping_sub(1) });
        }
        if frames.len() < MAX_FRAMES && !end.contains(&address) { CONTINUE } else { STOP }
    }
    let mut state: State = (Vec::with_capacity(MAX_FRAMES), end);
    // SAFETY: the state outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut state).cast()) };
    state.0
}
