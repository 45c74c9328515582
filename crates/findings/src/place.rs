//! Where in the program something happened.

use crate::{LaunchShape, ScriptArray};
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Return addresses in the checked process, innermost first. The parent symbolises them.
///
/// The stack of a script's launch also carries the arrays that were passed. Stacks are compared without those.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredStack", into = "StoredStack")]
pub struct HostStack(pub Arc<[u64]>, Option<Arc<[ScriptArray]>>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredStack {
    Plain(Arc<[u64]>),
    WithArrays { addresses: Arc<[u64]>, arrays: Arc<[ScriptArray]> },
}

impl HostStack {
    pub fn new(addresses: Arc<[u64]>) -> HostStack {
        HostStack(addresses, None)
    }

    pub fn with_arrays(self, arrays: &[ScriptArray]) -> HostStack {
        HostStack(self.0, if arrays.is_empty() { None } else { Some(arrays.into()) })
    }

    pub fn arrays(&self) -> &[ScriptArray] {
        self.1.as_deref().unwrap_or_default()
    }
}

impl PartialEq for HostStack {
    fn eq(&self, other: &HostStack) -> bool {
        self.0 == other.0
    }
}

impl Eq for HostStack {}

impl Hash for HostStack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl From<StoredStack> for HostStack {
    fn from(stored: StoredStack) -> HostStack {
        match stored {
            StoredStack::Plain(addresses) => HostStack(addresses, None),
            StoredStack::WithArrays { addresses, arrays } => HostStack(addresses, Some(arrays)),
        }
    }
}

impl From<HostStack> for StoredStack {
    fn from(HostStack(addresses, arrays): HostStack) -> StoredStack {
        match arrays {
            None => StoredStack::Plain(addresses),
            Some(arrays) => StoredStack::WithArrays { addresses, arrays },
        }
    }
}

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

/// A launch that a kernel made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceLaunch {
    pub parent: LaunchShape,
    pub place: DevicePlace,
}
