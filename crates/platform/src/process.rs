//! Living in somebody else's process.

use std::mem::MaybeUninit;

/// Starts a thread that gets none of the program's asynchronous signals. Its name must start with `warpgrind`.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: both sets are written before they are read.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // The program's callbacks run on our threads, and may fault.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let started = std::thread::Builder::new().name(name.into()).stack_size(8 << 20).spawn(body);
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    started.expect("the system refuses another thread");
}

/// Writes out what the program has printed through the C library.
pub fn flush() {
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Exits without running the program's handlers, which would call CUDA again, but keeps what it has printed.
pub fn flush_and_exit(code: i32) -> ! {
    flush();
    // SAFETY: the call takes only a number.
    unsafe { libc::_exit(code) }
}

/// Whether a fault would kill the calling thread instead of reaching a handler.
pub fn blocks_faults() -> bool {
    let mut blocked = MaybeUninit::uninit();
    // SAFETY: the set is written before it is read, and the mask is not changed.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), blocked.as_mut_ptr());
        libc::sigismember(blocked.as_ptr(), libc::SIGSEGV) == 1
    }
}

/// The system's number for the calling thread.
pub fn thread_id() -> u32 {
    fn ask() -> u32 {
        // SAFETY: the call takes no argument.
        unsafe { libc::syscall(libc::SYS_gettid) as u32 }
    }
    thread_local!(static ID: u32 = ask());
    ID.with(|&id| id)
}
