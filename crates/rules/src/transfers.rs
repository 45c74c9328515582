//! Copies, fills and frees: the bytes that a call touches, and what the host waits for ("API synchronization behavior"
//! in the Runtime API's manual).

use findings::{ApiMisuse, ObjectKind};
use std::ops::Range;

/// Bytes in a row, rows in a slice, and slices.
pub type Extent = [u64; 3];

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    pub address: u64,
    /// Bytes from one row to the next, and from one slice to the next.
    pub pitches: [u64; 2],
    /// The call says that a kernel could reach this memory.
    pub is_device: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    pub to: Side,
    pub extent: Extent,
    /// Of which the low `element` bytes are repeated.
    pub value: u64,
    pub element: u64,
}

/// What a call of [`crate::calls::CallClass::Transfer`] asks for.
pub enum Request {
    Copy(Transfer),
    Fill(Fill),
    /// Copies with no order among them, each with whether its source is read during the call.
    Batch(Vec<(Transfer, bool)>),
    /// `cuStreamWriteValue32` and its kin.
    Word {
        fill: Fill,
        has_fence: bool,
    },
}

/// Which form of a call it is. Whether the host really waits also depends on the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Synchronous,
    OnStream(u64),
}

impl Side {
    pub fn linear(address: u64, is_device: bool) -> Side {
        Side { address, pitches: [0; 2], is_device }
    }

    pub fn offset(&self, [row, slice]: [u64; 2]) -> u64 {
        row.saturating_mul(self.pitches[0]).saturating_add(slice.saturating_mul(self.pitches[1]))
    }

    /// From the first byte to just after the last.
    pub fn span(&self, extent @ [width, rows, slices]: Extent) -> u64 {
        if extent.contains(&0) { 0 } else { self.offset([rows - 1, slices - 1]).saturating_add(width) }
    }

    /// The bytes that it touches, counted from `origin`, in order and with neighbours joined.
    pub fn ranges(&self, extent: Extent, origin: u64) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for start in rows_of(extent).map(|row| self.address - origin + self.offset(row)) {
            match ranges.last_mut() {
                Some(last) if last.end >= start => last.end = last.end.max(start + extent[0]),
                _ => ranges.push(start..start + extent[0]),
            }
        }
        ranges
    }
}

impl Transfer {
    pub fn new(to: Side, from: Side, extent: Extent) -> Transfer {
        Transfer { to, from, extent }
    }
}

pub fn rows_of([_, rows, slices]: Extent) -> impl Iterator<Item = [u64; 2]> {
    (0..slices).flat_map(move |slice| (0..rows).map(move |row| [row, slice]))
}

/// Where one end of a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    Pageable,
    Pinned,
    /// Managed memory, or any other that may be on either side.
    Unified,
    Device(u32),
}

impl Residence {
    pub fn of(kind: ObjectKind, device: u32) -> Residence {
        match kind {
            ObjectKind::Pinned | ObjectKind::Registered => Residence::Pinned,
            ObjectKind::Managed => Residence::Unified,
            _ => Residence::Device(device),
        }
    }
}

/// What is sure to be done when a call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostWait {
    Nothing,
    /// The work before it in its stream. Its own bytes are staged, and may land later.
    EarlierWork,
    Completion,
    /// That, and all earlier work of every device.
    AllDevices,
}

/// `is_strict` tells whether the context has `CU_CTX_SYNC_MEMOPS`.
pub fn copy_waits(to: Residence, from: Residence, blocking: Blocking, is_strict: impl Fn() -> bool) -> HostWait {
    use Residence::*;
    match (to, from) {
        (Pageable, _) | (Pinned, Pageable | Pinned) => HostWait::Completion,
        _ if blocking != Blocking::Synchronous => HostWait::Nothing,
        (Device(to), Device(from)) if to != from => HostWait::AllDevices,
        (Device(_), Device(_)) if !is_strict() => HostWait::Nothing,
        (Device(_), Pageable) if !is_strict() => HostWait::EarlierWork,
        _ => HostWait::Completion,
    }
}

pub fn fill_waits(to: Residence, blocking: Blocking, is_strict: impl FnOnce() -> bool) -> HostWait {
    let waits = blocking == Blocking::Synchronous && (!matches!(to, Residence::Device(_)) || is_strict());
    if waits { HostWait::Completion } else { HostWait::Nothing }
}

/// Whose work a free without a stream waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeWait {
    Nobody,
    /// The context that has the memory, and the calling thread's.
    OwnerAndCaller,
    Everybody,
}

/// `kind` is absent if the address is no allocation's.
pub fn free_waits(kind: Option<ObjectKind>, is_from_pool: bool) -> FreeWait {
    match kind {
        _ if is_from_pool => FreeWait::Nobody,
        Some(ObjectKind::Device) => FreeWait::OwnerAndCaller,
        _ => FreeWait::Everybody,
    }
}

/// The copies of a batch have no order, so none may write what another one touches.
pub fn dependency_in<'a>(batch: impl Iterator<Item = &'a Transfer>) -> Option<ApiMisuse> {
    let mut runs = Vec::new();
    for (index, copy) in batch.enumerate().filter(|(_, copy)| !copy.extent.contains(&0)) {
        for (side, writes) in [(copy.to, true), (copy.from, false)] {
            runs.extend(side.ranges(copy.extent, 0).into_iter().map(|run| (run.start, run.end, index, writes)));
        }
    }
    runs.sort_unstable();
    // For reads and for writes, the end and the copy of the run that reaches furthest.
    let mut furthest = [(0, 0); 2];
    for (start, end, index, writes) in runs {
        let [reader, writer] = furthest.map(|(end, other)| (start < end && other != index).then_some(other));
        match (reader, writer) {
            (_, Some(writer)) => return Some(ApiMisuse::DependentCopies { writer, other: index }),
            (Some(other), _) if writes => return Some(ApiMisuse::DependentCopies { writer: index, other }),
            _ => furthest[usize::from(writes)] = furthest[usize::from(writes)].max((end, index)),
        }
    }
    None
}

/// `code` is what the call gives for several rows.
pub fn check_pitch(side: Side, [width, rows, _]: Extent, code: crate::Code) -> crate::Result {
    let pitch = side.pitches[0];
    // A single row needs no pitch, but one that is given must fit.
    if width > pitch && (rows > 1 || pitch != 0) {
        let code = if rows > 1 { code } else { crate::Code::INVALID_VALUE };
        return Err(code.misuse(ApiMisuse::PitchTooSmall { pitch, width }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn dependencies_agree_with_a_comparison_of_all_pairs(
            copies in prop::collection::vec((0..200u64, 0..200u64, 0..12u64), 0..6),
        ) {
            let meet = |one: u64, length: u64, other: u64, more: u64| one.max(other) < (one + length).min(other + more);
            prop_assume!(copies.iter().all(|&(to, from, length)| !meet(to, length, from, length)));
            let depends = |writer: usize, other: usize| {
                let ((written, _, length), (to, from, more)) = (copies[writer], copies[other]);
                writer != other && (meet(written, length, to, more) || meet(written, length, from, more))
            };
            let linear = |address| Side::linear(address, true);
            let batch: Vec<_> = copies.iter().map(|it| Transfer::new(linear(it.0), linear(it.1), [it.2, 1, 1])).collect();
            match dependency_in(batch.iter()) {
                Some(ApiMisuse::DependentCopies { writer, other }) => prop_assert!(depends(writer, other)),
                _ => prop_assert!((0..copies.len()).all(|one| (0..copies.len()).all(|other| !depends(one, other)))),
            }
        }
    }
}
