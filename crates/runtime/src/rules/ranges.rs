//! Addresses that the program passes to copies, fills and frees.

use findings::{AccessKind, BadFree, HostProblem, MemoryObject, ObjectKind};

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
