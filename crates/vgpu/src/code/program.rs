//! A kernel and every function that it can reach, decoded into one array.

use super::{Op, Reg, SiteTable, Value};
use crate::memory::Object;
use findings::{MemoryObject, ObjectKind};
use std::ops::Range;
use std::sync::Arc;

/// What a kernel is decoded for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum DecodeMode {
    #[default]
    Plain,
    /// With an op for each basic block.
    Counted,
    /// With probes, and a slot of its own for every register.
    Stepped,
}

impl DecodeMode {
    pub const COUNT: usize = 3;
}

#[derive(Default)]
pub(crate) struct Program {
    pub decode_mode: DecodeMode,
    pub module: Arc<ptx::Module>,
    pub ops: Vec<Op>,
    /// Where threads start. The ops before it are the preamble, whose results are the same in every block.
    pub start: u32,
    /// For each op, where it came from.
    pub sources: Vec<SourceRef>,
    /// For each op, where its set of live slots starts in `live_words`. Lanes rarely stop inside straight code,
    /// so those ops share a set that holds every slot.
    pub live_at: Vec<u32>,
    pub live_words: Vec<u64>,
    /// The kernel first.
    pub routines: Vec<Routine>,
    /// The routines that can be called through a pointer.
    pub routine_by_address: rustc_hash::FxHashMap<u64, u32>,
    /// The module's variables that the code names. They follow the arguments' own object in every launch.
    pub variables: Vec<Arc<Object>>,
    pub shared: SharedLayout,
    pub read: Roots,
    pub written: Roots,
    pub traits: Traits,
    /// What each thread starts with, if `setmaxnreg` changes that.
    pub registers_at_entry: Option<u32>,
    pub sites: SiteTable,
    pub bypasses_caches: std::sync::OnceLock<bool>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SourceRef {
    pub statement: u32,
    pub location: Option<ptx::LocationId>,
}

pub(crate) struct Routine {
    pub function: ptx::FunctionId,
    pub ops: Range<u32>,
    pub parameters: Vec<Reg>,
    pub registers: Vec<Reg>,
    /// Those that arithmetic may read before anything has written them.
    pub unset: Vec<Reg>,
    /// The registers' slots, then the constants'.
    pub initial_values: Vec<Value>,
    pub units: u32,
    /// The most 32-bit registers that are live at once.
    pub pressure: u32,
    pub local_bytes: u32,
    pub local_align: u32,
    /// The bytes in the frame of the variables that can be told apart.
    pub local_arrays: Vec<Range<u32>>,
    /// By the position of the call in the function's body.
    pub format_mismatches: Vec<(usize, findings::FormatMismatch)>,
    /// Whether direct calls can lead from it back to it.
    pub is_recursive: bool,
    /// If it is stepped, where each of the PTX's registers is.
    pub named_registers: Vec<Option<Reg>>,
    pub frame_offsets: rustc_hash::FxHashMap<ptx::LocalId, u32>,
}

/// What a kernel's code can do, which lets the engine and its observers skip work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traits {
    /// Uses the result of an atomic or volatile read, so blocks may wait for each other.
    pub polls: bool,
    /// Has atomic or volatile writes whose order may show in memory: any but additions of integers.
    pub has_ordered_writes: bool,
    pub uses_heap: bool,
    /// Has a fence or a release.
    pub releases: bool,
    /// Has a barrier for a cluster, for a count of threads or for part of a warp.
    pub has_partial_barriers: bool,
    /// Lets a dependent kernel start before it has ended.
    pub triggers: bool,
    pub has_mbarriers: bool,
    /// Has bulk copies or asynchronous products.
    pub has_agents: bool,
    pub has_products: bool,
    /// Has a fence for one state space, which orders more here than the PTX ISA promises.
    pub has_stronger_order: bool,
    /// Changes tensor maps in global memory.
    pub changes_maps: bool,
    pub compares_and_swaps: bool,
    pub takes_parameter_address: bool,
    pub calls_device_runtime: bool,
    /// Launches other grids.
    pub launches: bool,
}

/// Where the addresses of a kernel's global loads, or of its stores, can come from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roots {
    pub anywhere: bool,
    /// Offsets of 8-byte arguments.
    pub arguments: Vec<u32>,
    /// Indexes into the program's variables.
    pub variables: rustc_hash::FxHashSet<u32>,
}

/// Shared variables in order of address, with gaps between them. The last is the dynamic one.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedLayout {
    pub variables: Vec<SharedVariable>,
    /// As the device would lay them out, without our gaps.
    pub static_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct SharedVariable {
    pub name: Option<String>,
    pub start: u32,
    /// `None` for dynamic shared memory.
    pub size: Option<u32>,
}

/// The start of shared memory belongs to the system; cooperative groups keep their scratch space there.
pub(crate) const RESERVED_SHARED_BYTES: u32 = 1024;

impl SharedVariable {
    #[inline]
    pub fn range(&self, dynamic_bytes: u32) -> Range<u32> {
        self.start..self.start + self.size.unwrap_or(dynamic_bytes)
    }

    pub fn describe(&self, dynamic_bytes: u32) -> MemoryObject {
        let kind = if self.size.is_some() { ObjectKind::SharedVariable } else { ObjectKind::DynamicShared };
        describe(kind, self.name.clone(), self.start.into(), self.range(dynamic_bytes).len() as u64)
    }
}

pub(crate) fn describe(kind: ObjectKind, name: Option<String>, address: u64, size: u64) -> MemoryObject {
    MemoryObject { name, ..MemoryObject::new(kind, address, size) }
}

impl Program {
    /// One bit for each slot whose value lanes that wait at `pc` still need.
    #[inline]
    pub fn live_slots(&self, routine: &Routine, pc: u32) -> &[u64] {
        &self.live_from(pc)[..routine.registers.len().div_ceil(64)]
    }

    /// The same, followed by words that mean nothing.
    #[inline]
    pub fn live_from(&self, pc: u32) -> &[u64] {
        &self.live_words[self.live_at[pc as usize] as usize..]
    }

    /// Whether some load has a cache operator with which programs poll, though it is a plain one in the memory model.
    pub fn bypasses_caches(&self) -> bool {
        let instructions = || self.routines.iter().flat_map(|routine| self.module[routine.function].instructions());
        let bypasses = |it: &ptx::Instruction| it.has(ptx::Modifier::Cv) || it.has(ptx::Modifier::Cg);
        *self.bypasses_caches.get_or_init(|| instructions().any(|it| it.opcode == ptx::Opcode::Ld && bypasses(it)))
    }

    pub fn point(&self, pc: u32) -> crate::debug::Point {
        crate::debug::Point { function: self.routine_at(pc).function, statement: self.sources[pc as usize].statement }
    }

    pub fn routine_at(&self, pc: u32) -> &Routine {
        &self.routines[self.routines.partition_point(|routine| routine.ops.end <= pc)]
    }
}
