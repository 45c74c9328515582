//! Handlers that stand in front of the program's own, including those that it installs later.

use crate::{arch, attach, process, stack};
use findings::Counter;
use host::order::{HostWatcher, Trap};
use libc::{SIG_DFL, SIG_IGN, SIGINT, SIGSEGV, SIGTERM, SIGTRAP, sighandler_t, siginfo_t, ucontext_t};
use platform::Watchpoints;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, OnceLock};

const CHAINED: [c_int; 4] = [SIGSEGV, SIGTRAP, SIGINT, SIGTERM];

unsafe extern "C" {
    /// The C library's other name for the function that this one replaces.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// A back end's interest in signals. Its methods run inside the handler.
pub trait Listener: Sync {
    /// `None` while the back end has not started.
    fn watcher(&self) -> Option<&'static dyn HostWatcher>;
    /// Whether a request to end is held back, to be sent again later.
    fn hold(&self, signal: c_int) -> bool;
}

/// The start of the `siginfo_t` of a watchpoint's trap.
#[repr(C)]
struct PerfInfo {
    _header: [c_int; 4],
    address: u64,
    data: u64,
    _event_type: u32,
    /// Set if the trap comes late, because the signal was blocked.
    flags: u32,
}

/// What the program asked for. The kernel keeps its mask, which our handler is installed with.
struct Action {
    handler: AtomicUsize,
    flags: AtomicI32,
}

static LISTENER: OnceLock<&'static dyn Listener> = OnceLock::new();
static ACTIONS: [Action; CHAINED.len()] =
    [const { Action { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; _];

static C_LIBRARY: LazyLock<Range<u64>> =
    LazyLock::new(|| attach::object_at(__sigaction as *const () as u64).map_or(0..0, |object| object.addresses));

/// The back end that watches the host's accesses, once there is one.
pub fn watcher() -> Option<&'static dyn HostWatcher> {
    LISTENER.get()?.watcher()
}

fn action_of(signal: c_int) -> Option<&'static Action> {
    LISTENER.get().and(CHAINED.iter().position(|&chained| chained == signal)).map(|index| &ACTIONS[index])
}

fn plain_action(handler: sighandler_t, flags: c_int) -> libc::sigaction {
    // SAFETY: all zeros is an action with an empty mask.
    libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { std::mem::zeroed() } }
}

pub fn has_handler_for_requests() -> bool {
    [SIGINT, SIGTERM, libc::SIGHUP, libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2].into_iter().any(|signal| {
        let mut current = plain_action(SIG_DFL, 0);
        // SAFETY: the pointers are null or to a local action.
        unsafe { sigaction(signal, std::ptr::null(), &mut current) };
        !matches!(current.sa_sigaction, SIG_DFL | SIG_IGN)
    })
}

pub fn install(listener: &'static dyn Listener) {
    if LISTENER.set(listener).is_ok() {
        for signal in CHAINED {
            let mut current = plain_action(SIG_DFL, 0);
            // SAFETY: the pointers are null or to a local action.
            unsafe {
                __sigaction(signal, std::ptr::null(), &mut current);
                sigaction(signal, &current, std::ptr::null_mut());
            }
        }
    }
}

/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    let Some(action) = action_of(signal) else {
        // SAFETY: the caller's arguments are passed on.
        return unsafe { __sigaction(signal, new, old) };
    };
    let (handler, flags) = (action.handler.load(SeqCst), action.flags.load(SeqCst));
    // SAFETY: the caller passes null or an action.
    let ours = unsafe { new.as_ref() }.map(|&asked| {
        action.handler.store(asked.sa_sigaction, SeqCst);
        action.flags.store(asked.sa_flags, SeqCst);
        // An ignored signal must stay so across `exec`. A fault cannot be ignored.
        if asked.sa_sigaction == SIG_IGN && signal != SIGSEGV {
            return asked;
        }
        let sa_flags = asked.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
        libc::sigaction { sa_sigaction: handle as *const () as usize, sa_flags, ..asked }
    });
    // SAFETY: the first pointer is null or to a local action, the second is the caller's.
    unsafe {
        let result = __sigaction(signal, ours.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), old);
        if let Some(old) = old.as_mut() {
            (old.sa_sigaction, old.sa_flags) = (handler, flags);
        }
        result
    }
}

/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the caller vouches for the handler.
    unsafe { exchange(signal, plain_action(handler, libc::SA_RESTART)) }
}

/// What `signal` means in strict ISO C.
///
/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the caller vouches for the handler.
    unsafe { exchange(signal, plain_action(handler, libc::SA_RESETHAND | libc::SA_NODEFER)) }
}

/// # Safety
/// The action's handler must be fit for the signal.
unsafe fn exchange(signal: c_int, new: libc::sigaction) -> sighandler_t {
    let mut old = plain_action(SIG_DFL, 0);
    // SAFETY: both actions are local.
    let result = unsafe { sigaction(signal, &new, &mut old) };
    if result == 0 { old.sa_sigaction } else { libc::SIG_ERR }
}

extern "C-unwind" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (Some(listener), Some(action)) = (LISTENER.get(), action_of(signal)) else { return };
    // SAFETY: the kernel passes both structures to a handler with `SA_SIGINFO`, and `errno` is this thread's.
    let is_dealt_with = unsafe {
        let errno = *libc::__errno_location();
        let is_dealt_with = deal_with(*listener, signal, &*info, &*context.cast());
        *libc::__errno_location() = errno;
        is_dealt_with
    };
    if is_dealt_with {
        return;
    }
    let (handler, flags) = (action.handler.load(SeqCst), action.flags.load(SeqCst));
    // SAFETY: as above.
    if handler == SIG_IGN && unsafe { (*info).si_code } <= 0 {
        return;
    }
    if flags & libc::SA_RESETHAND != 0 {
        action.handler.store(SIG_DFL, SeqCst);
    }
    // SAFETY: the program installed this handler. One that takes only the signal ignores the other registers.
    unsafe {
        if matches!(handler, SIG_DFL | SIG_IGN) {
            __sigaction(signal, &plain_action(SIG_DFL, 0), std::ptr::null_mut());
            libc::raise(signal);
        } else {
            std::mem::transmute::<usize, extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void)>(handler)(
                signal, info, context,
            );
        }
    }
}

fn deal_with(listener: &dyn Listener, signal: c_int, info: &siginfo_t, context: &ucontext_t) -> bool {
    let instruction = arch::instruction_pointer(&context.uc_mcontext);
    match signal {
        SIGSEGV if info.si_code > 0 => {
            // SAFETY: a fault that the kernel raised has an address.
            let (address, writes) = (unsafe { info.si_addr() } as u64, arch::is_write_fault(&context.uc_mcontext));
            // Like a return address, the first of a stack must point past its instruction's first byte.
            let stack = || stack::capture_in_handler(instruction, instruction + 1);
            let is_resolved = listener.watcher().is_some_and(|watcher| watcher.fault(address, writes, &stack));
            if !is_resolved {
                process::reporter().count(Counter::FaultsPassedOn);
            }
            is_resolved
        }
        SIGTRAP if info.si_code == libc::TRAP_PERF => {
            // SAFETY: a `siginfo_t` is larger, and has this layout for this code.
            let PerfInfo { address, data, flags, .. } = *unsafe { &*std::ptr::from_ref(info).cast::<PerfInfo>() };
            if data != Watchpoints::MARK {
                return false;
            }
            if let Some(watcher) = listener.watcher().filter(|_| flags == 0 && !stack::is_own_code(instruction)) {
                let trap = Trap { address, may_overread: C_LIBRARY.contains(&instruction) };
                watcher.trap(&trap, &|| stack::capture_in_handler(instruction, instruction));
            }
            true
        }
        SIGINT | SIGTERM => listener.hold(signal),
        _ => false,
    }
}
