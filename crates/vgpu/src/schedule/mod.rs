//! Decides what runs next: among the lanes of a group, the groups of a cluster and the clusters of a launch.

mod barrier;
mod call;
mod cluster;
mod group;
mod meeting;
mod pace;
mod pool;
mod recurrence;
mod scene;
mod stepper;
mod worker;

pub(crate) use pace::{Pace, Poll};
pub(crate) use pool::Pool;
pub use scene::Scene;
pub(crate) use stepper::Stepper;
pub(crate) use worker::{Dispatch, Rest, Worker, Workshop};

use crate::exec::{Block, Tools};
use crate::launch::LaunchState;
use crate::observer::Observer;

/// What a group needs from its surroundings.
struct Context<'a> {
    launch: &'a LaunchState,
    tools: &'a mut Tools,
    observer: &'a mut dyn Observer,
    blocks: &'a mut [Block],
    barriers: &'a mut [barrier::Barriers],
}
