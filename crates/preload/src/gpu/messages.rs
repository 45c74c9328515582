//! What the driver says in words: its log, and the assertions that it prints.

use super::BACKEND;
use super::driver::RealDriver;
use crate::attach::{self, ElfFile};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The first are kept, since the later ones only tell how the error was passed up.
const MAX_MESSAGES: usize = 4;

thread_local! {
    /// What has been logged in this thread's latest call. It has no destructor, since calls come during exit.
    static LOG: ManuallyDrop<RefCell<Vec<String>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// The driver has started.
pub fn listen() {
    static LISTENING: Once = Once::new();
    // An older driver has no log.
    LISTENING.call_once(|| _ = RealDriver.listen_to_log(logged));
}

extern "C" fn logged(_data: u64, _level: u32, message: *const u8, length: usize) {
    if message.is_null() {
        return;
    }
    // SAFETY: the driver passes a message of this length.
    let message = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(message, length) });
    let message = message.trim_matches(|letter: char| letter.is_whitespace() || letter == '\0').to_owned();
    LOG.with(|log| {
        let mut log = log.borrow_mut();
        // The finding has the code already.
        if log.len() < MAX_MESSAGES && !message.starts_with("Returning ") && !log.contains(&message) {
            log.push(message);
        }
    });
}

pub fn call_begins() {
    take_log();
}

pub fn take_log() -> Vec<String> {
    LOG.with(|log| log.take())
}

/// `cookie_io_functions_t`
#[repr(C)]
struct StreamFunctions {
    read: usize,
    write: extern "C" fn(*mut c_void, *const u8, usize) -> usize,
    seek: usize,
    close: usize,
}

unsafe extern "C" {
    static stderr: *mut libc::FILE;
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, functions: StreamFunctions) -> *mut libc::FILE;
}

static DRIVERS_STREAM: AtomicPtr<libc::FILE> = AtomicPtr::new(std::ptr::null_mut());

/// Gives the driver a `stderr` of its own, which passes everything on to the program's.
pub fn read_standard_error(driver: &ElfFile) -> std::io::Result<()> {
    let functions = StreamFunctions { read: 0, write: pass_on, seek: 0, close: 0 };
    // SAFETY: the mode is a C string, and the one function has the type that the C library expects.
    let stream = unsafe { fopencookie(std::ptr::null_mut(), c"w".as_ptr(), functions) };
    if stream.is_null() {
        return Err(std::io::Error::last_os_error());
    }
    // SAFETY: the stream is open, and has not been used.
    unsafe { libc::setvbuf(stream, std::ptr::null_mut(), libc::_IONBF, 0) };
    DRIVERS_STREAM.store(stream, Relaxed);
    attach::replace_imports(
        driver,
        &[("stderr", DRIVERS_STREAM.as_ptr() as u64), ("fileno", descriptor_of as *const () as u64)],
    )
}

extern "C" fn descriptor_of(stream: *mut libc::FILE) -> c_int {
    // SAFETY: the stream is the C library's own, or one that the driver has opened.
    unsafe { libc::fileno(if stream == DRIVERS_STREAM.load(Relaxed) { stderr } else { stream }) }
}

extern "C" fn pass_on(_cookie: *mut c_void, text: *const u8, length: usize) -> usize {
    // SAFETY: the C library passes this many bytes.
    driver_printed(unsafe { std::slice::from_raw_parts(text, length) });
    // SAFETY: as above, and the stream is the C library's own.
    unsafe { libc::fwrite(text.cast(), 1, length, stderr) }
}

pub fn driver_printed(text: &[u8]) {
    if let Some(backend) = BACKEND.get().filter(|_| !super::is_forked()) {
        backend.log.driver_printed(text);
    }
}
