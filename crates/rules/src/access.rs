//! What is wrong with an address that a kernel uses, or that the program passes to a copy, a fill or a free.

use findings::{AccessKind, ApiMisuse, BadFree, BadPointer, HostProblem, MemoryObject, ObjectKind};

/// An index added to a null pointer rarely gets further than this.
const NULL_REACH: u64 = 1 << 32;

/// What a generic or global address is, if no object lies near it. An executable's own data may lie below
/// [`NULL_REACH`], so the host's memory comes first.
pub fn bad_pointer(address: u64, is_host_memory: bool) -> BadPointer {
    if is_host_memory {
        BadPointer::PageableHost
    } else if (address as i64).unsigned_abs() < NULL_REACH {
        BadPointer::Null
    } else {
        BadPointer::Wild
    }
}

/// For an array of a library's call.
pub fn not_device_memory(access: AccessKind, address: u64) -> HostProblem {
    HostProblem::ApiError(ApiMisuse::NotDeviceMemory { access, address, variable: None, reversed_fits: false })
}

/// Judges `len` bytes at `address` against the object that holds the address or is nearest to it.
pub fn judge_range(
    object: &MemoryObject,
    is_freed: bool,
    access: AccessKind,
    address: u64,
    len: u64,
) -> Option<HostProblem> {
    let start = address.wrapping_sub(object.address) as i64;
    let end = start.saturating_add_unsigned(len);
    if is_freed {
        Some(HostProblem::UseAfterFree { access, object: object.clone() })
    } else if start < 0 || end as u64 > object.size {
        Some(HostProblem::OutOfBounds { access, object: object.clone(), bytes: start..end })
    } else {
        None
    }
}

/// Judges a free by a function that releases objects of the `accepted` kinds. `holder` is the object around the
/// address, and whether it has been freed.
pub fn judge_free(holder: Option<(&MemoryObject, bool)>, address: u64, accepted: &[ObjectKind]) -> Option<HostProblem> {
    let reason = match holder {
        None => BadFree::NeverAllocated,
        Some((object, true)) => BadFree::AlreadyFreed(object.clone()),
        Some((object, _)) if !accepted.contains(&object.kind) => BadFree::WrongFunction(object.clone()),
        Some((object, _)) if object.address != address => BadFree::Interior(object.clone()),
        Some(_) => return None,
    };
    Some(HostProblem::InvalidFree { address, reason })
}
