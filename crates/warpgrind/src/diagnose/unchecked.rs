//! What ran without being checked, and why.

use crate::source::names;
use crate::text::{counted, listed};
use findings::{Limit, UncheckedItem, UncheckedPart, UncheckedReason, UncheckedSubject};

const REPLAY: &str = "to check it in full, use --capture and `warpgrind replay`";

pub fn describe(item: &UncheckedItem) -> UncheckedPart {
    let what = match &item.subject {
        UncheckedSubject::Kernel(name) => format!("kernel {}", names::readable(&names::demangle(name))),
        UncheckedSubject::Library(name) => format!("the kernels of {name}"),
        UncheckedSubject::Arrays(call) => format!("some arrays of `{call}`"),
        UncheckedSubject::LaterLaunches => "later launches".into(),
        UncheckedSubject::PooledTensors => "the bounds and the lifetimes of some tensors".into(),
        UncheckedSubject::Program => "the program".into(),
        UncheckedSubject::StreamRaces => "some races between streams".into(),
        UncheckedSubject::ThreadRaces => "some races between host threads".into(),
        UncheckedSubject::Lifetimes => "the lives of some objects that work needs".into(),
        UncheckedSubject::BesideCapture => "work that ran beside a capture".into(),
        UncheckedSubject::HostFunctions => "a host function".into(),
        UncheckedSubject::RegisteredMemory => "host accesses to registered memory".into(),
        UncheckedSubject::AliasedMemory => "memory that is mapped twice".into(),
        UncheckedSubject::ConditionalNode => "a conditional node of a graph".into(),
        UncheckedSubject::HostAccesses(user) => {
            format!("host accesses to memory that {} was using", names::readable(&names::demangle(user)))
        }
    };
    let (reason, detail) = match &item.reason {
        UncheckedReason::NoPtx if matches!(item.subject, UncheckedSubject::Library(_)) => {
            ("no-ptx", "they have no PTX, so they were only watched for faults, assertions and hangs".into())
        }
        UncheckedReason::NoPtx => ("no-ptx", "it has no PTX; build it with `-arch=sm_XY`, which embeds some".into()),
        UncheckedReason::Unadapted { module, error } => {
            ("unadapted", format!("warpgrind does not know this version of `{module}`, so it may see less ({error})"))
        }
        UncheckedReason::UnknownPool => {
            ("unknown-pool", "this build of PyTorch has no symbols for its allocator; the wheels from PyPI do".into())
        }
        UncheckedReason::CompiledGraphPool => (
            "compiled-graph-pool",
            "they lie in the pool of torch.compile's CUDA graphs; check once in a mode without graphs".into(),
        ),
        UncheckedReason::ForeignPages => {
            ("foreign-pages", "its pages belong to the program and cannot be watched".into())
        }
        UncheckedReason::MappedTwice => {
            ("mapped-twice", "it counts as written, and accesses through different addresses are not compared".into())
        }
        UncheckedReason::PartOfPage => {
            ("part-of-page", "on a page that pending work uses only in part, not every access can be seen".into())
        }
        UncheckedReason::BlockedSignals => {
            ("blocked-signals", "the program blocks SIGSEGV, so not every access can be seen".into())
        }
        UncheckedReason::Instructions(names) => ("instructions", format!("{} ran without checks", listed(names))),
        UncheckedReason::Resources => {
            ("resources", "the checks leave no room for the launch; try --backend cpu".into())
        }
        UncheckedReason::NotInstrumented(why) => ("not-instrumented", format!("its PTX could not be rewritten: {why}")),
        UncheckedReason::SparedDisplay => {
            ("display", "it was stopped before the display's watchdog would end it; try --backend cpu".into())
        }
        UncheckedReason::UnfollowedOrder => (
            "unfollowed-order",
            format!(
                "accesses that flags, named barriers, parts of warps or very many barriers may order were not judged; {REPLAY}"
            ),
        ),
        UncheckedReason::AsynchronousWork => (
            "asynchronous-work",
            format!(
                "its asynchronous copies, products or mbarriers may lack a wait, a release or a proxy fence unseen; {REPLAY}"
            ),
        ),
        UncheckedReason::DependentLaunch => (
            "dependent-launch",
            "it lets the next kernel start early, and that may touch its memory before it waits unseen; --backend cpu checks this".into(),
        ),
        UncheckedReason::OtherBlocks => (
            "other-blocks",
            format!("its uses of other blocks' shared memory may race, or come after their exit, unseen; {REPLAY}"),
        ),
        UncheckedReason::UnfollowedValue => (
            "unfollowed-value",
            "it may hold undefined values or wrong numbers, which in so large a kernel only `--checks init,sync,numeric` follows".into(),
        ),
        UncheckedReason::UntracedNumber => (
            "untraced-number",
            format!("it has met a NaN, an infinity or a division by zero, which a real GPU could not trace; {REPLAY}"),
        ),
        UncheckedReason::UnseenFloats => (
            "unseen-floats",
            format!("a NaN or an infinity may pass unseen through its asynchronous copies or products; {REPLAY}"),
        ),
        UncheckedReason::KernelShape => {
            ("kernel-shape", format!("it is recursive, very large or uses `setmaxnreg`; {REPLAY}"))
        }
        UncheckedReason::NoShadow => {
            ("no-shadow", format!("the GPU had no room or no pause for the record of its accesses; {REPLAY}"))
        }
        UncheckedReason::DeviceBusy => (
            "device-busy",
            "its checks cannot be loaded while a kernel that may be waiting for it runs; try --backend cpu".into(),
        ),
        UncheckedReason::LogFull => (
            "log-full",
            "the GPU's log filled up, so later findings may be missing; fix those above, or use --kernel".into(),
        ),
        UncheckedReason::LeftRunning => ("left-running", "it may not have ended before the program did".into()),
        UncheckedReason::OnlyTimed => ("only-timed", "a profile on a real GPU checks only the launches that it counts".into()),
        UncheckedReason::NotInProfile => ("not-in-profile", "a profile on a real GPU leaves these out; run a check instead".into()),
        UncheckedReason::InGraph => {
            ("graph", "in a graph, only races in shared memory are found; try --backend cpu".into())
        }
        UncheckedReason::LaterStreamRaces => (
            "later-launches",
            "only its first launches were compared with other streams and the host; try --backend cpu".into(),
        ),
        UncheckedReason::UnforeseenStream => (
            "unforeseen-stream",
            "launches from before the first stream was made were still pending, and had not been recorded".into(),
        ),
        UncheckedReason::UnobservedOperations => (
            "unobserved-operations",
            "not all tensors were known of the operations that ran beside other work; try --backend cpu".into(),
        ),
        UncheckedReason::LongQueue => {
            ("long-queue", "one stream had too many overlapping accesses pending, and the oldest were dropped".into())
        }
        UncheckedReason::AfterRefusal => {
            ("after-refusal", "memory that unsupported work may have been meant to write counts as written".into())
        }
        UncheckedReason::OtherConfigs { chosen, others } => {
            let others =
                others.map_or("the configurations near it".into(), |count| counted(count, "other configuration"));
            ("other-configs", format!("its autotuner took {chosen} without trying {others}; --all-configs checks each"))
        }
        UncheckedReason::UnknownForm => {
            ("unknown-form", "warpgrind does not know which elements this form of the call touches".into())
        }
        UncheckedReason::OtherAllocator => {
            ("other-allocator", "the program has an allocator of its own, whose frees are not all seen".into())
        }
        UncheckedReason::LongHostFunction => {
            ("long-host-function", "the host has waited for it for 10 seconds, but it may still return".into())
        }
        UncheckedReason::UnawaitedFunction => (
            "unawaited-function",
            "a host function's argument ended before the host had waited for the function, which is safe only if the function told the host that it was done".into(),
        ),
        UncheckedReason::KernelsOfThreads => (
            "kernels-of-threads",
            "unordered threads ran kernels, whose accesses a GPU keeps only while they are pending; try --backend cpu".into(),
        ),
        UncheckedReason::UnknownUses => (
            "unknown-uses",
            "on a GPU, not all is known of what kernels and the nodes of graphs use; try --backend cpu".into(),
        ),
        UncheckedReason::NeedsRaceCheck => {
            ("needs-race-check", "only the check `race` finds which memory a kernel uses; add it to --checks".into())
        }
        UncheckedReason::Limit(limit) => describe_limit(*limit),
    };
    let checks = item.checks.iter().map(|&check| check.name().into()).collect();
    UncheckedPart { what, reason: reason.into(), checks, detail }
}

fn describe_limit(limit: Limit) -> (&'static str, String) {
    let (reason, detail) = match limit {
        Limit::ForgottenFrees => {
            ("forgotten-frees", "it freed more than is remembered, so a bad address or handle above may be a freed one")
        }
        Limit::LeakSearch => {
            ("leak-search", "the search for lost memory had used up its budget, so a leak may be only a warning")
        }
        Limit::HostBuffers => {
            ("host-buffers", "later copies were not compared with the sizes of the host's own buffers")
        }
        Limit::DroppedReads => {
            ("dropped-reads", "so many threads used the same bytes that not all of their accesses could be kept")
        }
        Limit::ExcuseSearch => (
            "excuse-search",
            "a racing reader ran too long to tell whether it ever uses the value; if not, that race is harmless",
        ),
        Limit::UnmatchedFlag => (
            "unmatched-flag",
            "a plain access after an atomic was excused, though its thread may not have seen that atomic",
        ),
        Limit::Accumulators => (
            "accumulators",
            "with -G, a use of a `wgmma` accumulator before its wait goes unseen; use -lineinfo instead",
        ),
        Limit::StrongerOrder => {
            ("stronger-order", "its restricted fences order more here than on a GPU, so a missing fence may go unseen")
        }
        Limit::MbarrierPhases => (
            "mbarrier-phases",
            "a thread waited on an mbarrier that had run far ahead of it, and was ordered after a later phase than it is sure to see",
        ),
        Limit::PrintedOutput => ("printed-output", "it printed more than is kept, and the rest is lost"),
        Limit::CallChains => ("call-chains", "it has so many chains of calls that findings may lack their callers"),
        Limit::WrongNumbers => (
            "wrong-numbers",
            "so many of its threads held NaNs, infinities or wrong integers that only some were followed",
        ),
        Limit::ParentAccesses => (
            "parent-accesses",
            "it made more accesses than are kept, so races with the grids that it launched may be missed",
        ),
        Limit::ValueHash => {
            return (
                "value-hash",
                format!("racing writes seem to store one value, but only a hash of it was compared; {REPLAY}"),
            );
        }
        Limit::PartOfRange => {
            ("part-of-range", "only part of what a launch touched was compared with other streams; try --backend cpu")
        }
        Limit::UnfollowedWork => (
            "unfollowed-work",
            "a graph, a callback, a library's kernel or a kernel that uses flags hid the order of pending work; try --backend cpu",
        ),
        Limit::ForgottenLaunches => {
            ("forgotten-launches", "findings came from launches that were too old to be named; use --kernel")
        }
        Limit::PointerArguments => (
            "pointer-arguments",
            "it has too many pointer arguments, so an overrun of the last ones into other memory is not seen",
        ),
        Limit::UnknownMap => {
            ("unknown-map", "the copies through one of its tensor maps could not be bounded; try --backend cpu")
        }
        Limit::ReusedAddresses => (
            "reused-addresses",
            "the address of freed memory was allocated again, so a later use of the old pointer looks valid; try --backend cpu",
        ),
        Limit::LibraryReads => (
            "library-reads",
            "inputs and tables of pointers are read back only for the first calls, and not in a graph; try --backend cpu",
        ),
        Limit::PendingDownloads => (
            "pending-downloads",
            "copies to the host in a graph, or behind other pending ones, may bring unwritten results unseen; try --backend cpu",
        ),
        Limit::CalledBarriers => {
            return (
                "called-barriers",
                format!("threads may leave a loop unseen whose barrier is in a function that it calls; {REPLAY}"),
            );
        }
        Limit::ThreadOrder => (
            "thread-order",
            "the program has too many threads or locks, or runs tasks of OpenMP or TBB, so more counts as ordered than is",
        ),
        Limit::ThreadHistory => {
            ("thread-history", "one thread made too many waits, or accesses to one object, and the oldest were dropped")
        }
        Limit::Escapes => ("escapes", "there was too much of it to follow, so a missed capture may go unseen"),
        Limit::LargeFrame => {
            return ("large-frame", format!("its local arrays are too large to be marked as undefined; {REPLAY}"));
        }
        Limit::StackAllowance => {
            return ("stack-allowance", format!("its recursion is stopped only at twice the stack's limit; {REPLAY}"));
        }
    };
    (reason, detail.into())
}
