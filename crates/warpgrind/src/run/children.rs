//! The processes that the program starts: how long they are waited for, and which of them went unchecked.

use super::channel::Channel;
use crate::binary::{self, Binary};
use crate::paths::short_path;
use channel::Stage;
use findings::{Counter, UncheckedPart};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long the program's end is followed by a wait for the processes that it leaves. They may be daemons.
const WAIT: Duration = Duration::from_secs(2);
const WAIT_WITH_CUDA: Duration = Duration::from_secs(10);

const NOT_ATTACHED: &str = "not-attached";
const LEFT_RUNNING: &str = "left-running";

#[derive(Default)]
pub struct Children {
    /// The programs that ran without warpgrind's library, and whether it was out of their reach.
    unattached: BTreeMap<PathBuf, bool>,
}

/// The process's parent, if it is alive. One that only waits to be reaped is not.
fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The state and the parent follow the name, which is in parentheses and may hold any.
    let mut fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    if ["Z", "X"].contains(&fields.next()?) { None } else { fields.next()?.parse().ok() }
}

fn is_alive(pid: u32) -> bool {
    parent_of(pid).is_some()
}

/// Kills the program if it still runs, the processes that use CUDA, and all that descend from those.
///
/// Parents go first, so that none sees a child fail and acts on that.
pub fn end_all(channel: &Channel, program: Option<u32>) {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let parents: BTreeMap<u32, u32> = ids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
    // The table may list a process that has died, whose id another has got since.
    let users = channel.processes().list().into_iter().filter(|process| {
        process.stage == Stage::UsesCuda
            && fs::read_link(format!("/proc/{}/exe", process.pid)).is_ok_and(|it| it == process.path)
    });
    let (mut left, mut ended) = (Vec::from_iter(users.map(|process| process.pid).chain(program)), BTreeSet::new());
    while let Some(pid) = left.pop() {
        if let Some(process) = Pid::from_raw(pid as i32).filter(|_| ended.insert(pid)) {
            let _ = kill_process(process, Signal::KILL);
            left.extend(parents.iter().filter(|&(_, &parent)| parent == pid).map(|(&child, _)| child));
        }
    }
}

pub fn any_left(channel: &Channel) -> bool {
    channel.has_users(is_alive)
}

/// How long after the program's end the wait for the others ends, as they are now.
pub fn patience(channel: &Channel) -> Duration {
    let has_cuda = channel.processes().list().iter().any(|it| it.stage == Stage::UsesCuda && is_alive(it.pid));
    if has_cuda { WAIT_WITH_CUDA } else { WAIT }
}

impl Children {
    /// Takes the processes that will never attach out of the channel's table, which would fill up otherwise.
    pub fn sweep(&mut self, channel: &Channel) {
        for process in channel.processes().list() {
            if process.stage != Stage::UsesCuda && !is_alive(process.pid) && channel.processes().remove(&process) {
                *self.unattached.entry(process.path).or_default() |= process.stage == Stage::OutOfReach;
            }
        }
    }

    /// What went unchecked in processes other than `program`, whose own end the summary tells.
    pub fn unchecked(mut self, channel: &Channel, program: u32, checks: &[String]) -> Vec<UncheckedPart> {
        self.sweep(channel);
        let mut parts = BTreeSet::new();
        let named = |path: &Path| format!("program {}", short_path(&path.to_string_lossy()));
        for process in channel.processes().list().into_iter().filter(|process| process.pid != program) {
            let (reason, detail) = match process.stage {
                Stage::Starting => continue,
                Stage::OutOfReach => {
                    self.unattached.insert(process.path, true);
                    continue;
                }
                Stage::UsesCuda if is_alive(process.pid) => {
                    (LEFT_RUNNING, "it still ran when warpgrind ended; make its parent wait for it")
                }
                Stage::UsesCuda => ("killed", "it was killed or crashed, so its last work and its leaks were not seen"),
            };
            parts.insert((named(&process.path), reason, detail));
        }
        if !parts.iter().any(|part| part.1 == LEFT_RUNNING) && any_left(channel) {
            let detail = "its CUDA calls from now on are not seen; make its parent wait for it, or end it";
            parts.insert(("a process that the program left running".into(), LEFT_RUNNING, detail));
        }
        for (path, is_out_of_reach) in &self.unattached {
            if let Some(detail) = why_unattached(path, *is_out_of_reach) {
                parts.insert((named(path), NOT_ATTACHED, detail));
            }
        }
        if channel.counter(Counter::ProcessesUntracked) > 0 {
            let detail =
                "there were too many at once, or the system did not let warpgrind follow their starts and ends";
            parts.insert(("some of the program's processes".into(), "untracked", detail));
        }
        let part = |(what, reason, detail): (String, &str, &str)| UncheckedPart {
            what,
            reason: reason.into(),
            checks: checks.to_vec(),
            detail: detail.into(),
        };
        parts.into_iter().map(part).collect()
    }
}

/// `None` for a program that cannot have run kernels, such as a static tool or one that was killed as it started.
fn why_unattached(path: &Path, is_out_of_reach: bool) -> Option<&'static str> {
    if is_out_of_reach {
        Some("it could not open warpgrind's files, as after a change of user or root folder; run warpgrind after that")
    } else if binary::changes_user(path) {
        Some("it is set-user-ID, so neither it nor what it starts loads warpgrind's library; run warpgrind inside it")
    } else if Binary::read(path).is_ok_and(|binary| binary.has_device_code()) {
        Some("it did not load warpgrind's library; it is linked statically, or ended as it started")
    } else {
        None
    }
}
