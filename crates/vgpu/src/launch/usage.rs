//! What a launch has depended on and changed, so that a runtime can tell when another would do exactly the same.

use super::LaunchState;
use crate::exec::WorkerState;
use crate::memory::{Object, Version};
use std::sync::Arc;

pub struct Usage {
    /// Every object that the launch could name or has found.
    pub objects: Vec<UsedObject>,
    /// The work of all workers, in nanoseconds of a slow core.
    pub cost: u64,
    /// How long it took on the device's clock.
    pub cycles: u64,
    /// What else it has depended on, in words that can follow "it".
    pub other_input: Option<&'static str>,
}

pub struct UsedObject {
    pub object: Arc<Object>,
    /// False if the launch can only have written it.
    pub may_be_read: bool,
    pub was_written: bool,
    /// Its version without the launch's writes, and with them.
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Usage {
    /// Call once, when the workers have stopped. It gives the objects that they wrote new versions.
    pub(super) fn of<'a>(launch: &LaunchState, workers: impl Iterator<Item = &'a WorkerState>) -> Usage {
        let traits = &launch.program.traits;
        let other_input = match launch.grid_workspace {
            _ if traits.uses_heap || traits.calls_device_runtime => Some("calls the device's runtime or `malloc`"),
            _ if traits.polls || traits.has_ordered_writes => Some("has atomic or volatile accesses"),
            Some(_) => Some("is cooperative"),
            None if launch.gpu.options.seed != 0 => Some("has a schedule of its own from the seed"),
            None => None,
        };
        let mut usage = Usage { objects: Vec::new(), cost: 0, cycles: 0, other_input };
        for worker in workers {
            usage.cost += worker.cost;
            if worker.has_read_clock {
                usage.other_input = Some("reads a clock or its own number");
            }
            // The first object holds the arguments.
            usage.objects.extend(worker.objects.iter().skip(1).map(|known| UsedObject {
                object: known.object.clone(),
                may_be_read: known.may_be_read || known.was_found_by_address,
                was_written: known.was_written,
                before: None,
                after: None,
            }));
        }
        usage.objects.sort_unstable_by_key(|used| (used.object.address(), Arc::as_ptr(&used.object)));
        usage.objects.dedup_by(|later, earlier| {
            let is_same = Arc::ptr_eq(&later.object, &earlier.object);
            earlier.may_be_read |= is_same && later.may_be_read;
            earlier.was_written |= is_same && later.was_written;
            is_same
        });
        for used in &mut usage.objects {
            used.before = used.object.version();
            if used.was_written {
                used.object.storage_to_change();
            }
            used.after = used.object.version();
        }
        usage
    }
}
