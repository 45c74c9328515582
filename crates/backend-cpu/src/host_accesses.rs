//! The host's own accesses to CUDA's memory, and the end of the process.

use super::{InCall, Runtime};
use findings::{AccessKind, HostProblem, HostStack, MemoryObject, StreamRace};
use host::order::{HostWatcher, Trap};
use std::ops::Range;

impl Runtime {
    /// All addresses of device, pinned and managed memory.
    pub fn arena(&self) -> Range<u64> {
        self.memory.arena()
    }

    /// Call this after the program's last destructor. A program that fails is not expected to have cleaned up.
    pub fn exiting(&'static self, has_succeeded: bool) {
        if self.is_forked() {
            return;
        }
        // A thread that exits from a signal handler, in the middle of a call, may hold the lock itself.
        let state = if InCall::is_this_thread() { self.state.try_lock() } else { Some(self.state.lock()) };
        let Some(mut state) = state else { return };
        self.drain_at_exit(&mut state);
        self.races.lock().host_exits();
        if has_succeeded {
            self.report_leaks(&state, None);
        }
    }

    /// The live pinned or managed object that has the page.
    fn owner_of_page(&self, address: u64) -> Option<MemoryObject> {
        let holder = self.memory.find(address - address % platform::PAGE)?;
        if holder.is_host_visible() && !holder.is_freed() { Some(holder.description().clone()) } else { None }
    }

    fn report_host_access(&self, address: u64, writes: bool, stack: HostStack) {
        let access = if writes { AccessKind::Write } else { AccessKind::Read };
        let object = self.memory.nearest(address).map(|object| object.description().clone());
        self.reporter.host_error(HostProblem::HostAccess { access, address, object }, stack);
    }
}

impl HostWatcher for Runtime {
    fn fault(&self, address: u64, writes: bool, stack: &dyn Fn() -> HostStack) -> bool {
        if !self.arena().contains(&address) {
            return false;
        }
        let Some(object) = self.owner_of_page(address) else {
            self.report_host_access(address, writes, stack());
            return false;
        };
        self.races.lock().host_fault(&object, address, writes, stack);
        true
    }

    fn trap(&self, trap: &Trap, stack: &dyn Fn() -> HostStack) {
        if let Some(object) = self.owner_of_page(trap.address) {
            self.races.lock().host_trap(&object, trap, stack);
        }
    }

    fn system_call_begins(&self, bytes: Range<u64>, writes: bool, stack: &dyn Fn() -> HostStack) -> Option<StreamRace> {
        if !self.arena().contains(&bytes.start) {
            return None;
        }
        let object = self.memory.find(bytes.start)?;
        if !object.is_host_visible() || object.is_freed() {
            self.report_host_access(bytes.start, writes, stack());
            return None;
        }
        self.races.lock().system_call_begins(object.description(), bytes, writes, stack)
    }

    fn system_call_ended(&self, race: StreamRace, end: u64) {
        self.races.lock().system_call_ended(race, end);
    }
}
