//! What a debugger needs of a checked launch.

use crate::{CheckedLaunch, hang};
use findings::DeviceDefect;
use vgpu::Launch;
use vgpu::observer::Observer;

impl CheckedLaunch {
    pub fn engine(&mut self) -> &mut Launch<impl Observer + use<>> {
        &mut self.launch
    }

    /// The hang or the deadlock of a stepped launch that has stalled.
    pub fn stall(&mut self) -> Option<DeviceDefect> {
        let stalled = self.launch.stalled()?;
        hang::defect(self.launch.state(), stalled)
    }
}
