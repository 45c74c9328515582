//! What ran without being checked, and why.

use crate::options::check_name;
use crate::source::names;
use crate::text::listed;
use findings::{UncheckedItem, UncheckedPart, UncheckedReason, UncheckedSubject};

const REPLAY: &str = "to check it in full, use --capture and `warpgrind replay`";

pub fn describe(item: &UncheckedItem) -> UncheckedPart {
    let what = match &item.subject {
        UncheckedSubject::Kernel(name) => format!("kernel {}", names::readable(&names::demangle(name))),
        UncheckedSubject::LaterLaunches => "later launches".into(),
        UncheckedSubject::StreamRaces => "some races between streams".into(),
        UncheckedSubject::RegisteredMemory => "host accesses to registered memory".into(),
        UncheckedSubject::HostAccesses(user) => {
            format!("host accesses to memory that {} was using", names::readable(&names::demangle(user)))
        }
    };
    let (reason, detail) = match &item.reason {
        UncheckedReason::NoPtx => ("no-ptx", "it has no PTX; build it with `-arch=sm_XY`, which embeds some".into()),
        UncheckedReason::ForeignPages => {
            ("foreign-pages", "its pages belong to the program and cannot be watched".into())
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
        UncheckedReason::UnfollowedOrder => {
            ("unfollowed-order", format!("accesses that flags or named barriers may order were not judged; {REPLAY}"))
        }
        UncheckedReason::UnfollowedValue => (
            "unfollowed-value",
            "it may hold undefined values, which in so large a kernel only `--checks init,sync` follows".into(),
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
            "the GPU's log filled up, so later findings may be missing; mend those above, or use --kernel".into(),
        ),
        UncheckedReason::LeftRunning => ("left-running", "it may not have ended before the program did".into()),
        UncheckedReason::InGraph => {
            ("graph", "in a graph, only races in shared memory are found; try --backend cpu".into())
        }
        UncheckedReason::LaterStreamRaces => (
            "later-launches",
            "only its first launches were compared with other streams and the host; try --backend cpu".into(),
        ),
        UncheckedReason::UnforeseenStream => (
            "unforeseen-stream",
            "the first stream was made through a pointer or a late library, and earlier launches were not recorded"
                .into(),
        ),
        UncheckedReason::LongQueue => {
            ("long-queue", "one stream had too many overlapping accesses pending, and the oldest were dropped".into())
        }
        UncheckedReason::Backend => ("backend", "these checks need the virtual GPU; use --backend cpu".into()),
    };
    let checks = item.checks.iter().map(|&check| check_name(check)).collect();
    UncheckedPart { what, reason: reason.into(), checks, detail }
}
