//! The processor's debug registers, through `perf_event_open`. An access to a watched byte is carried out, and then
//! raises `SIGTRAP`. System calls are not affected.
//!
//! They watch the thread that first needs them, and the threads that it starts later.

use perf_event_open_sys::bindings as perf;
use perf_event_open_sys::{ioctls, perf_event_open};
use std::ffi::c_int;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watchpoint {
    pub address: u64,
    /// Reads trap as well as writes.
    pub reads: bool,
}

#[derive(Default)]
pub struct Watchpoints {
    /// The descriptors are never closed: the program may have closed them, and opened a file in their place.
    registers: Vec<(c_int, Option<Watchpoint>)>,
    /// A forked child has its parent's descriptors.
    owner: u32,
    is_refused: bool,
}

impl Watchpoints {
    pub const COUNT: usize = 4;
    /// Marks a trap as ours, in its `si_perf_data`.
    pub const MARK: u64 = u64::from_ne_bytes(*b"warpgrnd");

    pub fn at(&self, address: u64) -> Option<Watchpoint> {
        self.registers.iter().filter_map(|&(_, watched)| watched).find(|watched| watched.address == address)
    }

    /// Watches as many of these as the system allows, and nothing else.
    pub fn set(&mut self, wanted: &[Watchpoint]) {
        // AArch64 traps before the access, and would trap again.
        if !cfg!(target_arch = "x86_64") || (!self.registers.is_empty() && self.owner != std::process::id()) {
            return;
        }
        for index in 0..Watchpoints::COUNT {
            let watchpoint = wanted.get(index).copied();
            match self.registers.get_mut(index) {
                Some((descriptor, watched)) if *watched != watchpoint => {
                    // SAFETY: the kernel only reads the attributes. Any other kind of file refuses the request.
                    unsafe { ioctls::MODIFY_ATTRIBUTES(*descriptor, &mut attributes(watchpoint)) };
                    *watched = watchpoint;
                }
                None if watchpoint.is_some() && !self.is_refused => self.open(watchpoint),
                _ => {}
            }
        }
    }

    fn open(&mut self, watchpoint: Option<Watchpoint>) {
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes hold their own size, and outlive the call.
        let descriptor = unsafe { perf_event_open(&mut attributes(watchpoint), 0, -1, -1, flags) };
        self.is_refused = descriptor < 0;
        if !self.is_refused {
            self.registers.push((out_of_the_way(descriptor), watchpoint));
            self.owner = std::process::id();
        }
    }
}

/// Leaves the low numbers to the program's own files.
fn out_of_the_way(descriptor: c_int) -> c_int {
    const FIRST: c_int = 700;
    // SAFETY: the descriptor was just opened here, and is closed only if its copy takes over.
    unsafe {
        let moved = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, FIRST);
        if moved < 0 {
            return descriptor;
        }
        libc::close(descriptor);
        moved
    }
}

fn attributes(watchpoint: Option<Watchpoint>) -> perf::perf_event_attr {
    let reads = watchpoint.is_some_and(|it| it.reads);
    let mut attributes = perf::perf_event_attr {
        type_: perf::PERF_TYPE_BREAKPOINT,
        size: perf::PERF_ATTR_SIZE_VER7,
        bp_type: if reads { perf::HW_BREAKPOINT_RW } else { perf::HW_BREAKPOINT_W },
        sig_data: Watchpoints::MARK,
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.__bindgen_anon_3.bp_addr = watchpoint.map_or(0, |it| it.address);
    attributes.__bindgen_anon_4.bp_len = 1;
    attributes.set_disabled(watchpoint.is_none().into());
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_inherit(1);
    attributes.set_inherit_thread(1);
    attributes.set_remove_on_exec(1);
    attributes.set_sigtrap(1);
    attributes
}
