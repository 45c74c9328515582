//! Writes to pages that the loader has made read-only.

use super::objects::Function;
use crate::arch::{self, JUMP_BYTES};
use std::io;
use std::ops::Range;

const PAGE: u64 = 4096;

/// Makes each function jump to its replacement. None of them may be running.
pub fn redirect(jumps: Vec<(&Function, usize)>) -> io::Result<()> {
    if let Some((function, _)) = jumps.iter().find(|(function, _)| function.room < JUMP_BYTES) {
        return Err(io::Error::other(format!("{} is too short for a jump", function.name)));
    }
    let starts = || jumps.iter().map(|(function, _)| function.address);
    let Some((first, last)) = starts().min().zip(starts().max()) else { return Ok(()) };
    let code = libc::PROT_READ | libc::PROT_EXEC;
    protect(first..last + JUMP_BYTES, code | libc::PROT_WRITE)?;
    for (function, target) in &jumps {
        let jump = arch::entry_jump(*target);
        // SAFETY: the function has room, and its page is writable.
        unsafe { (function.address as *mut u8).copy_from_nonoverlapping(jump.as_ptr(), jump.len()) };
    }
    arch::code_changed(first as usize..(last + JUMP_BYTES) as usize);
    protect(first..last + JUMP_BYTES, code)
}

/// Overwrites a word of the loader's tables, whatever its page allows.
pub fn overwrite(address: u64, value: u64) -> io::Result<()> {
    let protection = protection_at(address)?;
    protect(address..address + 8, protection | libc::PROT_WRITE)?;
    // SAFETY: the caller took the address from the object's own tables, and the page is writable now.
    unsafe { (address as *mut u64).write(value) };
    protect(address..address + 8, protection)
}

fn protection_at(address: u64) -> io::Result<i32> {
    let of_line = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        if !range.contains(&address) {
            return None;
        }
        let rights = rest.bytes().zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]);
        Some(rights.filter(|&(letter, _)| letter != b'-').map(|(_, right)| right).sum())
    };
    platform::memory_map()?.lines().find_map(of_line).ok_or(io::ErrorKind::NotFound.into())
}

fn protect(range: Range<u64>, protection: i32) -> io::Result<()> {
    let start = range.start - range.start % PAGE;
    // SAFETY: the pages keep all the rights that they had.
    match unsafe { libc::mprotect(start as *mut _, (range.end - start) as usize, protection) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
