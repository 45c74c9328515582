//! Where in the program something happened.

use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Return addresses in the checked process, innermost first. The parent symbolises them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostStack(pub Arc<[u64]>);

/// One level of inlining or of a call in device code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceFrame {
    /// Mangled.
    pub function: String,
    /// Absent without line information.
    pub file: Option<String>,
    pub line: u32,
    pub column: u32,
}

/// An instruction in device code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DevicePlace {
    /// Innermost first, and never empty.
    pub frames: Vec<DeviceFrame>,
    pub ptx_line: u32,
    pub instruction: String,
}
