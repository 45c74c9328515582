//! Bulk copies that hardware cannot carry out, and shared memory that may not outlast its use.

use super::Draft;
use super::phrases::verb;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{AccessKind, Dim3, ExitHazard, Kind, MemoryObject, MemorySpace, Severity};

pub fn odd_size(at: &KernelScene, bytes: u32) -> Draft {
    let message = format!("{} a bulk copy of {}", at.threads_do("issue"), counted(bytes, "byte"));
    Draft::new(Kind::Misaligned, message, at.blamed(Focus::Statement).labelled("the size must be a multiple of 16"))
        .places(at.launched())
        .note(at.which_threads())
        .help(format!(
            "copy {} bytes in bulk and the rest with ordinary loads and stores, or pad both buffers",
            bytes / 16 * 16
        ))
}

pub fn multicast_mask(at: &KernelScene, mask: u16, blocks: u32) -> Draft {
    let message = format!("{} a copy to blocks that the cluster does not have", at.threads_do("multicast"));
    let label = format!("the mask is {mask:#06x}, and the cluster has {}", counted(blocks, "block"));
    Draft::new(Kind::InvalidPointer, message, at.blamed(Focus::Statement).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(
            "launch with the size of cluster that the kernel was written for, or set one bit for each of its blocks"
                .to_owned(),
        )
}

pub fn exited_block(
    at: &KernelScene,
    hazard: ExitHazard,
    kind: AccessKind,
    object: Option<&MemoryObject>,
    owner: Dim3,
) -> Draft {
    let memory = at.memory_or_unknown(object, kind);
    let (name, block) = (&memory.phrase, format!("block {}", at.scene.numbering.triple(owner)));
    let (message, help) = match hazard {
        ExitHazard::RemoteAccess => (
            format!("{} {name} of {block}, which may have exited", at.threads_do(verb(kind))),
            "put `cluster.sync()` after the last access to another block's shared memory, in every block",
        ),
        ExitHazard::RemoteArrival => (
            format!("{} on an mbarrier in {name} of {block}, which may have exited", at.threads_do("arrive")),
            "let that block wait for the mbarrier's last phase before it exits, or end the kernel with `cluster.sync()`",
        ),
        ExitHazard::CopyInto => (
            format!("a bulk copy may still be writing {name} when {block} exits"),
            "let a thread of that block wait on the copy's mbarrier before it exits, or do not issue the copy",
        ),
        ExitHazard::CopyOutOf => (
            format!("a bulk copy may still be reading {name} when {block} exits"),
            "end the issuing thread with `cp.async.bulk.commit_group` and `cp.async.bulk.wait_group.read 0`; for a copy to another block, let that block wait for it and then both call `cluster.sync()`",
        ),
    };
    let why = match at.defect.problem.severity() {
        Severity::Error => "a block's shared memory goes to the next block when its last thread exits",
        Severity::Warning => {
            "Hopper finishes a block's own copies first, but nothing promises that, so this is only a warning"
        }
    };
    let blamed = at.blamed(memory.focus(kind)).labelled("nothing keeps the block alive until this is done");
    let mut draft = Draft::new(Kind::UseAfterFree, message, blamed)
        .places(at.launched())
        .note(at.which_threads())
        .note(why.to_owned())
        .help(help.to_owned())
        .about(object, name);
    (draft.finding.facts.access, draft.finding.facts.space) = (Some(kind), Some(MemorySpace::Shared));
    draft
}
