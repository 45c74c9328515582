//! What a run could not check. Unchecked must never look like clean, so whatever gives up says so with one of these.

use serde::{Deserialize, Serialize};

/// Something that ran without some or all of the checks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UncheckedItem {
    pub subject: UncheckedSubject,
    pub reason: UncheckedReason,
    pub checks: Vec<crate::Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UncheckedSubject {
    /// Mangled.
    Kernel(String),
    /// The kernels that an installed library launches, by the name of its file.
    Library(String),
    /// The arrays that a function of a library is given.
    Arrays(String),
    LaterLaunches,
    /// All that the process does.
    Program,
    StreamRaces,
    ThreadRaces,
    /// Whether the objects that queued work and graphs need outlive them.
    Lifetimes,
    /// The work that a thread runs while it captures other work.
    BesideCapture,
    HostFunctions,
    /// The host's own accesses to memory given to `cudaHostRegister`.
    RegisteredMemory,
    ConditionalNode,
    /// Memory that `cuMemMap` has put at two addresses, and the mappings that touch it.
    AliasedMemory,
    /// The host's own accesses to the pinned or managed memory that this kernel, mangled, or this call was using.
    HostAccesses(String),
    /// Tensors that have the bounds and the history of their pool's memory, not their own.
    PooledTensors,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UncheckedReason {
    NoPtx,
    /// The pages are the program's, so they cannot be protected.
    ForeignPages,
    /// Accesses through one address are not known at the other.
    MappedTwice,
    /// Pending work is not known to use all of a page, so the page cannot be protected.
    PartOfPage,
    /// The program blocks `SIGSEGV`, so no page can be protected.
    BlockedSignals,
    /// These instructions ran unchecked; the rest of the kernel was checked.
    Instructions(Vec<String>),
    /// The checks would not leave room for the launch.
    Resources,
    /// The PTX could not be read or rewritten.
    NotInstrumented(String),
    /// The kernel was stopped before a display's watchdog could end it.
    SparedDisplay,
    /// The kernel orders its threads in a way that a real GPU's checks cannot follow.
    UnfollowedOrder,
    /// On a real GPU, asynchronous copies and products count as done when they are issued, and mbarriers as in order.
    AsynchronousWork,
    /// On a real GPU, a kernel that may start early counts as following the one before it.
    DependentLaunch,
    /// On a real GPU, accesses to another block's shared memory have only their bounds checked.
    OtherBlocks,
    /// The kernel may have read an undefined value, and is too large to follow it by default.
    UnfollowedValue,
    /// On a real GPU, a NaN, an infinity or a quotient by zero was met, whose origin or use is not known.
    UntracedNumber,
    /// On a real GPU, floats that an asynchronous copy brings or takes away are not tested there.
    UnseenFloats,
    /// The kernel is too large for these checks on a real GPU, is recursive, or moves registers between its warps.
    KernelShape,
    /// The device had no room for the record of accesses, or was too busy to empty it.
    NoShadow,
    /// Loading the checks would have waited for work that may itself be waiting for this launch.
    DeviceBusy,
    /// The device's log filled up before the program waited for the device.
    LogFull,
    /// The kernel was still running when the program, or its context, ended.
    LeftRunning,
    /// In a profile on a real GPU, the launch ran only as it is.
    OnlyTimed,
    /// A profile on a real GPU has only some checks.
    NotInProfile,
    /// The launch is part of a graph, so races in global memory were not looked for.
    InGraph,
    /// Only the kernel's first launches were compared with other streams and with the host.
    LaterStreamRaces,
    /// A launch did not record its bytes, since no stream that could race with it was foreseen.
    UnforeseenStream,
    /// Built-in operations of PyTorch ran on a real GPU beside other work, and not all of their tensors were known.
    UnobservedOperations,
    /// One stream had too many different accesses pending on one part of an object, and the oldest were dropped.
    LongQueue,
    /// Memory that unsupported work may have been meant to write counts as written.
    AfterRefusal,
    /// The framework's allocator lacks the symbols by which it is followed.
    UnknownPool,
    /// The adapter for a Python module has failed.
    Unadapted {
        module: String,
        error: String,
    },
    /// The tensors are in the private pool of graphs that `torch.compile` has made.
    CompiledGraphPool,
    /// An autotuner was made to take the configuration `chosen`, and never ran the others.
    OtherConfigs {
        chosen: String,
        /// Absent for a search, which makes up configurations as it goes.
        others: Option<u32>,
    },
    /// A library's call has a form for which it is not known what it touches.
    UnknownForm,
    /// The program's `free` or `delete` is not the C library's.
    OtherAllocator,
    /// The host has waited long for a function that is not proven to be stuck.
    LongHostFunction,
    /// A host function's argument has ended after the function, but before the host had waited for that.
    UnawaitedFunction,
    /// On a real GPU, a launch's bytes are not kept once it has been waited for.
    KernelsOfThreads,
    /// On a real GPU, it is not known in full what a graph's nodes use, nor which textures a kernel does.
    UnknownUses,
    /// Only the check of races finds which bytes a launch touches.
    NeedsRaceCheck,
    Limit(Limit),
}

/// A cap that a run has hit, so that a finding may be missing or say less. `rules::limits` has the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    /// An address or a handle is unknown, and may be one that was freed too long ago to be remembered.
    ForgottenFrees,
    /// The search for lost memory had used up its budget.
    LeakSearch,
    /// The sizes of the host's own buffers were no longer looked up.
    HostBuffers,
    /// An access may race with earlier ones that were too many to keep.
    DroppedReads,
    /// A race is an error because its reader could not be followed to its end.
    ExcuseSearch,
    /// A race was excused by a flag that is not known to be the right one.
    UnmatchedFlag,
    /// The kernel has instructions that order more on the virtual GPU than they must.
    StrongerOrder,
    /// The accumulators of asynchronous products lie in local memory.
    Accumulators,
    /// A wait could have passed on a phase that is too long ago to be kept.
    MbarrierPhases,
    /// The kernel printed more than is kept.
    PrintedOutput,
    /// The kernel has so many chains of calls that some findings lack their callers.
    CallChains,
    /// So many lanes held wrong numbers that only some were followed.
    WrongNumbers,
    /// A kernel that launches others made more accesses than are kept for comparing with theirs.
    ParentAccesses,
    /// Racing writes were taken to store the same value, since their hashes agree.
    ValueHash,
    /// Only part of what a launch touched could be compared with other streams.
    PartOfRange,
    /// Work whose accesses and order are not followed ran beside other work.
    UnfollowedWork,
    /// Entries of the device's log came from launches that were no longer remembered.
    ForgottenLaunches,
    /// The kernel has more pointers among its arguments than can be given their bounds.
    PointerArguments,
    /// A tensor map among the arguments comes from no call that is remembered, or its copies cannot be bounded.
    UnknownMap,
    /// The driver gave the address of freed memory to a new allocation.
    ReusedAddresses,
    /// The kernel has a local frame that is too large to be marked as undefined.
    LargeFrame,
    /// The kernel is recursive, and has more stack than it would have unchecked.
    StackAllowance,
    /// The inputs of a library's call, or its tables of pointers, were not read from the device.
    LibraryReads,
    /// A copy to the host could not be searched for results that nothing wrote.
    PendingDownloads,
    /// A loop that only some threads may leave calls a function with a barrier.
    CalledBarriers,
    /// The host's threads have more locks, or are more, than are followed, or run tasks of a library that is not.
    ThreadOrder,
    /// One host thread made more different accesses to an object than are kept.
    ThreadHistory,
    /// More work ran beside captures than is followed.
    Escapes,
}
