//! Races that involve an asynchronous copy or product, or the mbarriers that order such work.

use super::mbarrier;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{AccessKind, AsyncWork, DevicePlace, Lack, Location, MemorySpace, MissingOrder, Race, Role, Unfinished};

/// What sets such a race's report apart.
#[derive(Default)]
pub struct Account {
    pub message: String,
    pub places: Vec<Location>,
    pub note: Option<String>,
    pub help: Option<String>,
}

pub fn noun(work: AsyncWork) -> &'static str {
    match work {
        AsyncWork::Copy => "an asynchronous copy",
        AsyncWork::BulkCopy => "a bulk copy",
        AsyncWork::Product => "an asynchronous product",
    }
}

fn commit(work: AsyncWork) -> &'static str {
    match work {
        AsyncWork::Copy => "`cp.async.commit_group` (`__pipeline_commit()`)",
        AsyncWork::BulkCopy => "`cp.async.bulk.commit_group`",
        AsyncWork::Product => "`wgmma.commit_group`",
    }
}

fn wait(work: AsyncWork, kind: AccessKind, groups_left: u32) -> String {
    match work {
        AsyncWork::Copy => format!("`cp.async.wait_group {groups_left}` (`__pipeline_wait_prior({groups_left})`)"),
        AsyncWork::BulkCopy if kind == AccessKind::Read => format!("`cp.async.bulk.wait_group.read {groups_left}`"),
        AsyncWork::BulkCopy => format!("`cp.async.bulk.wait_group {groups_left}`"),
        AsyncWork::Product => format!("`wgmma.wait_group {groups_left}`"),
    }
}

const MBARRIER_WAIT: &str = "`mbarrier.try_wait` in a loop, or `arrive_and_wait()` on a `cuda::barrier`";
const HAND_OVER: &str =
    "with `__syncthreads()` if all threads pass there, or else by arriving on an mbarrier that they wait for";

/// `name` is the memory's. `None` for a race between plain threads.
pub fn account(at: &KernelScene, race: &Race, name: &str) -> Option<Account> {
    if let Some(unfinished) = &race.unfinished {
        return Some(of_unfinished(at, race, unfinished, name));
    }
    let agent = race.accesses.iter().find(|access| access.work.is_some_and(|work| work != AsyncWork::Copy));
    let parties = match agent.and_then(|agent| agent.work) {
        _ if race.accesses.iter().all(|access| access.work.is_some()) => "two asynchronous operations".into(),
        Some(work) => format!("a thread and {}", noun(work)),
        None => "threads".into(),
    };
    let actions = if race.accesses[1].kind == AccessKind::Read { "read and write" } else { "write" };
    let lacking = |lack: &str| format!("{parties} {actions} {name} {lack}");
    let (message, note, help) = match race.missing {
        MissingOrder::ProxyFence => {
            let space = if race.space == MemorySpace::Shared { "shared::cta" } else { "global" };
            let reader = race.accesses[1].work.map_or("an asynchronous operation", noun);
            (
                format!("{reader} reads {name} after an ordinary store, with no proxy fence in between"),
                Some("barriers order the threads, but asynchronous reads take another path to memory and may see the old bytes"),
                format!(
                    "put `fence.proxy.async.{space}` (`cuda::ptx::fence_proxy_async()`) after the store, in each storing thread and before the barrier"
                ),
            )
        }
        MissingOrder::MbarrierInit => (
            format!("threads may use the mbarrier in {name} before it is initialised"),
            None,
            if race.accesses[0].thread.block == race.accesses[1].thread.block {
                "put `__syncthreads()` between `mbarrier.init` and the first use".into()
            } else {
                "put `cluster.sync()` between `mbarrier.init` and the first use; a relaxed arrival there needs `fence.mbarrier_init.release.cluster` before it".into()
            },
        ),
        MissingOrder::Release => (
            lacking("with only a relaxed arrival in between"),
            Some("a relaxed arrival publishes no earlier store"),
            "drop `.relaxed` from the arrival, or put a releasing fence such as `fence.acq_rel.cluster` before it".into(),
        ),
        MissingOrder::WarpArrival => (
            lacking("with only another lane's arrival in between"),
            Some("an arrival releases only what its own thread has done or has been ordered after"),
            "put `__syncwarp()` before the lane arrives for its warp, or let every lane arrive".into(),
        ),
        MissingOrder::Barrier | MissingOrder::Handover if race.accesses[0].work == Some(AsyncWork::Copy) && agent.is_some() => (
            lacking("with no barrier in between"),
            Some("`cp.async.wait_group` covers only the copies of its own thread"),
            "put `__syncthreads()` after the copy's wait, and before the buffer is filled again".into(),
        ),
        MissingOrder::Handover => (
            lacking("with no barrier in between"),
            None,
            "put `__syncthreads()` between the two if all threads pass there; otherwise let every thread that uses the buffer first arrive on an mbarrier afterwards, and wait for that phase before its next use".into(),
        ),
        MissingOrder::SyncWarp | MissingOrder::Barrier if agent.is_some() => (
            lacking("with no barrier in between"),
            None,
            "put a barrier such as `__syncthreads()` between the two, and wait for whichever is asynchronous and comes first".into(),
        ),
        MissingOrder::GridSync | MissingOrder::Fence
            if race.space == MemorySpace::Global && race.accesses[0].work == Some(AsyncWork::BulkCopy) => (
            lacking("with nothing to order them"),
            Some("no fence, flag or barrier waits for a bulk copy"),
            "give each block its own elements; or wait with `cp.async.bulk.wait_group 0`, without `.read`, and only then fence and raise the flag".into(),
        ),
        MissingOrder::GridSync if race.space == MemorySpace::Shared => (
            format!("blocks of a cluster {actions} {name} with no barrier in between"),
            None,
            "`__syncthreads()` orders only one block; put `cluster.sync()` between the two accesses".into(),
        ),
        _ => return None,
    };
    Some(Account { message, places: Vec::new(), note: note.map(str::to_owned), help: Some(help) })
}

fn of_unfinished(at: &KernelScene, race: &Race, &Unfinished { side, ref lack }: &Unfinished, name: &str) -> Account {
    let (agent, early) = (&race.accesses[side], &race.accesses[1 - side]);
    let (work, verb) = (agent.work.unwrap_or(AsyncWork::Copy), super::phrases::verb);
    let who = early.work.map_or("a thread", noun);
    let doing = if agent.kind == AccessKind::Read { "reading" } else { "writing" };
    let message = format!("{who} {}s {name} while {} may still be {doing} it", verb(early.kind), noun(work));
    let then = match agent.thread == early.thread {
        true => String::new(),
        false => "; the issuing thread must make the wait, and other threads need a barrier after it".into(),
    };
    // Waiting for a load would only make the next load race with the threads that read the first.
    let is_refill = agent.kind != AccessKind::Read && early.work.is_some() && early.kind != AccessKind::Read;
    let is_issued_by_many =
        agent.place == early.place && agent.thread.block == early.thread.block && agent.thread != early.thread;
    let only = |help: String| (None, None, help);
    let (place, note, help) = match lack {
        _ if is_refill && is_issued_by_many => {
            only("several threads issue a copy to the same bytes; let one of them issue it, or give each its own part".into())
        }
        Lack::PhaseWait { .. } | Lack::Handover { .. } if is_refill => only(format!(
            "before the buffer is filled again, its readers must wait for the copy, read it, and tell the issuing thread, {HAND_OVER}"
        )),
        Lack::PhaseWait { .. } if agent.kind == AccessKind::Read && race.space == MemorySpace::Shared => only(
            "the copy completes on an mbarrier of the block that it goes to; let that block wait there and then signal back, or both call `cluster.sync()` after its wait".into(),
        ),
        _ => remedy(at, lack, work, agent.kind, &then),
    };
    Account { message, places: place.into_iter().collect(), note, help: Some(help) }
}

/// A place, a note and the help for `work` that accesses memory by `kind`. `then` is a further step.
pub fn remedy(
    at: &KernelScene,
    lack: &Lack,
    work: AsyncWork,
    kind: AccessKind,
    then: &str,
) -> (Option<Location>, Option<String>, String) {
    let marked =
        |place: &DevicePlace, label: String| at.scene.device(Role::Barrier, place, Focus::Statement).labelled(label);
    let it = if work == AsyncWork::Product { "the product" } else { "the copy" };
    let (commit, wait_for) = (commit(work), |groups_left| wait(work, kind, groups_left));
    match lack {
        Lack::ExpectedBytes { mbarrier, expected, copied, place } => (
            place.as_ref().map(|place| marked(place, format!("expects {}", counted(*expected, "byte")))),
            Some(format!(
                "the phase of {} expects {}, but its copies bring {copied}, so it can complete before they have landed",
                mbarrier::name(at, mbarrier),
                counted(*expected, "byte")
            )),
            format!(
                "expect all {copied} bytes, with `mbarrier.expect_tx` before the last arrival or with `mbarrier.arrive.expect_tx`"
            ),
        ),
        Lack::PhaseWait { mbarrier, phase, wait } => {
            let (mbarrier, parity) = (mbarrier::name(at, mbarrier), phase % 2);
            let seen = |seen: &Option<u64>| match seen {
                Some(seen) => format!("the thread's last wait, which needs only phase {seen} to be over"),
                None => "the thread's last wait, which passes at once: a new mbarrier counts parity 1 as over".into(),
            };
            (
                wait.as_ref().map(|(place, last)| marked(place, seen(last))),
                Some(format!(
                    "{it} completes in phase {phase} of the mbarrier {mbarrier}; no other barrier waits for it"
                )),
                match wait {
                    Some(_) => format!(
                        "wait on the mbarrier with parity {parity} before this use; the parity flips each time that the mbarrier is used again"
                    ),
                    None => format!(
                        "wait on the mbarrier, with parity {parity}, in every thread that uses the data: {MBARRIER_WAIT}"
                    ),
                },
            )
        }
        Lack::Handover { wait } => (
            Some(marked(wait, format!("{it} is complete only after this wait, and only for the threads that make it"))),
            None,
            match kind {
                AccessKind::Read => format!(
                    "release the buffer only after the wait that covers {it}: tell the other threads then, {HAND_OVER}"
                ),
                _ => format!(
                    "let every thread that uses the data make the wait, or tell the others after it, {HAND_OVER}"
                ),
            },
        ),
        Lack::Commit { wait: Some(wait) } => (
            Some(marked(wait, format!("waits only for committed groups, and {it} is in none yet"))),
            None,
            format!(
                "put {commit} between {it} and the wait, and leave no more groups pending than come after it{then}"
            ),
        ),
        Lack::Commit { wait: None } => {
            (None, None, format!("before this use, put {commit} and {} after {it}{then}", wait_for(0)))
        }
        Lack::GroupWait { newer_groups, wait: Some((wait, left)) } => (
            Some(marked(wait, format!("leaves the latest {} pending", counted(*left, "group")))),
            Some(format!("{} committed between the group of {it} and that wait", were(*newer_groups))),
            format!(
                "wait with {}, or commit the later groups, even empty ones, before the wait{then}",
                wait_for(*newer_groups)
            ),
        ),
        Lack::GroupWait { newer_groups, wait: None } => {
            (None, None, format!("before this use, wait for {it} with {}{then}", wait_for(*newer_groups)))
        }
        Lack::FullWait { wait } => (
            Some(marked(wait, "waits only until the source has been read".into())),
            None,
            format!("drop `.read` from the wait{then}"),
        ),
    }
}

fn were(groups: u32) -> String {
    match groups {
        0 => "no group was".into(),
        1 => "only 1 group was".into(),
        _ => format!("only {groups} groups were"),
    }
}
