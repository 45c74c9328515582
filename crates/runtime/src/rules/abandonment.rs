//! Whether the host can still release a kernel that polls, by a store or by submitting work.
//!
//! It cannot if each of its threads waits for the device or sleeps until another wakes it. A thread that runs, has a
//! timeout, or waits for input could do anything later.

use crate::Platform;
use std::fs;

/// A look at a host that cannot act. If a later one is equal, no thread has run in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sleep {
    /// Each thread, and how often it has gone to sleep.
    threads: Vec<(u32, Option<String>)>,
}

/// `waiting` are the threads that wait for the device. `registered` is `None` unless the kernel may poll the host's
/// memory, and then lists the memory given to `cudaHostRegister`.
pub fn sleep_of_host(platform: &dyn Platform, waiting: &[u32], registered: Option<&[u64]>) -> Option<Sleep> {
    // A signal handler can store to a flag, and so can another process that shares it.
    let can_be_stored_to = |registered: &[u64]| platform.catches_signals() || is_any_shared(registered);
    if waiting.is_empty() || registered.is_some_and(can_be_stored_to) {
        return None;
    }
    let all = fs::read_dir("/proc/self/task").ok()?.flatten();
    let all: Vec<u32> = all.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect();
    let mut threads = Vec::new();
    for &thread in &all {
        let read = |file: &str| fs::read(format!("/proc/self/task/{thread}/{file}")).ok();
        let read = |file: &str| read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if waiting.contains(&thread) {
            threads.push((thread, None));
        } else if thread == std::process::id() || !is_servant(read("comm")?.trim_end()) {
            let sleeps = read("status")?.lines().find(|line| line.starts_with("voluntary_ctxt_switches"))?.to_owned();
            if !waits_for_a_thread(&read("syscall")?, &all) {
                return None;
            }
            threads.push((thread, Some(sleeps)));
        }
    }
    Some(Sleep { threads })
}

/// Whether a thread of this name is warpgrind's or the driver's.
fn is_servant(name: &str) -> bool {
    let is_numbered = |rest: &str| rest.len() == 11 && rest.bytes().all(|letter| letter.is_ascii_hexdigit());
    name.starts_with("warpgrind-") || name == "cuda-EvtHandlr" || name.strip_prefix("cuda").is_some_and(is_numbered)
}

/// `call` is the system call's number and arguments, as proc(5) gives them.
fn waits_for_a_thread(call: &str, threads: &[u32]) -> bool {
    let mut words = call.split_whitespace();
    let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex);
    let arguments: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let [_, operation, expected, timeout, ..] = arguments[..] else { return false };
    let is_wait = matches!(operation as i32 & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    // `pthread_join` waits on the thread's number, with a futex that other processes could share.
    let is_within_process = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0 || threads.contains(&(expected as u32));
    is_futex && is_wait && timeout == 0 && is_within_process
}

fn is_any_shared(addresses: &[u64]) -> bool {
    let holds_one = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let [start, end] = <[&str; 2]>::from(range.split_once('-')?).map(|it| u64::from_str_radix(it, 16).ok());
        Some(rest.as_bytes().get(3) == Some(&b's') && addresses.iter().any(|&it| start <= Some(it) && Some(it) < end))
    };
    let maps = || fs::read("/proc/self/maps").map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    !addresses.is_empty() && maps().ok().is_none_or(|maps| maps.lines().any(|line| holds_one(line) == Some(true)))
}
