//! Decides what runs next: among the lanes of a group, the groups of a cluster and the clusters of a launch.

mod barrier;
mod call;
mod cluster;
mod group;
mod meeting;
mod pool;
mod recurrence;
mod scene;
mod spin;
mod stepper;
mod worker;

pub(crate) use pool::Pool;
pub use scene::Scene;
pub(crate) use spin::{Poll, SpinDetector};
pub(crate) use stepper::Stepper;
pub(crate) use worker::{Dispatch, Worker, WorkerCache, WorkerStatus};

use crate::exec::{Block, WorkerState};
use crate::launch::LaunchState;
use crate::observer::Observer;

/// What a group needs from its surroundings.
struct Context<'a> {
    launch: &'a LaunchState,
    worker_state: &'a mut WorkerState,
    observer: &'a mut dyn Observer,
    blocks: &'a mut [Block],
    barriers: &'a mut [barrier::Barriers],
}
