//! The evidence about asynchronous copies and products, and about the mbarriers that they complete on.

use crate::{DevicePlace, MemoryObject};
use serde::{Deserialize, Serialize};

/// An mbarrier, by the shared variable that holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MbarrierName {
    pub object: Option<MemoryObject>,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MbarrierState {
    pub name: MbarrierName,
    pub life: MbarrierLife,
    /// How many phases have completed, which is the number of the current one.
    pub phase: u64,
    /// The arrivals that each phase takes.
    pub count: u32,
    /// Below zero if too many have come.
    pub missing_arrivals: i64,
    /// Below zero if more have been copied than were expected.
    pub missing_bytes: i64,
    /// The rest is known only on the virtual GPU.
    pub history: Option<MbarrierHistory>,
}

impl MbarrierState {
    /// Whether more than an arrival is amiss.
    pub fn is_inconsistent(&self) -> bool {
        self.life != MbarrierLife::Valid
            || self.missing_arrivals <= 0
            || self.history.as_ref().is_some_and(|history| history.unseen_phases > 0 || history.lost_steps > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MbarrierLife {
    #[default]
    Uninitialized,
    Valid,
    Invalidated,
    /// An ordinary store or a copy has changed its bytes.
    Overwritten,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MbarrierHistory {
    pub initialized: Option<DevicePlace>,
    /// The arrivals of the current phase, by instruction.
    pub arrivals: Vec<(DevicePlace, u32)>,
    /// The bytes that the current phase expects, and the last instruction that said so.
    pub expected_bytes: u64,
    pub expected: Option<DevicePlace>,
    /// The bytes of each copy that has not landed yet.
    pub in_flight: Vec<(DevicePlace, u32)>,
    /// The arrivals and copies that came while it was not initialised.
    pub lost_steps: u32,
    /// How many phases completed before any thread had seen the one before end.
    pub unseen_phases: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AsyncWork {
    /// `cp.async`.
    Copy,
    /// `cp.async.bulk`, with or without a tensor map, and `st.async`.
    BulkCopy,
    /// `wgmma.mma_async`.
    Product,
}

/// What an operation that nobody has waited for does to one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    pub work: AsyncWork,
    pub kind: crate::AccessKind,
    pub object: Option<MemoryObject>,
    /// Of its first byte.
    pub offset: u64,
    pub bytes: u64,
    pub thread: crate::ThreadId,
}

/// An asynchronous operation that an access is not ordered after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    /// Which of the race's accesses it is.
    pub side: usize,
    pub lack: Lack,
}

/// What keeps a thread from knowing that an asynchronous operation is complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    /// It is in no group yet. `wait` has passed it by.
    Commit { wait: Option<DevicePlace> },
    /// Its thread has not waited for its group. `wait` came since, and left that many groups pending.
    GroupWait { newer_groups: u32, wait: Option<(DevicePlace, u32)> },
    /// This wait covers only the reads of the copy.
    FullWait { wait: DevicePlace },
    /// The thread has not waited for the copy's phase. `wait` is its warp's latest wait, and the phase that it saw end.
    PhaseWait { mbarrier: MbarrierName, phase: u64, wait: Option<(DevicePlace, Option<u64>)> },
    /// A phase completed without this copy, since it expected too few bytes.
    ExpectedBytes { mbarrier: MbarrierName, expected: u64, copied: u64, place: Option<DevicePlace> },
    /// Other threads have waited here, and nothing passes that on.
    Handover { wait: DevicePlace },
}

/// Why a block's shared memory may be gone when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExitHazard {
    /// Another block of the cluster reads or writes it.
    RemoteAccess,
    /// Another block arrives on an mbarrier in it.
    RemoteArrival,
    /// A copy into it is not waited for.
    CopyInto,
    /// A copy out of it is not waited for.
    CopyOutOf,
}
