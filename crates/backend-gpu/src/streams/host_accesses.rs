//! The host's own accesses to CUDA's memory.

use super::Streams;
use crate::memory::Object;
use findings::{AccessKind, HostProblem, HostStack, StreamRace};
use host::order::{HostWatcher, Trap};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// How long a signal handler waits for a lock that the interrupted code might hold.
const PATIENCE: Duration = Duration::from_secs(1);

thread_local!(static IS_IN_DRIVER: Cell<bool> = const { Cell::new(false) });

/// Runs a call in which the driver may touch a pinned buffer itself, which is no access of the program's.
pub(crate) fn in_driver<T>(call: impl FnOnce() -> T) -> T {
    let was_in_driver = IS_IN_DRIVER.replace(true);
    let result = call();
    IS_IN_DRIVER.set(was_in_driver);
    result
}

impl Streams {
    fn guarded_object(&self, address: u64) -> Option<Arc<Object>> {
        if !self.objects.has_guarded() {
            return None;
        }
        let objects = self.objects.all.try_read_for(PATIENCE)?;
        objects.allocations.around(address).filter(|it| it.is_guarded() && it.for_ordering().is_some()).cloned()
    }
}

impl HostWatcher for Streams {
    fn fault(&self, address: u64, writes: bool, stack: &dyn Fn() -> HostStack) -> bool {
        let Some(object) = self.guarded_object(address) else {
            let object = self.objects.all.try_read().and_then(|it| Some(it.allocations.around(address)?.describe()));
            if object.is_some() {
                let access = if writes { AccessKind::Write } else { AccessKind::Read };
                self.reporter.host_error(HostProblem::HostAccess { access, address, object }, stack());
            }
            return false;
        };
        let races = &mut self.timeline.lock().races;
        if IS_IN_DRIVER.get() {
            races.open_for_driver(&object.description, address..address + 1, writes);
        } else {
            races.host_fault(&object.description, address, writes, stack);
        }
        true
    }

    fn trap(&self, trap: &Trap, stack: &dyn Fn() -> HostStack) {
        if !IS_IN_DRIVER.get()
            && let Some(object) = self.guarded_object(trap.address)
            && let Some(mut timeline) = self.timeline.try_lock_for(PATIENCE)
        {
            timeline.races.host_trap(&object.description, trap, stack);
        }
    }

    fn system_call_begins(&self, bytes: Range<u64>, writes: bool, stack: &dyn Fn() -> HostStack) -> Option<StreamRace> {
        let object = self.guarded_object(bytes.start)?;
        self.timeline.lock().races.system_call_begins(&object.description, bytes, writes, stack)
    }

    fn system_call_ended(&self, race: StreamRace, end: u64) {
        self.timeline.lock().races.system_call_ended(race, end);
    }
}
