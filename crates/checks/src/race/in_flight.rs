//! What a debugger shows of the asynchronous operations that no thread of a block has waited for.

use super::Detector;
use super::operations::Operation;
use findings::{AsyncWork, InFlight, ThreadId};
use vgpu::observer::BlockId;
use vgpu::{LaunchState, Object, Site};

impl Detector {
    /// In the order of their issue.
    pub fn in_flight(&self, launch: &LaunchState, block: BlockId) -> Vec<(InFlight, Site)> {
        let (agents, known) = (&self.agents[block.slot], self.orders[block.slot].known_to_any());
        let copies: Vec<Operation> = self.copies[block.slot].as_operations().collect();
        let all = agents.operations().filter(|(operation, _)| !operation.is_known_to(&known));
        let mut all: Vec<(&Operation, Option<&Object>)> = all.chain(copies.iter().map(|copy| (copy, None))).collect();
        all.sort_by_key(|(it, object)| {
            (it.stamp.time(), it.stamp.site(), it.stamp.thread(), it.kind as u8, object.is_some(), it.hull().start)
        });
        let describe = |(operation, object): (&Operation, Option<&Object>)| {
            let (stamp, start) = (operation.stamp, operation.hull().start);
            let (object, offset) = match object {
                Some(object) => (Some(launch.describe(object)), start),
                None => launch.within_shared_variable(start),
            };
            let thread = ThreadId {
                block: launch.geometry.block_coordinates(stamp.block.into()),
                thread: launch.geometry.thread_coordinates(stamp.thread()),
            };
            let (work, kind) = (launch.async_work(stamp.site()).unwrap_or(AsyncWork::Copy), operation.kind);
            let bytes = operation.ranges.iter().map(|range| range.end - range.start).sum();
            (InFlight { work, kind, object, offset, bytes, thread }, stamp.site())
        };
        all.into_iter().map(describe).collect()
    }
}
