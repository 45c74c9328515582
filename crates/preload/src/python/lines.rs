//! The Python lines behind a CUDA call.
//!
//! Reading them needs the interpreter's lock, which a framework gives up before it calls CUDA. Waiting for it is slow
//! beside a busy thread, and deadlocks under a lock that its holder wants. So PyTorch's lines are noted as it lets go.

use super::frames::{Innermost, Lines, innermost_frame, read_lines};
use super::interpreter::{INTERPRETER, Interpreter, ThreadState};
use crate::attach::{self, ElfFile};
use crate::process::{reporter, started_runtime};
use findings::Backend;
use host::Call;
use parking_lot::Mutex;
use rules::calls::CallClass;
use std::cell::{Cell, OnceCell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Range;

/// How the names of the threads begin on which PyTorch runs a backward pass.
const AUTOGRAD_THREAD: &str = "pt_autograd";

/// It has no destructor, since calls come during exit.
type Noted = ManuallyDrop<RefCell<Option<Lines>>>;

thread_local! {
    /// The lines of the CUDA call that this thread is in.
    static OF_CALL: Noted = const { ManuallyDrop::new(RefCell::new(None)) };
    /// The lines at which PyTorch gave up the lock, until it takes it again.
    static AT_RELEASE: Noted = const { ManuallyDrop::new(RefCell::new(None)) };
    static AWAITS_BACKWARD: Cell<bool> = const { Cell::new(false) };
    static THREAD: u32 = platform::thread_id();
    static IS_AUTOGRADS: OnceCell<bool> = const { OnceCell::new() };
}

/// The threads that wait for a backward pass, and their lines.
static BACKWARD_PASSES: Mutex<Vec<(u32, Lines)>> = Mutex::new(Vec::new());

/// Runs a CUDA call with the script's lines at hand. They are read first, because waiting for the interpreter's lock
/// while holding the runtime's could deadlock.
pub fn with_lines_noted<T>(call: &Call, run: impl FnOnce() -> T) -> T {
    // A closed library's call is refused when it asks for such a table.
    let is_query = || matches!(call.class(), CallClass::Query | CallClass::Probe) && call.name != "cuGetExportTable";
    let Some(interpreter) = INTERPRETER.as_ref().filter(|_| !is_query()) else { return run() };
    let lines = current_lines(interpreter, || true);
    let outer = OF_CALL.with(|noted| noted.replace(Some(lines)));
    let result = run();
    OF_CALL.with(|noted| noted.replace(outer));
    result
}

/// The script's lines, if it has any, and the addresses of the interpreter's own code, whose frames they stand for.
pub fn script_lines(is_in_handler: bool) -> Option<(Lines, &'static Range<u64>)> {
    let interpreter = INTERPRETER.as_ref()?;
    let may_wait = || !is_in_handler && interpreter.is_only_thread();
    let lines = copy_of(&OF_CALL).unwrap_or_else(|| current_lines(interpreter, may_wait));
    if lines.is_empty() { None } else { Some((lines, &interpreter.code)) }
}

/// Whether it is safe to wait for the interpreter's lock. It may not be once PyTorch has given the lock up.
pub(super) fn may_take_lock(interpreter: &Interpreter) -> bool {
    interpreter.holds_lock() || copy_of(&AT_RELEASE).is_none() || interpreter.is_only_thread()
}

fn copy_of(noted: &'static std::thread::LocalKey<Noted>) -> Option<Lines> {
    // A signal may have come while they were being replaced.
    noted.with(|noted| noted.try_borrow().ok()?.clone())
}

fn current_lines(interpreter: &Interpreter, may_wait: impl Fn() -> bool) -> Lines {
    let holds_lock = interpreter.holds_lock();
    if !holds_lock && let Some(lines) = copy_of(&AT_RELEASE).filter(|lines| !lines.is_empty()) {
        lines
    } else if holds_lock || may_wait() {
        read_lines(interpreter, &lines_of_backward())
    } else {
        lines_of_backward()
    }
}

fn is_autograds() -> bool {
    let ask = || std::fs::read_to_string("/proc/thread-self/comm").is_ok_and(|name| name.starts_with(AUTOGRAD_THREAD));
    IS_AUTOGRADS.with(|known| *known.get_or_init(ask))
}

/// On one of autograd's threads, the lines that called `backward`, unless there is more than one such place.
fn lines_of_backward() -> Lines {
    if !is_autograds() {
        return Lines::new();
    }
    match BACKWARD_PASSES.lock().as_slice() {
        [(_, first), others @ ..] if others.iter().all(|(_, lines)| lines == first) => first.clone(),
        _ => Lines::new(),
    }
}

/// Puts the functions below in place of the interpreter's, for PyTorch's bindings alone.
pub fn follow_lock(file: &ElfFile) -> std::io::Result<()> {
    if file.name() != "libtorch_python.so" || INTERPRETER.is_none() {
        return Ok(());
    }
    attach::replace_imports(
        file,
        &[
            ("PyEval_SaveThread", save_thread as *const () as u64),
            ("PyEval_RestoreThread", restore_thread as *const () as u64),
            ("PyEval_AcquireThread", acquire_thread as *const () as u64),
        ],
    )
}

fn interpreter() -> &'static Interpreter {
    INTERPRETER.as_ref().expect("its lock is followed")
}

extern "C-unwind" fn save_thread() -> ThreadState {
    crate::gpu::operations::call_begins();
    note_release(interpreter());
    // SAFETY: this is the call that PyTorch has made.
    unsafe { (interpreter().save_thread)() }
}

fn note_release(interpreter: &Interpreter) {
    // One of autograd's threads lets go of the lock once before it has its name.
    if IS_AUTOGRADS.with(|known| known.get().is_none()) && read_lines(interpreter, &[]).is_empty() {
        return;
    }
    let is_autograds = is_autograds();
    let innermost = innermost_frame(interpreter);
    let awaits_backward = !is_autograds && innermost == Innermost::Backward;
    AWAITS_BACKWARD.set(awaits_backward);
    // On the virtual GPU, PyTorch's operations come back through Python, with the lock held. Only its own accesses to
    // pinned memory do not.
    let may_fault = || innermost != Innermost::Adapter && started_runtime().is_some_and(|it| it.guards_host_memory());
    if !awaits_backward && reporter().settings.backend == Backend::Cpu && !may_fault() {
        return;
    }
    let lines = read_lines(interpreter, &lines_of_backward());
    if awaits_backward {
        let (thread, mut passes) = (THREAD.with(|it| *it), BACKWARD_PASSES.lock());
        passes.retain(|(other, _)| *other != thread);
        passes.push((thread, lines.clone()));
    }
    // Once the last frame of one of autograd's threads has returned, its next work may be for another pass.
    let is_lasting = !is_autograds || lines != lines_of_backward();
    AT_RELEASE.with(|noted| noted.replace(Some(lines).filter(|_| is_lasting)));
}

extern "C-unwind" fn restore_thread(state: ThreadState) {
    if AWAITS_BACKWARD.take() {
        BACKWARD_PASSES.lock().retain(|(other, _)| *other != THREAD.with(|it| *it));
    }
    AT_RELEASE.with(|noted| noted.take());
    // SAFETY: this is the call that PyTorch has made.
    unsafe { (interpreter().restore_thread)(state) }
}

/// PyTorch calls back into Python, and releases the lock again afterwards.
extern "C-unwind" fn acquire_thread(state: ThreadState) {
    AWAITS_BACKWARD.set(false);
    AT_RELEASE.with(|noted| noted.take());
    // SAFETY: this is the call that PyTorch has made.
    unsafe { (interpreter().acquire_thread)(state) }
}
