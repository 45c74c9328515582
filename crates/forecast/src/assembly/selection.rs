//! The machine instructions that stand for one PTX instruction. `bench/microbenchmarks/pipes.cu` has the figures.

use super::facts::Facts;
use crate::memory::Method;
use crate::units::{Amounts, Unit, Unit::*};
use ptx::{Category, Instruction, Modifier, Opcode, Operand, Space, Special as SpecialRegister, Type};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// It needs no instruction: its result is just another name for its inputs.
    #[default]
    Free,
    Compute,
    /// The warp waits for it, since it has branches of its own.
    Stall,
    Load {
        is_global: bool,
        is_read_only: bool,
    },
    Store {
        is_global: bool,
    },
    Atomic,
    AsyncCopy,
    AwaitCopies,
    Barrier,
    Branch,
    /// A branch that becomes predicates on what it skips.
    Predicate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Op {
    pub kind: Kind,
    /// Without what depends on the addresses.
    pub amounts: Amounts,
    /// Cycles until its result can be used. That of an access depends on the addresses.
    pub latency: f64,
    pub method: Method,
}

/// Each of `pipes` takes a turn of the scheduler too.
fn compute(pipes: &[(Unit, f64)], latency: f64) -> Op {
    let mut amounts = Amounts::of(pipes);
    amounts[Issue] += pipes.iter().filter(|(unit, _)| *unit != Issue).map(|(_, count)| count).sum::<f64>();
    Op { kind: Kind::Compute, amounts, latency, method: Method::default() }
}

/// One instruction that holds `unit` for several turns.
fn long(unit: Unit, turns: f64, latency: f64) -> Op {
    Op { amounts: Amounts::of(&[(Issue, 1.0), (unit, turns)]), ..compute(&[], latency) }
}

fn stall(pipes: &[(Unit, f64)], latency: f64) -> Op {
    Op { kind: Kind::Stall, ..compute(pipes, latency) }
}

fn of_kind(kind: Kind, latency: f64) -> Op {
    Op { kind, ..compute(&[(Issue, 1.0)], latency) }
}

fn alu(count: f64) -> Op {
    compute(&[(Alu, count)], 4.5 * count.min(2.0))
}

/// ptxas shares additions and moves between the two pipes that can do them.
pub fn addition(count: f64) -> Op {
    compute(&[(Alu, count / 2.0), (Multiplier, count / 2.0)], 5.0 * count.ceil())
}

pub fn wide_multiplication() -> Op {
    long(Multiplier, 2.0, 5.0)
}

/// Once the reciprocal is known.
pub fn division_by_invariant() -> Op {
    compute(&[(Alu, 8.0), (Multiplier, 5.0)], 64.0)
}

pub fn select(it: &Instruction, facts: &Facts) -> Op {
    let mut op = of_category(it, facts);
    // An instruction has room for the upper half of a double. Any other is moved in, half by half.
    let is_wide = |operand: &&Operand| matches!(operand, Operand::F64(bits) if *bits as u32 != 0);
    if it.ty() == Some(Type::F64) {
        op.amounts[Issue] += 2.0 * it.inputs().iter().filter(is_wide).count() as f64;
    }
    op
}

fn of_category(it: &Instruction, facts: &Facts) -> Op {
    let ty = it.ty().unwrap_or(Type::B32);
    let words = f64::from(ty.bits().div_ceil(32));
    match it.opcode.category() {
        Category::Arithmetic | Category::MultiplyAdd | Category::SignOrExtreme if ty == Type::F64 => of_doubles(it),
        Category::Arithmetic | Category::MultiplyAdd | Category::SignOrExtreme if ty.is_float() => of_floats(it, ty),
        Category::Arithmetic | Category::MultiplyAdd | Category::SignOrExtreme | Category::Carry => {
            of_integers(it, words)
        }
        Category::DotProduct => compute(&[(Multiplier, 1.0)], 4.0),
        Category::BitField => match it.opcode {
            Opcode::Popc | Opcode::Clz | Opcode::Bfind | Opcode::Brev => compute(&[(Special, words)], 17.0),
            Opcode::Bfe | Opcode::Bfi => alu(2.0 * words),
            _ => alu(words),
        },
        Category::Logic if it.opcode == Opcode::Not => Op::default(),
        Category::Shift if it.opcode == Opcode::Shl && matches!(it.inputs(), [_, Operand::Int(_)]) => addition(words),
        Category::Comparison if it.types().any(|ty| ty == Type::F64) => compute(&[(Fp64, 1.0)], 8.0),
        Category::Logic | Category::Shift | Category::Comparison | Category::Selection => alu(words),
        Category::Move => of_move(it, facts, words),
        Category::Conversion => of_conversion(it),
        Category::Video | Category::VideoOnHalves | Category::VideoOnBytes => alu(3.0),
        Category::AddressConversion | Category::Stack | Category::CachePolicy => Op::default(),
        Category::Load | Category::Store | Category::Atomic | Category::MatrixLoad | Category::MatrixStore => {
            of_access(it, facts)
        }
        Category::Texture | Category::Surface => Op {
            kind: Kind::Load { is_global: true, is_read_only: it.opcode.category() == Category::Texture },
            method: Method { is_texture: true, ..Method::default() },
            ..long(Texture, 1.0, 0.0)
        },
        Category::Copy => of_copy(it),
        Category::Mbarrier if it.has(Modifier::TryWait) || it.has(Modifier::TestWait) => {
            Op { kind: Kind::AwaitCopies, ..long(LoadStore, 1.0, 25.0) }
        }
        Category::Mbarrier => long(LoadStore, 1.0, 25.0),
        Category::Branch => of_kind(Kind::Branch, 10.0),
        // With the moves of the arguments.
        Category::Call => Op { kind: Kind::Branch, ..compute(&[(Issue, 3.0)], 20.0) },
        Category::Return | Category::Exit => of_kind(Kind::Branch, 5.0),
        Category::Barrier if it.has(Modifier::Warp) || it.has(Modifier::Arrive) => of_kind(Kind::Compute, 5.0),
        Category::Barrier => Op { kind: Kind::Barrier, ..long(LoadStore, 1.0, 15.0) },
        Category::Fence if it.has(Modifier::Cta) || it.has(Modifier::Proxy) => stall(&[(Issue, 1.0)], 25.0),
        Category::Fence => stall(&[(Issue, 4.0)], 2.0 * crate::device::cycles::L2),
        Category::WarpExchange => match it.opcode {
            Opcode::Shfl => long(LoadStore, 1.0, 24.0),
            Opcode::Redux => compute(&[(Special, 1.0), (Multiplier, 1.0)], 42.0),
            Opcode::Match => compute(&[(Special, 1.0)], 28.0),
            _ => compute(&[(Alu, 1.0)], 13.0),
        },
        Category::Sleep => match it.operands.first().and_then(|it| facts.constant(it)) {
            // A cycle is about half a nanosecond.
            Some(nanoseconds) => stall(&[(Issue, 1.0)], 2.0 * nanoseconds.clamp(0, 1_000_000) as f64),
            _ => stall(&[(Issue, 1.0)], 40.0),
        },
        Category::Matrix => of_matrices(it, facts),
        Category::Multimem
        | Category::TensorMap
        | Category::Discard
        | Category::ImageQuery
        | Category::Breakpoint
        | Category::ActiveMask
        | Category::ClusterLaunch
        | Category::Hint
        | Category::Unknown => of_kind(Kind::Compute, 5.0),
    }
}

fn of_floats(it: &Instruction, ty: Type) -> Op {
    let is_exact = !it.has(Modifier::Approx) && !it.has(Modifier::Full);
    match it.opcode {
        Opcode::Abs | Opcode::Neg => Op::default(),
        Opcode::Min | Opcode::Max | Opcode::Copysign => alu(1.0),
        Opcode::Div if is_exact => stall(&[(Special, 2.0), (Fma, 5.0), (Issue, 4.0)], 58.0),
        Opcode::Rcp if is_exact => stall(&[(Special, 1.0), (Fma, 3.0), (Alu, 3.0), (Issue, 5.0)], 77.0),
        Opcode::Sqrt if is_exact => stall(&[(Special, 1.0), (Fma, 4.0), (Alu, 2.0), (Issue, 4.0)], 56.0),
        Opcode::Sin | Opcode::Cos => compute(&[(Special, 1.0), (Fma, 1.0)], 23.0),
        Opcode::Div => compute(&[(Special, 1.0), (Fma, 3.0), (Alu, 1.0)], 39.0),
        Opcode::Tanh => compute(&[(Special, 1.0)], 17.0),
        Opcode::Rcp | Opcode::Sqrt | Opcode::Rsqrt | Opcode::Ex2 | Opcode::Lg2 if it.has(Modifier::Ftz) => {
            compute(&[(Special, 1.0)], 17.0)
        }
        // Subnormals are scaled before and after.
        Opcode::Rcp | Opcode::Sqrt | Opcode::Rsqrt | Opcode::Ex2 | Opcode::Lg2 => {
            compute(&[(Special, 1.0), (Fma, 2.0), (Alu, 1.0)], 39.0)
        }
        _ => compute(&[(Fma, 1.0)], if ty == Type::F32 { 4.0 } else { 8.0 }),
    }
}

fn of_doubles(it: &Instruction) -> Op {
    let with = |doubles: f64, others: f64, latency| stall(&[(Special, 1.0), (Fp64, doubles), (Issue, others)], latency);
    match it.opcode {
        Opcode::Abs | Opcode::Neg => Op::default(),
        Opcode::Copysign => alu(1.0),
        Opcode::Min | Opcode::Max => compute(&[(Fp64, 1.0), (Alu, 3.0)], 18.0),
        Opcode::Rcp | Opcode::Rsqrt if it.has(Modifier::Ftz) => compute(&[(Special, 1.0)], 17.0),
        Opcode::Div => with(8.0, 11.0, 125.0),
        Opcode::Rcp => with(5.0, 8.0, 74.0),
        Opcode::Sqrt => with(8.0, 12.0, 93.0),
        Opcode::Rsqrt => with(5.0, 9.0, 68.0),
        _ => compute(&[(Fp64, 1.0)], 8.0),
    }
}

fn of_integers(it: &Instruction, words: f64) -> Op {
    let is_long = words > 1.0;
    match it.opcode {
        Opcode::Div | Opcode::Rem if is_long => stall(&[(Special, 3.0), (Multiplier, 60.0), (Alu, 35.0)], 310.0),
        Opcode::Div | Opcode::Rem => compute(&[(Special, 3.0), (Alu, 12.0), (Multiplier, 10.0)], 138.0),
        Opcode::Mul | Opcode::Mad | Opcode::Madc | Opcode::Mul24 | Opcode::Mad24 => match it.has(Modifier::Hi) {
            true if is_long => compute(&[(Multiplier, 8.0), (Alu, 2.0)], 30.0),
            false if is_long => compute(&[(Multiplier, 4.0)], 16.0),
            true => long(Multiplier, 2.0, 9.0),
            false if it.has(Modifier::Wide) => wide_multiplication(),
            false => compute(&[(Multiplier, 1.0)], 4.0),
        },
        Opcode::Min | Opcode::Max | Opcode::Abs => alu(words * words),
        _ => addition(words),
    }
}

fn of_move(it: &Instruction, facts: &Facts, words: f64) -> Op {
    use SpecialRegister::*;
    match (it.result(), it.inputs()) {
        (_, [Operand::Special(NtidX | NtidY | NtidZ | NctaidX | NctaidY | NctaidZ)]) => Op::default(),
        (_, [Operand::Special(_)]) => of_kind(Kind::Compute, 25.0),
        // Where paths meet, the allocator can spare only some of the copies.
        (Some(Operand::Register(result)), _) if facts.writers(*result).len() > 1 => {
            Op { kind: Kind::Free, ..addition(0.5 * words) }
        }
        _ => Op::default(),
    }
}

fn of_conversion(it: &Instruction) -> Op {
    let mut types = it.types();
    let (to, from) = (types.next().unwrap_or(Type::B32), types.next().unwrap_or(Type::B32));
    match (to.is_float(), from.is_float()) {
        _ if to == Type::F64 || from == Type::F64 => compute(&[(Fp64Conversion, 1.0)], 19.0),
        (false, false) if to.bits() <= from.bits() => Op::default(),
        (false, false) if from.is_signed() => alu(1.0),
        (false, false) => Op { kind: Kind::Free, ..addition(0.5) },
        (true, false) if from.bits() == 32 && to == Type::F32 => alu(1.0),
        (true, true) if to.bits() > from.bits() => compute(&[(Fma, 1.0)], 5.0),
        (true, true) if to != from || it.has(Modifier::Sat) => alu(1.0),
        _ => compute(&[(Special, 1.0)], 18.0),
    }
}

fn of_access(it: &Instruction, facts: &Facts) -> Op {
    let (space, ty) = (it.space(), it.ty().unwrap_or(Type::B32));
    let address = it.operands.iter().find(|operand| matches!(operand, Operand::Address(_)));
    let mut is_fixed = true;
    if let Some(address) = address {
        address.for_each_register(&mut |_| is_fixed = false);
    }
    let is_global = space.is_none_or(|space| space == Space::Global);
    let mut method = Method::default();
    let kind = match it.opcode.category() {
        // These are operands of the instructions that use them.
        _ if space == Some(Space::Param) || space == Some(Space::Const) && is_fixed => return Op::default(),
        // The uniform datapath loads it.
        _ if space == Some(Space::Const) && address.is_some_and(|address| !facts.varies(address)) => {
            return of_kind(Kind::Compute, 10.0);
        }
        Category::Atomic => {
            let is_exchange = it.has(Modifier::Cas) || it.has(Modifier::Exch);
            let only_looks =
                it.has(Modifier::Cas) && matches!(it.inputs(), [_, expected, new] if facts.are_equal(expected, new));
            method.can_lock = is_exchange && !only_looks;
            method.is_float = ty.is_float();
            method.loops_in_shared = !is_exchange && (ty.is_float() || ty.bits() > 32);
            let is_uniform = address.is_some_and(|address| !facts.varies(address));
            let can_combine = ty.bits() == 32 || it.operands.last().is_some_and(|value| !facts.varies(value));
            method.is_aggregated =
                is_uniform && can_combine && !is_exchange && !ty.is_float() && !it.has(Modifier::Inc);
            method.skips_l1 = true;
            Kind::Atomic
        }
        Category::Store | Category::MatrixStore => Kind::Store { is_global },
        _ if it.has(Modifier::Store) => Kind::Store { is_global },
        _ => {
            method.skips_l1 = it.order().is_strong() || it.has(Modifier::Cg) || it.has(Modifier::Cv);
            Kind::Load { is_global, is_read_only: it.has(Modifier::Nc) || space == Some(Space::Const) }
        }
    };
    method.is_result_used = facts.is_result_used(it);
    let issue = if method.is_aggregated { 6.0 } else { 1.0 };
    Op { kind, method, ..compute(&[(Issue, issue)], 0.0) }
}

fn of_copy(it: &Instruction) -> Op {
    let awaits_all =
        it.has(Modifier::WaitAll) || it.has(Modifier::WaitGroup) && it.operands.first() == Some(&Operand::Int(0));
    match it.addresses().next() {
        // A wait that leaves groups in flight is for copies of an earlier round, which are taken to have landed.
        None => of_kind(if awaits_all { Kind::AwaitCopies } else { Kind::Compute }, 5.0),
        Some(_) => {
            let method = Method { skips_l1: it.has(Modifier::Cg) || it.has(Modifier::Bulk), ..Method::default() };
            Op { method, ..of_kind(Kind::AsyncCopy, 0.0) }
        }
    }
}

fn of_matrices(it: &Instruction, facts: &Facts) -> Op {
    if it.addresses().next().is_some() {
        return of_access(it, facts);
    }
    let multiply_adds = f64::from(hardware::work::Work::of(it).tensor_flops) / 2.0;
    if multiply_adds == 0.0 {
        return of_kind(Kind::Compute, 5.0);
    }
    // The time of a multiply-add goes with the width of its factors, and doubles take four times that again.
    let bits = it.types().map(Type::bits).min().unwrap_or(16).max(4);
    let work = multiply_adds * f64::from(bits) / 16.0 * if bits == 64 { 4.0 } else { 1.0 };
    let work = if it.has(Modifier::Sp) { work / 2.0 } else { work };
    if it.opcode == Opcode::Wgmma {
        return long(Tensor, work, 0.0);
    }
    let instructions = (work / 2048.0).max(1.0);
    let amounts = Amounts::of(&[(Issue, instructions), (Tensor, work)]);
    Op {
        amounts,
        method: Method { is_warp_product: true, ..Method::default() },
        ..compute(&[], 19.0 + 8.0 * instructions)
    }
}
