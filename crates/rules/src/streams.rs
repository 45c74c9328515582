//! The default streams, and what they order ("Stream synchronization behavior" in the Runtime API's manual).

use findings::StreamName;

/// The handles of the two default streams.
pub const LEGACY: u64 = 1;
pub const PER_THREAD: u64 = 2;
/// `cudaStreamNonBlocking`
pub const NON_BLOCKING: u32 = 1;

/// What a handle stands for. Zero is the default stream that the program was built for.
pub fn resolve(handle: u64, is_built_per_thread: bool) -> u64 {
    match handle {
        0 if is_built_per_thread => PER_THREAD,
        0 => LEGACY,
        _ => handle,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// Its work waits for that of all blocking streams of its context.
    Legacy,
    /// Its work waits for that of the legacy stream.
    Blocking,
    NonBlocking,
}

impl StreamKind {
    pub fn of(name: &StreamName) -> StreamKind {
        match name {
            StreamName::Legacy => StreamKind::Legacy,
            StreamName::PerThread | StreamName::Created { non_blocking: false, .. } => StreamKind::Blocking,
            StreamName::Created { non_blocking: true, .. }
            | StreamName::Graph
            | StreamName::Child
            | StreamName::Parent
            | StreamName::Dependent
            | StreamName::Prerequisite => StreamKind::NonBlocking,
        }
    }
}
