//! What a debugger needs of a checked launch.

use crate::{CheckedLaunch, hang};
use findings::{DeviceDefect, InFlight};
use vgpu::observer::{BlockId, Observer};
use vgpu::{Launch, Site};

impl CheckedLaunch {
    pub fn engine(&mut self) -> &mut Launch<impl Observer + use<>> {
        &mut self.launch
    }

    /// `None` unless races are checked.
    pub fn in_flight(&mut self, block: BlockId) -> Option<Vec<(InFlight, Site)>> {
        let launch = self.launch.state().clone();
        Some(self.launch.observer().races.as_ref()?.in_flight(&launch, block))
    }

    /// The hang or the deadlock of a stepped launch that has stalled.
    pub fn stall(&mut self) -> Option<DeviceDefect> {
        let stalled = self.launch.stalled()?;
        hang::defect(self.launch.state(), stalled)
    }
}
