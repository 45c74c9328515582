//! The check `memory`. The engine refuses an invalid access; this says what was wrong with it.

use crate::tally::Tally;
use findings::{AccessKind, BadAccess, BadPointer, DeviceProblem, MemorySpace};
use rules::access::bad_pointer;
use vgpu::observer::{Refusal, Threads, Violation};
use vgpu::{GROUP_LANES, LaunchState, Site};

pub(crate) fn check(tally: &mut Tally, site: Site, threads: &Threads, violation: &Violation<'_>, fatal: bool) {
    match *violation {
        Violation::Refused { kind, space, size, addresses, why } => {
            let access = BadAccess { kind, space, size, address: addresses[threads.lanes.first().unwrap_or(0)] };
            refused(tally, site, threads, access, addresses, why, fatal);
        }
        Violation::BadCall { address } => {
            let access = BadAccess { kind: AccessKind::Read, space: MemorySpace::Global, size: 0, address };
            tally.note((site, "call", 0), threads, fatal, |_| DeviceProblem::InvalidPointer {
                access,
                pointer: BadPointer::NotAFunction,
                argument: None,
            });
        }
        Violation::BadFree { address } => {
            tally.note((site, "free", 0), threads, fatal, |launch| {
                let object = launch.memory().find(address);
                let already_freed = object.as_ref().is_some_and(|object| object.is_freed());
                DeviceProblem::InvalidFree {
                    address,
                    object: object.map(|object| launch.describe(&object)),
                    already_freed,
                }
            });
        }
        _ => {}
    }
}

fn refused(
    tally: &mut Tally,
    site: Site,
    threads: &Threads,
    access: BadAccess,
    addresses: &[u64; GROUP_LANES],
    why: &Refusal,
    fatal: bool,
) {
    let reach = &tally.launch.reach;
    // To the engine, memory that is out of reach is not there.
    if let Refusal::Unmapped(Some(object)) = why
        && let Some(&owner) = reach.barred.get(&object.address)
    {
        let device = reach.device;
        let problem = |_: &LaunchState| DeviceProblem::ForeignMemory { access, object: object.clone(), device, owner };
        tally.note((site, "reach", 0), threads, fatal, problem);
        return;
    }
    match why {
        Refusal::Outside(object) | Refusal::Unmapped(Some(object)) => {
            let offset = |lane: usize| addresses[lane].wrapping_sub(object.address) as i64;
            // Lanes that strayed from other objects would blur the range.
            let offsets = threads.lanes.iter().map(offset).filter(|offset| {
                matches!(why, Refusal::Outside(_))
                    || offset.abs_diff(access.address.wrapping_sub(object.address) as i64) < 1 << 31
            });
            let (start, last) =
                offsets.fold((i64::MAX, i64::MIN), |(min, max), offset| (min.min(offset), max.max(offset)));
            let (end, by_origin) = (last.saturating_add(access.size.into()), matches!(why, Refusal::Outside(_)));
            let problem = |_: &LaunchState| DeviceProblem::OutOfBounds {
                access,
                object: object.clone(),
                bytes: start..end,
                by_origin,
            };
            if let DeviceProblem::OutOfBounds { bytes, object: first, .. } =
                tally.note((site, "bounds", 0), threads, fatal, problem)
                && first.address == object.address
            {
                *bytes = bytes.start.min(start)..bytes.end.max(end);
            }
        }
        Refusal::Misaligned(object) => {
            tally.note((site, "alignment", 0), threads, fatal, |_| DeviceProblem::Misaligned {
                access,
                object: Some(object.clone()),
            });
        }
        Refusal::Freed(object) => {
            tally.note((site, "freed", 0), threads, fatal, |_| DeviceProblem::UseAfterFree {
                access,
                object: object.clone(),
            });
        }
        Refusal::Unmapped(None) | Refusal::WrongSpace => {
            tally.note((site, "pointer", 0), threads, fatal, |launch| {
                let pointer = match bad_pointer(access.address, launch.memory().is_host_memory(access.address)) {
                    _ if *why == Refusal::WrongSpace => BadPointer::WrongSpace,
                    // Addresses in the other spaces are small anyway.
                    BadPointer::Null if access.space != MemorySpace::Global => BadPointer::Wild,
                    BadPointer::Null if launch.has_exhausted_heap() => BadPointer::HeapExhausted,
                    pointer => pointer,
                };
                DeviceProblem::InvalidPointer { access, pointer, argument: launch.argument_near(access.address) }
            });
        }
    }
}
