//! The kinds of finding, and what can go wrong inside a kernel.

use crate::{
    BadAccess, BadPointer, Check, DeviceMisuse, DevicePlace, MemoryObject, MemoryOwner, MemorySpace, Race, Severity,
    Stall, StallEvidence, ThreadSet, ValueUse,
};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The one table of kinds, which it passes to the macro `$receiver`. A row has the variant, the name that users see,
/// and the check that finds it. The name is also that of the kind's page in `docs/kinds`.
#[macro_export]
macro_rules! with_kinds {
    ($receiver:ident) => {
        $receiver! {
            OutOfBounds "out-of-bounds" Memory,
            Misaligned "misaligned" Memory,
            UseAfterFree "use-after-free" Memory,
            InvalidFree "invalid-free" Memory,
            InvalidPointer "invalid-pointer" Memory,
            HostAccess "host-access" Memory,
            StackOverflow "stack-overflow" Memory,
            UninitializedRead "uninitialized-read" Init,
            SharedRace "shared-race" Race,
            GlobalRace "global-race" Race,
            StreamRace "stream-race" Race,
            ProxyFence "proxy-fence" Race,
            BarrierDivergence "barrier-divergence" Sync,
            WarpMask "warp-mask" Sync,
            Hang "hang" Hang,
            Deadlock "deadlock" Hang,
            Watchdog "watchdog" Hang,
            LaunchConfig "launch-config" Api,
            ApiError "api-error" Api,
            Assert "assert" Api,
            PrintfFormat "printf-format" Api,
            MissedCapture "missed-capture" Api,
            Leak "leak" Leak,
            DivisionByZero "division-by-zero" Numeric,
            Nan "nan" Numeric,
            FloatOverflow "float-overflow" Numeric,
            IndexOverflow "index-overflow" Numeric,
        }
    };
}

macro_rules! define_kind {
    ($($variant:ident $name:literal $check:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum Kind {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Kind::$variant => $name,)* }
            }

            /// The check that finds it.
            pub fn check(self) -> Check {
                match self { $(Kind::$variant => Check::$check,)* }
            }

            pub fn named(name: &str) -> Option<Kind> {
                Kind::ALL.iter().copied().find(|kind| kind.name() == name)
            }
        }
    };
}

with_kinds!(define_kind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceProblem {
    /// `bytes` spans all offending accesses, relative to the object's start. `by_origin` tells that the
    /// pointer is known to come from the object; otherwise it is merely the nearest one.
    OutOfBounds {
        access: BadAccess,
        object: MemoryObject,
        bytes: Range<i64>,
        by_origin: bool,
    },
    Misaligned {
        access: BadAccess,
        object: Option<MemoryObject>,
    },
    UseAfterFree {
        access: BadAccess,
        object: MemoryObject,
    },
    /// `argument` is the kernel argument that the address is near to, if one is.
    InvalidPointer {
        access: BadAccess,
        pointer: BadPointer,
        argument: Option<u32>,
    },
    /// `device` touched memory of the device `owner`, to which it has no access.
    ForeignMemory {
        access: BadAccess,
        object: MemoryObject,
        device: u32,
        owner: MemoryOwner,
        defaulted: Option<crate::Defaulted>,
    },
    TensorCopy(crate::TensorCopyFault),
    /// The copy leaves the object, and ends at byte `end` of it.
    TensorOverrun {
        overrun: Box<crate::TensorOverrun>,
        end: i64,
    },
    /// A copy goes through a map that the launch has changed, and its block has not acquired the change.
    StaleTensorMap {
        changed: DevicePlace,
        is_released: bool,
    },
    /// The copy stays inside.
    OversizedTensor(Box<crate::TensorOverrun>),
    /// `free` in a kernel. `object` holds the address, if any does.
    InvalidFree {
        address: u64,
        object: Option<MemoryObject>,
        already_freed: bool,
    },
    StackOverflow {
        limit: u64,
        needed: u64,
        depth: u32,
    },
    Assert {
        expression: String,
        file: String,
        line: u32,
        function: String,
    },
    Trap,
    PrintfFormat(crate::FormatMismatch),
    /// A call of the device's runtime.
    FailedCall {
        call: String,
        code: crate::ErrorCode,
        misuse: DeviceMisuse,
    },
    /// The blamed place is the read.
    UninitializedRead {
        space: MemorySpace,
        object: Option<MemoryObject>,
        offset: u64,
        used: ValueUse,
    },
    /// The blamed place is the first arithmetic on it.
    UnsetRegister {
        used: ValueUse,
    },
    /// The blamed place is the shuffle.
    AbsentLaneValue {
        source_lane: u32,
        used: ValueUse,
    },
    BadFloat(Box<crate::BadFloat>),
    /// The launch stores a NaN that it has read, after an earlier one was reported. It is only a note to that.
    PassedNan,
    DivisionByZero(crate::DivisionByZero),
    IndexOverflow(Box<crate::IndexOverflow>),
    /// An arrival or a copy on something that is no valid mbarrier.
    InvalidMbarrier {
        mbarrier: crate::MbarrierName,
        life: crate::MbarrierLife,
    },
    /// A bulk copy's size is no multiple of 16.
    BulkSize {
        bytes: u32,
    },
    /// The mask names blocks beyond those of the cluster.
    MulticastMask {
        mask: u16,
        blocks: u32,
    },
    /// Nothing keeps the block `owner` from exiting before its shared memory is used.
    ExitedBlock {
        hazard: crate::ExitHazard,
        kind: crate::AccessKind,
        object: Option<MemoryObject>,
        owner: crate::Dim3,
        /// The copy is the block's own, and involves no other.
        is_own_copy: bool,
    },
    /// The blamed place is `accesses[0]`'s.
    Race(Box<Race>),
    RegisterRace(Box<crate::RegisterRace>),
    /// No `wgmma.fence` follows this `access` to the product's registers or, without one, the start of the kernel.
    UnfencedProduct {
        access: Option<DevicePlace>,
    },
    /// The blamed threads wait at one aligned barrier while the others wait at other ones.
    BarrierDivergence {
        others: Vec<(DevicePlace, ThreadSet)>,
    },
    /// Of the `before` threads of `block` that have met at this barrier, only `now` meet there again.
    LeftLoop {
        block: crate::Dim3,
        before: u32,
        now: u32,
    },
    CallerNotInMask {
        mask: u32,
        lane: u32,
    },
    /// `missing` are the lanes of `mask` that went on to `missing_at` and never came.
    LanesNeverArrive {
        mask: u32,
        missing: u32,
        missing_at: Option<DevicePlace>,
    },
    /// A hang or a deadlock. The blamed place is `stuck[0]`'s.
    Stall(Box<Stall>),
    /// A real GPU ended the context. The launch is the likeliest cause; the `others` were unfinished too.
    HardwareFault {
        code: crate::ErrorCode,
        assertion: Option<crate::PrintedAssertion>,
        others: Vec<crate::Launch>,
    },
    /// A launch without checks has not ended. Where its threads are is not known.
    Unfinished(StallEvidence),
    /// A display's watchdog ended the kernel.
    Watchdog {
        instrumented: bool,
    },
    /// On `device`, the launch is forecast to take `microseconds`, chiefly for `bound`.
    WatchdogForecast {
        microseconds: u64,
        limit_ms: u64,
        bound: crate::Bound,
        device: String,
    },
}

/// How a problem ends its context on hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    IllegalAddress,
    Misaligned,
    WrongAddressSpace,
    InvalidPc,
    IllegalInstruction,
    StackOverflow,
    Assert,
    Trap,
    Timeout,
    /// The user ended the kernel.
    Interrupted,
    /// A real GPU gave this code.
    Reported(u32),
}

impl DeviceProblem {
    pub fn kind(&self) -> Kind {
        self.kind_and_fault().0
    }

    /// `None` if the kernel goes on.
    pub fn fault(&self) -> Option<Fault> {
        self.kind_and_fault().1
    }

    pub fn severity(&self) -> Severity {
        match self {
            DeviceProblem::Race(race) if race.excuse.is_some() => Severity::Warning,
            DeviceProblem::OversizedTensor(_) | DeviceProblem::UnfencedProduct { .. } => Severity::Warning,
            DeviceProblem::ExitedBlock { is_own_copy: true, .. } => Severity::Warning,
            DeviceProblem::WatchdogForecast { .. } => Severity::Warning,
            DeviceProblem::BadFloat(_) | DeviceProblem::PassedNan | DeviceProblem::IndexOverflow(_) => {
                Severity::Warning
            }
            DeviceProblem::PrintfFormat(_) | DeviceProblem::LeftLoop { .. } => Severity::Warning,
            _ => Severity::Error,
        }
    }

    fn kind_and_fault(&self) -> (Kind, Option<Fault>) {
        use DeviceProblem::*;
        match self {
            OutOfBounds { .. } => (Kind::OutOfBounds, Some(Fault::IllegalAddress)),
            Misaligned { .. } => (Kind::Misaligned, Some(Fault::Misaligned)),
            UseAfterFree { .. } => (Kind::UseAfterFree, Some(Fault::IllegalAddress)),
            InvalidPointer { pointer: BadPointer::NotAFunction, .. } => (Kind::InvalidPointer, Some(Fault::InvalidPc)),
            InvalidPointer { pointer: BadPointer::WrongSpace, .. } => {
                (Kind::InvalidPointer, Some(Fault::WrongAddressSpace))
            }
            InvalidPointer { .. } | ForeignMemory { .. } => (Kind::InvalidPointer, Some(Fault::IllegalAddress)),
            TensorCopy(crate::TensorCopyFault::Misaligned { .. }) => {
                (Kind::Misaligned, Some(Fault::IllegalInstruction))
            }
            TensorCopy(crate::TensorCopyFault::Map(crate::TensorMapRule::AddressAlignment { .. })) => {
                (Kind::Misaligned, Some(Fault::Misaligned))
            }
            StaleTensorMap { .. } => (Kind::ProxyFence, None),
            TensorCopy(_) => (Kind::ApiError, Some(Fault::IllegalInstruction)),
            TensorOverrun { .. } => (Kind::OutOfBounds, Some(Fault::IllegalAddress)),
            OversizedTensor(_) => (Kind::OutOfBounds, None),
            InvalidFree { .. } => (Kind::InvalidFree, None),
            StackOverflow { .. } => (Kind::StackOverflow, Some(Fault::StackOverflow)),
            Assert { .. } => (Kind::Assert, Some(Fault::Assert)),
            Trap => (Kind::Assert, Some(Fault::Trap)),
            PrintfFormat(_) => (Kind::PrintfFormat, None),
            FailedCall { misuse: DeviceMisuse::LaunchConfig { .. }, .. } => (Kind::LaunchConfig, None),
            FailedCall { .. } => (Kind::ApiError, None),
            UninitializedRead { .. } | UnsetRegister { .. } => (Kind::UninitializedRead, None),
            AbsentLaneValue { .. } | CallerNotInMask { .. } | LanesNeverArrive { .. } => (Kind::WarpMask, None),
            BadFloat(bad) if !bad.is_nan => (Kind::FloatOverflow, None),
            BadFloat(_) | PassedNan => (Kind::Nan, None),
            DivisionByZero(_) => (Kind::DivisionByZero, None),
            IndexOverflow(_) => (Kind::IndexOverflow, None),
            InvalidMbarrier { .. } => (Kind::UninitializedRead, None),
            BulkSize { .. } => (Kind::Misaligned, Some(Fault::Misaligned)),
            MulticastMask { .. } => (Kind::InvalidPointer, Some(Fault::IllegalAddress)),
            ExitedBlock { .. } => (Kind::UseAfterFree, None),
            Race(race) if race.missing == crate::MissingOrder::ProxyFence => (Kind::ProxyFence, None),
            Race(race) if race.space == MemorySpace::Shared => (Kind::SharedRace, None),
            Race(_) => (Kind::GlobalRace, None),
            RegisterRace(_) | UnfencedProduct { .. } => (Kind::SharedRace, None),
            BarrierDivergence { .. } | LeftLoop { .. } => (Kind::BarrierDivergence, None),
            Stall(stall) => {
                let fault = match stall.evidence {
                    StallEvidence::Running => None,
                    StallEvidence::Interrupted => Some(Fault::Interrupted),
                    _ => Some(Fault::Timeout),
                };
                // Threads that poll when a budget ends might still have been released.
                let is_deadlock = stall.deadlock && stall.evidence == StallEvidence::Proof;
                (if is_deadlock { Kind::Deadlock } else { Kind::Hang }, fault)
            }
            Unfinished(StallEvidence::Timeout { .. }) => (Kind::Hang, Some(Fault::Timeout)),
            Unfinished(_) => (Kind::Hang, None),
            HardwareFault { code, .. } => {
                let kind = match code.number {
                    710 => Kind::Assert,
                    716 => Kind::Misaligned,
                    700 | 717 => Kind::InvalidPointer,
                    _ => Kind::ApiError,
                };
                (kind, Some(Fault::Reported(code.number)))
            }
            Watchdog { .. } => (Kind::Watchdog, Some(Fault::Timeout)),
            WatchdogForecast { .. } => (Kind::Watchdog, None),
        }
    }
}
