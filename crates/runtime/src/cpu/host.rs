//! The host's own accesses to CUDA's memory, and the end of the process.

use super::Runtime;
use crate::order::HostFault;
use findings::{AccessKind, HostProblem, HostStack, StreamRace};
use std::ops::Range;
use std::time::Duration;

impl Runtime {
    /// All addresses of device, pinned and managed memory.
    pub fn arena(&self) -> Range<u64> {
        self.memory.arena()
    }

    /// Judges a fault of the host in the arena. `None` means that it is a real one, which should take its course.
    pub fn host_fault(&self, address: u64, writes: bool, stack: impl Fn() -> HostStack) -> Option<HostFault> {
        let holder = self.memory.find(address - address % crate::raw::PAGE);
        if let Some(object) = holder.as_ref().filter(|object| object.is_host_visible() && !object.is_freed()) {
            let mut fault = self.races.lock().host_fault(object.description(), address, writes, &stack);
            if let HostFault::Resume(race) = &mut fault {
                self.report_host_race(race.take());
            }
            return Some(fault);
        }
        let access = if writes { AccessKind::Write } else { AccessKind::Read };
        let object = self.memory.nearest(address).map(|object| object.description().clone());
        self.reporter.host_error(HostProblem::HostAccess { access, address, object }, stack());
        None
    }

    pub fn host_stepped(&self) {
        self.races.lock().close_stepped_pages();
    }

    /// Judges a buffer in the arena that the program is about to give to the system.
    pub fn host_buffer(&self, address: u64, len: u64, writes: bool, stack: impl Fn() -> HostStack) {
        let Some(object) = self.memory.find(address).filter(|_| len > 0) else { return };
        if object.is_host_visible() && !object.is_freed() {
            let range = address..address.saturating_add(len);
            let race = self.races.lock().host_range(object.description(), range, writes, stack);
            return self.report_host_race(race.map(Box::new));
        }
        let access = if writes { AccessKind::Write } else { AccessKind::Read };
        let object = Some(object.description().clone());
        self.reporter.host_error(HostProblem::HostAccess { access, address, object }, stack());
    }

    fn report_host_race(&self, race: Option<Box<StreamRace>>) {
        if let Some(race) = race {
            let stack = race.accesses[0].stack.clone();
            self.reporter.host_error(HostProblem::StreamRace(race), stack);
        }
    }

    /// Call this after the program's last destructor. A program that fails is not expected to have cleaned up.
    pub fn exiting(&'static self, has_succeeded: bool) {
        if self.is_forked() {
            return;
        }
        // This very thread may hold the lock, if it exits from a signal handler.
        let Some(mut state) = self.state.try_lock_for(Duration::from_secs(1)) else { return };
        self.settle(&mut state);
        if has_succeeded {
            self.report_leaks(&state, None);
        }
    }
}
