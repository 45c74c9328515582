//! Small pieces of machine code that are made at run time.

use crate::arch;
use parking_lot::Mutex;

/// Code that jumps to `target` with the bits of `tag` as its first floating-point argument.
pub fn tagged_jump(tag: u64, target: usize) -> Option<usize> {
    executable(&[arch::set_first_float_argument(tag), arch::jump(target)].concat())
}

/// Copies machine code to where it can run.
pub fn executable(code: &[u8]) -> Option<usize> {
    const CHUNK: usize = 1 << 16;
    static FREE: Mutex<std::ops::Range<usize>> = Mutex::new(0..0);
    let mut free = FREE.lock();
    if free.len() < code.len() {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), CHUNK, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        *free = start as usize..start as usize + CHUNK;
    }
    let start = free.start;
    // SAFETY: the range is mapped, long enough, and handed out only once.
    unsafe { std::ptr::copy_nonoverlapping(code.as_ptr(), start as *mut u8, code.len()) };
    arch::code_changed(start..start + code.len());
    free.start += code.len().next_multiple_of(16);
    Some(start)
}
