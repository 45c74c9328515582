//! One kernel launch with its code and memory, and the file that holds it. Nothing here knows how kernels run.

#![forbid(unsafe_code)]

mod file;
mod gather;
mod validate;

pub use file::{ReadError, has_magic};
pub use gather::{Found, GatherError, Memory, reached_variables};

use findings::{Dim3, HostStack, LaunchShape, MemoryObject, SourceFrame};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Memory is stored in pieces of at most this size, and a piece of zeros is left out.
pub const PIECE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// The name of the device that it was captured on.
    pub device: String,
    /// The virtual GPU's options, unless the device was real.
    pub virtual_gpu: Option<VirtualGpu>,
    /// The texts that the kernel's module is linked from.
    pub ptx: Vec<String>,
    /// The launch's number in its run.
    pub number: u64,
    pub shape: LaunchShape,
    pub cluster: Dim3,
    pub cooperative: bool,
    pub resident_blocks: u32,
    pub stack_limit: u64,
    pub arguments: Vec<u8>,
    /// The words among the arguments that pointed to the host's own memory.
    pub host_pointers: Vec<u64>,
    pub stack: HostStack,
    /// In order of address.
    pub regions: Vec<Region>,
    /// What the addresses in the host stacks stand for.
    pub frames: BTreeMap<u64, SourceFrame>,
    /// The lines that reports and the debugger may show, by file and number.
    pub sources: BTreeMap<String, BTreeMap<u32, String>>,
    /// What the pieces refer to.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VirtualGpu {
    pub model: String,
    pub seed: u64,
    pub max_steps: Option<u64>,
    pub heap_limit: u64,
}

/// An allocation or a variable, as it was before the launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub object: MemoryObject,
    /// Its index among the linked module's variables.
    pub variable: Option<u32>,
    pub is_freed: bool,
    /// Bytes below this are defined. The others are undefined unless a piece says otherwise.
    pub defined_prefix: u64,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// Counted from the start of its region.
    pub offset: u64,
    pub length: usize,
    /// Where its bytes start in [`Capture::bytes`].
    pub data: usize,
    /// Where as many bytes start that have a set bit for each defined one. Absent if all are defined.
    pub defined: Option<usize>,
}

impl Capture {
    /// A piece's bytes, and which of their bits are defined unless all are.
    pub fn contents(&self, piece: &Piece) -> (&[u8], Option<&[u8]>) {
        let at = |start: usize| &self.bytes[start..][..piece.length];
        (at(piece.data), piece.defined.map(at))
    }

    /// What counts against the size cap.
    pub fn memory_bytes(&self) -> u64 {
        let live = self.regions.iter().filter(|region| !region.is_freed);
        live.fold(0, |sum, region| sum.saturating_add(region.object.size))
    }
}
