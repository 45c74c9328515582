//! The engine's instruction set. It is small: the decoder spells each PTX instruction with one or more of these.

use super::{Maths, Reg, Tests, Watch, Width};
use crate::simd::{Function, Row};
use findings::MemorySpace;
use ptx::{Order, Scope};

pub(crate) struct Op {
    pub kind: Kind,
    pub results: Box<[Reg]>,
    pub sources: Box<[Reg]>,
    /// A copy of the first result and of the first three sources, where the interpreter finds them soonest.
    pub operands: [Reg; 4],
    pub watch: Watch,
    /// Those of `watch`.
    pub tests: Tests,
}

impl Op {
    pub fn new(kind: Kind, results: &[Reg], sources: &[Reg]) -> Op {
        let operands = [Reg::new(0, Width::Absent); 4];
        Op { kind, results: results.into(), sources: sources.into(), operands, watch: Watch::None, tests: Tests::NONE }
    }

    /// Call once registers are allocated.
    pub fn with_operands(mut self) -> Op {
        let (result, sources) = self.operands.split_at_mut(1);
        for (copy, &reg) in result.iter_mut().zip(&self.results).chain(sources.iter_mut().zip(&self.sources)) {
            *copy = reg;
        }
        self
    }

    pub fn set_watch(&mut self, watch: Watch) {
        (self.watch, self.tests) = (watch, watch.tests());
    }
}

/// Targets are block numbers while a function is decoded, and positions in the program afterwards.
#[repr(u8)]
pub(crate) enum Kind {
    Copy,
    /// One result from exactly three sources, on SIMD.
    Compute(OpClass, Function),
    /// A predicate from two. Bit `2a + b` of the table is the result.
    Logic(u8),
    /// Any number of sources and results, lane by lane. For instructions that are rare or intricate.
    General(GeneralFunction),
    Special(ptx::Special),
    /// A kernel argument at a known offset.
    Argument {
        offset: u32,
        size: u32,
        signed: bool,
    },
    /// The address of a byte of the function's local frame.
    LocalAddress(LocalPlace),
    /// The first source is the address; each element has a result.
    Load(Transfer),
    /// Like a load of one element, but unchecked and unobserved. Bytes outside the object read as zero.
    Peek(Transfer),
    /// The address, then a source for each element.
    Store(Transfer),
    /// The address and two operands. The old value is the result, if there is one. Values of 128 bits come in halves.
    Atomic(Transfer, Update),
    Fetch(crate::texture::Fetch),
    /// One that does not release only keeps the host's processor from moving loads across it.
    Fence {
        scope: Scope,
        releases: bool,
    },
    /// Only for observers.
    SpecialFence(crate::observer::SpecialFence),
    /// Only for observers: asynchronous work is done when it is issued.
    GroupStep(crate::observer::Queue, crate::observer::GroupStep),
    /// Only for observers: kernels run one after the other.
    GridStep(crate::observer::GridStep),
    Bulk(Box<BulkCopy>),
    /// Only for the check of a `wgmma`'s registers.
    Fragments(FragmentStep),
    /// Only for the check `numeric`.
    Maths(Maths),
    /// `setmaxnreg`, which may have to wait.
    SetRegisters(u32),
    /// Only for observers: stands before the last of these instructions, whose guard is the source.
    BasicBlock {
        instructions: Box<[super::SourceRef]>,
        is_negated: bool,
    },
    /// Only for the debugger.
    Probe(Probe),
    Jump(u32),
    Branch {
        if_set: u32,
        if_clear: u32,
    },
    BranchTable(Box<[u32]>),
    /// A direct call names a routine; an indirect one has the function's address as its last source.
    Call(Option<u32>),
    Return,
    Exit,
    /// The sources are the barrier's number, its thread count (0 for the whole block) and a vote.
    Barrier {
        waits: bool,
        aligned: bool,
        votes: bool,
    },
    /// How many threads voted at the barrier just passed, and how many of them for it.
    BarrierVotes,
    ClusterArrive {
        releases: bool,
    },
    ClusterWait,
    /// The first source is the mask of the lanes that meet. Every operand has 32 bits.
    Warp(WarpOp),
    ActiveMask,
    Service(Service),
    /// Stops the run by name when it is reached.
    Unsupported(String),
}

/// Registers go by their numbers among those of the program that a `wgmma` can claim.
pub(crate) enum FragmentStep {
    Fence,
    Issue { accumulator: Box<[u32]>, factor: Box<[u32]>, shape: Option<ptx::Modifier> },
    Use { reads: Box<[u32]>, writes: Box<[u32]> },
    Rename { from: Box<[u32]>, to: Box<[u32]> },
}

/// What a probe stands before.
#[derive(Clone, Copy)]
pub(crate) enum Probe {
    /// The ops of one PTX instruction.
    Instruction,
    Access(findings::AccessKind),
}

pub(crate) type GeneralFunction = Box<dyn Fn(&[u64], &mut [u64]) + Send + Sync>;
/// From the mask of the lanes that meet and their operands, to those lanes' results.
pub(crate) type WarpFunction = Box<dyn Fn(u32, &[Row], &mut [Row]) + Send + Sync>;

/// What a computation means for lane patterns, pointer origins and undefined bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpClass {
    Add,
    Subtract,
    Multiply,
    MultiplyWide {
        signed: bool,
    },
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    /// From 32 to 64 bits.
    Widen {
        signed: bool,
    },
    /// From 64 to 32 bits.
    Truncate,
    And,
    Or,
    /// Each bit of the result depends on that bit of the sources alone.
    Bitwise,
    /// The first source if the third is set, or else the second.
    Select,
    /// Compares 32- or 64-bit integers for equality.
    Equality,
    /// Compares 32- or 64-bit integers for order.
    Order {
        signed: bool,
    },
    /// The lesser or the greater of two integers.
    Extreme {
        signed: bool,
        is_min: bool,
    },
    /// The quotient or the remainder of 32-bit integers.
    Divide {
        is_quotient: bool,
    },
    /// Rearranges the bits of the sources in the mask `data`, as the other sources say.
    MovesBits {
        data: u8,
    },
    /// Another spelling of its first source, an address.
    Readdress,
    Integer,
    Float,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// `None` for a generic address.
    pub space: Option<MemorySpace>,
    pub offset: i64,
    /// The bytes of one element: 1, 2, 4 or 8.
    pub element: u32,
    pub count: u32,
    pub signed: bool,
    pub order: Order,
    pub scope: Scope,
}

impl Transfer {
    pub fn global(element: u32, count: u32) -> Transfer {
        let space = Some(MemorySpace::Global);
        Transfer { space, offset: 0, element, count, signed: false, order: Order::Weak, scope: Scope::Device }
    }

    pub fn size(&self) -> u32 {
        self.element * self.count
    }
}

pub(crate) enum Update {
    Add,
    Exchange,
    CompareAndSwap,
    /// The load of a sub-word atomic's loop.
    Read,
    /// From the old value and the two operands to the new value.
    Other(Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>),
    Mbarrier(MbarrierOp),
}

impl Update {
    /// The new value, which may have stray bits above its size.
    #[inline(always)]
    pub fn applied(&self, old: u64, a: u64, b: u64) -> u64 {
        match self {
            Update::Add => old.wrapping_add(a),
            Update::Exchange => a,
            Update::CompareAndSwap if old == a => b,
            Update::CompareAndSwap | Update::Read | Update::Mbarrier(_) => old,
            Update::Other(function) => function(old, a, b),
        }
    }
}

/// The first operand counts arrivals and the second bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MbarrierOp {
    Init,
    Invalidate,
    Expect,
    Complete,
    /// `leaves`: it takes no part in later phases. `covers_copies`: it comes once the thread's `cp.async` have landed.
    Arrive {
        releases: bool,
        leaves: bool,
        covers_copies: bool,
    },
    /// The first operand is a parity, or else the state that an arrival returned.
    Test {
        by_parity: bool,
    },
}

/// How an address register is to be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Addressing {
    /// `None` for a generic address.
    pub space: Option<MemorySpace>,
    pub offset: i64,
}

impl From<Transfer> for Addressing {
    fn from(Transfer { space, offset, .. }: Transfer) -> Addressing {
        Addressing { space, offset }
    }
}

pub(crate) struct BulkCopy {
    pub to: Addressing,
    pub from: Addressing,
    pub source: BulkSource,
    /// Without one, the copy joins a bulk group.
    pub mbarrier: Option<Addressing>,
    pub is_multicast: bool,
    /// With the bytes of an element.
    pub reduction: Option<(Update, u32)>,
}

/// What a bulk copy takes, and the further sources that its op has for that.
pub(crate) enum BulkSource {
    Memory,
    /// How many bytes to leave out at the start and at the end.
    Trimmed,
    /// One bit for each byte of every sixteen.
    Masked,
    /// The elements.
    Registers {
        element: u32,
    },
    /// The map's address, its words, the coordinates and any offsets for im2col.
    Tensor(Box<TensorAccess>),
}

pub(crate) struct TensorAccess {
    pub direction: rules::tensor_map::Direction,
    pub rank: usize,
    pub is_im2col: bool,
    /// The operation, and what it does to each type of element that has it.
    pub reduction: Option<(ptx::Modifier, [Option<Update>; rules::tensor_map::Element::ALL.len()])>,
}

impl BulkCopy {
    pub fn reduces(&self) -> bool {
        self.reduction.is_some() || matches!(&self.source, BulkSource::Tensor(access) if access.reduction.is_some())
    }
}

/// What a kernel does to the tensor map whose address is the source. A release is for all maps, and has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MapStep {
    Change,
    Release,
    Acquire,
}

pub(crate) enum WarpOp {
    Sync,
    /// The sources after the mask are the value, the lane and the clamp. The results are the value and, if asked
    /// for, whether the lane was in range.
    Shuffle(ShuffleMode),
    /// Lanes at different instructions meet if `name` is the same. With `moves_bits` the function is also
    /// applied to the undefined bits; otherwise any undefined operand spoils every result.
    Combine {
        name: String,
        moves_bits: bool,
        function: WarpFunction,
    },
    /// Also orders the lanes' accesses, as `Sync` does.
    Deal(Box<Deal>),
    /// At an asynchronous one, the warps of a warp group meet.
    Product(Box<crate::product::Product>),
}

/// Makes each result of fields of the lanes' sources. A lane's sources, of which there are up to four, count as one
/// number with the first lowest.
#[derive(PartialEq)]
pub(crate) struct Deal {
    /// How many fields share a result equally, and the bits of each. Zeros fill the rest.
    pub parts: usize,
    pub bits: usize,
    /// For each field of each lane of each result, the lane that it comes from and its first bit there.
    pub sources: Vec<[u8; 2]>,
}

impl WarpOp {
    pub fn orders_accesses(&self) -> bool {
        matches!(self, WarpOp::Sync | WarpOp::Deal(_))
    }

    pub fn spans_warp_group(&self) -> bool {
        matches!(self, WarpOp::Product(product) if product.is_asynchronous())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalPlace {
    pub offset: u32,
    /// As in [`super::Origin::Frame`].
    pub array: u32,
}

/// What the device's runtime and its driver do for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Printf,
    /// Its sources are about to be printed.
    UseInPrintf,
    AssertFail,
    Malloc,
    Free,
    Trap,
    Sleep,
    Alloca {
        align: u32,
    },
    StackSave,
    StackRestore,
    Map(MapStep),
    /// Its results are the status and the value.
    Runtime(crate::device_runtime::Call),
}

impl Kind {
    pub fn targets(&self) -> Vec<u32> {
        match self {
            Kind::Jump(target) => vec![*target],
            Kind::Branch { if_set, if_clear } => vec![*if_set, *if_clear],
            Kind::BranchTable(targets) => targets.to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn targets_mut(&mut self) -> Vec<&mut u32> {
        match self {
            Kind::Jump(target) => vec![target],
            Kind::Branch { if_set, if_clear } => vec![if_set, if_clear],
            Kind::BranchTable(targets) => targets.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether lanes can be left waiting at this instruction, or just after it, while others run.
    pub fn parks_lanes(&self) -> bool {
        matches!(
            self,
            Kind::BranchTable(_)
                | Kind::Call(_)
                | Kind::Barrier { .. }
                | Kind::ClusterWait
                | Kind::Warp(_)
                | Kind::SetRegisters(_)
        )
    }

    pub fn ends_block(&self) -> bool {
        matches!(
            self,
            Kind::Jump(_)
                | Kind::Branch { .. }
                | Kind::BranchTable(_)
                | Kind::Return
                | Kind::Exit
                | Kind::Unsupported(_)
        )
    }
}
