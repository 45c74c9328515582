//! Hands the program the signal dispositions that warpgrind itself was started with.
//!
//! Rust's runtime ignores SIGPIPE and resets it in children, glibc's `posix_spawn` leaves two signals ignored, and
//! warpgrind has handlers of its own once a first run is over. The mask is never changed, so it is inherited.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::{env, io, ptr};

const SIGNALS: usize = 64;

/// The kernel's `struct sigaction`. The C library's function would refuse the signals that it keeps for itself.
type Action = [u64; 4];

static AT_START: OnceLock<[Action; SIGNALS]> = OnceLock::new();

// SAFETY: the loader calls this before Rust's runtime starts, and it needs nothing of that runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static RECORD_AT_START: extern "C" fn() = record;

/// Gives the action as it was. It fails only for SIGKILL and SIGSTOP, which never change.
fn exchange(signal: usize, new: Option<&Action>) -> Action {
    let (mut old, new) = (Action::default(), new.map_or(ptr::null(), ptr::from_ref));
    // SAFETY: both pointers are valid for the kernel's structure, and a new action is the default or an earlier one.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, SIGNALS / 8) };
    old
}

extern "C" fn record() {
    AT_START.get_or_init(|| std::array::from_fn(|index| exchange(index + 1, None)));
    // While it is ignored, the kernel discards the exit status of children.
    exchange(libc::SIGCHLD as usize, Some(&Action::default()));
}

/// Strings as `execve` takes them.
struct Strings {
    _owned: Vec<CString>,
    addresses: Vec<usize>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = impl AsRef<OsStr>>) -> io::Result<Strings> {
        let owned = strings.map(|text| CString::new(text.as_ref().as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let addresses = owned.iter().map(|text| text.as_ptr().expose_provenance()).chain([0]).collect();
        Ok(Strings { _owned: owned, addresses })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.addresses.as_ptr().cast()
    }
}

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let program = command.get_program();
    let path = super::preflight::locate(program).ok_or(io::ErrorKind::NotFound)?;
    let path = CString::new(path.as_os_str().as_bytes())?;
    let arguments = Strings::new([program].into_iter().chain(command.get_args()))?;
    let mut variables: BTreeMap<_, _> = env::vars_os().map(|(name, value)| (name, Some(value))).collect();
    variables.extend(command.get_envs().map(|(name, value)| (name.to_owned(), value.map(OsStr::to_owned))));
    let variables = variables.into_iter().filter_map(|(name, value)| Some([name, value?].join("=".as_ref())));
    let variables = Strings::new(variables)?;
    let start = move || {
        for (index, action) in AT_START.get().into_iter().flatten().enumerate() {
            exchange(index + 1, Some(action));
        }
        // The standard library would go on to `execvp`, which runs a damaged or foreign binary as a shell script.
        // SAFETY: the strings and both lists end in a null, and live as long as this closure.
        unsafe { libc::execve(path.as_ptr(), arguments.as_ptr(), variables.as_ptr()) };
        Err(io::Error::last_os_error())
    };
    // SAFETY: between the fork and the exec, the closure makes only system calls.
    unsafe { command.pre_exec(start) }.spawn()
}
