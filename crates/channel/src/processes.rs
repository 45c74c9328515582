//! The processes whose end would leave something unchecked.
//!
//! Entering and leaving take no lock and no memory, so they are safe in a signal handler and after `vfork`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

pub(crate) const SLOTS: usize = 512;
/// A longer path is cut off.
const PATH_BYTES: usize = 512;
const FREE: u64 = 0;
/// The slot is taken, and its path is being written.
const RESERVED: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has called `exec`, and the new program has not loaded warpgrind's library yet.
    Starting = 1,
    /// It has called `exec` where the new program cannot open the library or the channel.
    OutOfReach,
    /// It has made a CUDA call, and has not exited.
    UsesCuda,
}

#[derive(Debug)]
pub struct Process {
    pub pid: u32,
    pub stage: Stage,
    pub path: PathBuf,
    slot: usize,
}

#[repr(C)]
pub struct ProcessTable {
    /// `FREE`, `RESERVED`, or a `tag`.
    tags: [AtomicU64; SLOTS],
    paths: [[AtomicU8; PATH_BYTES]; SLOTS],
}

fn tag(stage: Stage, pid: u32) -> u64 {
    (stage as u64) << 32 | u64::from(pid)
}

fn replace(word: &AtomicU64, old: u64, new: u64) -> bool {
    word.load(SeqCst) == old && word.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
}

impl ProcessTable {
    /// `path` comes in pieces. False if the table is full.
    pub(crate) fn enter(&self, stage: Stage, path: &[&[u8]]) -> bool {
        let Some(slot) = self.tags.iter().position(|word| replace(word, FREE, RESERVED)) else { return false };
        for (place, &byte) in self.paths[slot].iter().zip(path.iter().copied().flatten().chain(&[0])) {
            place.store(byte, Relaxed);
        }
        self.tags[slot].store(tag(stage, std::process::id()), SeqCst);
        true
    }

    /// Removes the calling process's entries of this stage.
    pub fn leave(&self, stage: Stage) {
        let own = tag(stage, std::process::id());
        for word in &self.tags {
            replace(word, own, FREE);
        }
    }

    /// Removes an entry, and tells whether it was still there.
    pub fn remove(&self, process: &Process) -> bool {
        replace(&self.tags[process.slot], tag(process.stage, process.pid), FREE)
    }

    pub fn list(&self) -> Vec<Process> {
        let entry = |slot: usize| {
            let word = self.tags[slot].load(SeqCst);
            let (pid, stages) = (word as u32, [Stage::Starting, Stage::OutOfReach, Stage::UsesCuda]);
            let stage = stages.into_iter().find(|&stage| tag(stage, pid) == word)?;
            let path = self.paths[slot].iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
            Some(Process { pid, stage, path: OsString::from_vec(path.collect()).into(), slot })
        };
        (0..SLOTS).filter_map(entry).collect()
    }
}
