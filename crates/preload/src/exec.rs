//! Follows the program through `exec` and `_exit`, so that each child is checked or else known not to be.
//!
//! The C library's `execve` itself is replaced, because `execl`, `posix_spawn`, `system` and `popen` call it directly.
//! The replacements run in signal handlers and after `vfork`. They take no lock, use no heap and little stack, and
//! change no variable of the process.

use crate::attach::{self, ElfFile};
use crate::environment::{Additions, Strings};
use crate::process;
use channel::Stage;
use findings::{Counter, Settings};
use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

static RUN: OnceLock<Run> = OnceLock::new();

/// What a new program needs in order to be checked.
struct Run {
    additions: Additions,
    library: CString,
    channel_paths: [CString; 2],
}

/// Does nothing unless `file` is the C library.
pub fn attach(file: &ElfFile, settings: &Settings) {
    if !file.name().starts_with("libc.so") && !file.name().starts_with("libc-2.") {
        return;
    }
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    RUN.get_or_init(|| Run {
        additions: Additions::new(settings),
        library: c_path(&settings.library),
        channel_paths: settings.channel_paths().map(|path| c_path(&path)),
    });
    let replacements = [
        ("execve", execve as *const () as usize),
        ("execveat", execveat as *const () as usize),
        ("fexecve", fexecve as *const () as usize),
        ("_exit", exit as *const () as usize),
    ];
    let functions = file.functions(&replacements.map(|(name, _)| name));
    let jumps = replacements
        .iter()
        .filter_map(|&(name, address)| Some((functions.iter().find(|function| function.name == name)?, address)));
    // A process that may not change its code can still run, as long as it does not use CUDA.
    if attach::redirect(jumps.collect()).is_err() {
        process::reporter().count(Counter::ProcessesUntracked);
    }
}

unsafe extern "C" fn execve(path: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's arguments are passed on.
    unsafe { start(path, variables, |variables| libc::syscall(libc::SYS_execve, path, arguments, variables)) }
}

unsafe extern "C" fn execveat(
    folder: c_int,
    path: *const c_char,
    arguments: Strings,
    variables: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments are passed on, and a list of arguments has at least its final null.
    unsafe {
        let name = if flags & libc::AT_EMPTY_PATH != 0 && !arguments.is_null() { *arguments } else { path };
        start(name, variables, |variables| libc::syscall(libc::SYS_execveat, folder, path, arguments, variables, flags))
    }
}

unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: `errno` is this thread's, and the caller's arguments are passed on.
    unsafe {
        if file < 0 || arguments.is_null() || variables.is_null() {
            *libc::__errno_location() = libc::EINVAL;
            return -1;
        }
        execveat(file, c"".as_ptr(), arguments, variables, libc::AT_EMPTY_PATH)
    }
}

extern "C" fn exit(status: c_int) -> ! {
    process::reporter().leave();
    loop {
        // SAFETY: the call takes only a number.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

/// Makes the system call `exec` with an environment in which the new program is checked. It returns only on failure.
///
/// # Safety
/// `name` and `variables` must be null or valid.
unsafe fn start(name: *const c_char, variables: Strings, exec: impl Fn(Strings) -> libc::c_long) -> c_int {
    let reporter = process::reporter();
    // SAFETY: the caller vouches for the list.
    let Some(run) = RUN.get().filter(|run| !unsafe { run.additions.is_for_another_run(variables) }) else {
        return exec(variables) as c_int;
    };
    // `access` judges by the real user and, unless that is root, without capabilities: as the new program will be.
    // SAFETY: the paths are strings.
    let can_open = |path: &CString| unsafe { libc::access(path.as_ptr(), libc::R_OK) } == 0;
    let can_load = can_open(&run.library);
    let stage = if can_load && run.channel_paths.iter().any(can_open) { Stage::Starting } else { Stage::OutOfReach };

    let used_cuda = reporter.leave();
    // SAFETY: the caller vouches for the name.
    announce(stage, if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } });
    // SAFETY: the caller vouches for the list.
    let result = if can_load { unsafe { run.additions.add_to(variables, exec) } } else { exec(variables) };
    // Nothing from here on sets `errno`.
    if let Some(channel) = reporter.channel() {
        channel.processes().leave(stage);
    }
    if used_cuda {
        reporter.enter();
    }
    result as c_int
}

/// Not inlined, so that its buffer and the environment's are never on the stack together.
#[inline(never)]
fn announce(stage: Stage, name: &CStr) {
    let Some(channel) = process::reporter().channel() else { return };
    let (name, mut folder) = (name.to_bytes(), [0u8; 512]);
    // SAFETY: the buffer has this length. The result counts the final null, or is negative.
    let length = unsafe { libc::syscall(libc::SYS_getcwd, folder.as_mut_ptr(), folder.len()) };
    if name.starts_with(b"/") || length < 1 {
        channel.enter(stage, &[name]);
    } else {
        channel.enter(stage, &[&folder[..length as usize - 1], b"/", name.strip_prefix(b"./").unwrap_or(name)]);
    }
}
