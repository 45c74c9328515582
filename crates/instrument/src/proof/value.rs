//! What is known of one thread's register: some of its bits, and the object that it is an offset into.

use ptx::{Instruction, Modifier, Opcode, Space, Type};
use ptx_analysis::integers::integer_result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// Zero where they are unknown.
    pub bits: u64,
    pub unknown: u64,
    /// With one, only the low 32 bits of the offset have a meaning.
    pub base: Option<Base>,
    /// What a step of the block's index along each axis adds, and then the most that all of them add. With any, no bit is
    /// unknown, and the sum stays below [`MAX_SHIFTED`].
    pub steps: [u32; 4],
}

/// The start of an object, of which only the alignment is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Base {
    pub object: u16,
    pub aligned_bits: u8,
    /// Absent for a generic address of shared memory.
    pub space: Option<Space>,
}

pub const MAX_SHIFTED: u64 = 1 << 31;

pub const UNKNOWN: Value = Value { unknown: u64::MAX, ..Value::of(0) };
/// No shared object is as large, so adding such an offset to a base cannot wrap.
pub const SMALL_OFFSET: u64 = 1 << 20;

impl Value {
    pub const fn of(bits: u64) -> Value {
        Value { bits, unknown: 0, base: None, steps: [0; 4] }
    }

    pub fn known(self) -> Option<u64> {
        if self.unknown == 0 && self.base.is_none() && !self.is_shifted() { Some(self.bits) } else { None }
    }

    pub fn highest(self) -> u64 {
        self.bits | self.unknown
    }

    fn is_shifted(self) -> bool {
        self.steps != [0; 4]
    }

    /// The steps change only the bits from this one on.
    fn lowest_shifted_bit(self) -> u32 {
        self.steps.iter().fold(0, |all, &step| all | u64::from(step)).trailing_zeros()
    }

    /// The result is the same for all blocks.
    pub fn forgetting(self, mask: u64) -> Value {
        let mask = mask | u64::MAX.unbounded_shl(self.lowest_shifted_bit());
        Value { bits: self.bits & !mask, unknown: self.unknown | mask, base: self.base, steps: [0; 4] }
    }

    /// Stands for both.
    pub fn join(self, other: Value) -> Value {
        if self == other {
            self
        } else if self.base == other.base {
            self.forgetting(other.forgetting(0).unknown | (self.bits ^ other.bits))
        } else {
            UNKNOWN
        }
    }

    pub fn may_equal(self, other: Value) -> bool {
        (self.bits ^ other.bits) & !(self.unknown | other.unknown) == 0
    }

    /// Applies a function that only moves bits.
    fn moved(self, function: impl Fn(u64) -> u64) -> Value {
        Value { bits: function(self.bits), unknown: function(self.unknown), ..self }
    }

    /// The low bits, with zeros above them.
    pub fn truncated(self, width: u32) -> Value {
        match self.base {
            _ if width < 32 && self.is_shifted() => self.forgetting(0).truncated(width),
            Some(_) if width < 32 => UNKNOWN.truncated(width),
            Some(base) if width < 64 && base.space != Some(Space::Shared) => UNKNOWN.truncated(width),
            Some(_) => self.moved(|bits| bits as u32 as u64),
            None if width > 64 => UNKNOWN,
            None => self.moved(|bits| bits & u64::MAX >> (64 - width.max(1))),
        }
    }

    /// The 64 bits of the number that the low ones stand for in the type.
    pub fn extended(self, ty: Type) -> Value {
        let (low, unused) = (self.truncated(ty.bits()), 64 - ty.bits().clamp(1, 64));
        if ty.is_signed() && low.base.is_none() {
            low.moved(|it| ((it << unused) as i64 >> unused) as u64)
        } else {
            low
        }
    }

    /// An address, with the offset in its instruction.
    pub fn at(self, offset: i64) -> Value {
        Value { steps: self.steps, ..Value { steps: [0; 4], ..self }.plus(Value::of(offset as u64)) }
    }

    /// Neither is shifted.
    pub fn plus(self, other: Value) -> Value {
        if self.base.is_some() && other.base.is_some() {
            return UNKNOWN;
        }
        let lowest = self.bits.wrapping_add(other.bits);
        let highest = lowest.wrapping_add(self.unknown).wrapping_add(other.unknown);
        let sum = Value { base: self.base.or(other.base), ..Value::of(lowest) };
        sum.forgetting((lowest ^ highest) | self.unknown | other.unknown)
    }

    fn inverted(self) -> Value {
        Value::of(!self.bits).forgetting(self.unknown)
    }

    fn times(self, other: Value) -> Value {
        let (factor, rest) = if self.unknown == 0 { (self, other) } else { (other, self) };
        if factor.unknown != 0 {
            let zeros = self.highest().trailing_zeros() + other.highest().trailing_zeros();
            return Value::of(0).forgetting(u64::MAX.unbounded_shl(zeros));
        }
        let set_bits = (0..64 - factor.bits.leading_zeros()).filter(|bit| factor.bits >> bit & 1 == 1);
        set_bits.fold(Value::of(0), |sum, bit| sum.plus(rest.moved(|it| it << bit)))
    }
}

/// An instruction that computes one integer or predicate from at most three.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    instruction: &'a Instruction,
    /// Of the inputs.
    ty: Type,
    result_ty: Option<Type>,
    count: usize,
    is_high: bool,
}

impl<'a> Operation<'a> {
    pub fn of(instruction: &'a Instruction) -> Option<Operation<'a>> {
        let is_integer = |ty: Type| !ty.is_float() && (1..=64).contains(&ty.bits());
        let is_packed = |ty: Type| matches!(ty, Type::U16x2 | Type::S16x2);
        let count = instruction.inputs().len();
        let is_plain = instruction.effects().is_pure
            && instruction.types().all(|ty| is_integer(ty) && !is_packed(ty))
            && !instruction.modifiers().any(|it| matches!(it, Modifier::Sat | Modifier::Relu))
            && count <= 3;
        let (ty, is_high) = (instruction.types().last()?, instruction.has(Modifier::Hi));
        let result_ty = if instruction.has(Modifier::Wide) { None } else { instruction.ty() };
        is_plain.then_some(Operation { instruction, ty, result_ty, count, is_high })
    }

    pub fn apply(&self, inputs: [Value; 3]) -> Value {
        let result = match self.instruction.opcode {
            Opcode::Mov => inputs[0],
            Opcode::Selp => match inputs[2].known() {
                Some(choice) => inputs[usize::from(choice == 0)],
                None => inputs[0].join(inputs[1]),
            },
            Opcode::Cvta => self.converted(inputs[0]).unwrap_or(UNKNOWN),
            _ if inputs.iter().any(|it| it.is_shifted()) => {
                return self.on_shifted(inputs).unwrap_or_else(|| self.apply(inputs.map(|it| it.forgetting(0))));
            }
            _ if inputs.iter().any(|it| it.base.is_some()) => self.on_addresses(inputs).unwrap_or(UNKNOWN),
            _ => self.on_numbers(inputs).unwrap_or(UNKNOWN),
        };
        self.result_ty.map_or(result, |ty| result.extended(ty))
    }

    fn converted(&self, address: Value) -> Option<Value> {
        let base = address.base?;
        let space = match (self.instruction.space()?, self.instruction.has(Modifier::To), base.space) {
            (Space::Global, _, Some(Space::Global)) => base.space,
            (Space::Shared, true, None) => Some(Space::Shared),
            (Space::Shared, false, Some(Space::Shared)) => None,
            _ => return None,
        };
        Some(Value { base: Some(Base { space, ..base }), ..address })
    }

    /// `None` unless the result is that of the first block, plus steps.
    fn on_shifted(&self, inputs @ [a, b, c]: [Value; 3]) -> Option<Value> {
        let in_first_block = inputs.map(|it| Value { steps: [0; 4], ..it });
        let number = |value: Value| Some(value.extended(self.ty).known()? as i64);
        let step = |at: usize| {
            let [x, y, z] = inputs.map(|it| i64::from(it.steps[at]));
            let over = |divisor: i64| (a.base.is_none() && x.checked_rem(divisor)? == 0).then(|| x / divisor);
            let power = || Some(1_i64 << b.truncated(32).known().filter(|&amount| amount < 31)?);
            let changes_only_low_bits = |bits: i64| bits >> a.lowest_shifted_bit().min(31) == 0;
            match self.instruction.opcode {
                Opcode::Cvt => Some(x),
                Opcode::Add => Some(x + y),
                Opcode::Sub => Some(x - y),
                Opcode::Mul | Opcode::Mad => match number(b) {
                    Some(factor) => x.checked_mul(factor)?.checked_add(z),
                    None => y.checked_mul(number(a)?)?.checked_add(z),
                },
                Opcode::Shl => Some(x * power()?),
                Opcode::Shr => over(power()?),
                Opcode::Div => over(number(b).filter(|&divisor| divisor > 0)?),
                Opcode::Rem => over(number(b).filter(|&divisor| divisor > 0)?).map(|_| 0),
                Opcode::Or if changes_only_low_bits(number(b)?) => Some(x),
                Opcode::And if changes_only_low_bits(!number(b)? & i64::from(i32::MAX)) => Some(x),
                _ => None,
            }
        };
        if self.instruction.opcode == Opcode::Or && !a.is_shifted() && b.is_shifted() {
            return self.on_shifted([b, a, c]);
        }
        let mut result = self.apply(in_first_block);
        if result.base.is_some() {
            result = result.truncated(64);
        }
        for at in 0..4 {
            result.steps[at] = step(at)?.try_into().ok()?;
        }
        let highest = result.bits.checked_add(result.steps[3].into())?;
        let is_wide_enough = self.instruction.types().all(|ty| ty.bits() >= 32);
        (is_wide_enough && !self.is_high && result.unknown == 0 && highest < MAX_SHIFTED).then_some(result)
    }

    fn on_addresses(&self, [a, b, c]: [Value; 3]) -> Option<Value> {
        let offset = |value: Value| Value { base: None, ..value };
        let on_offsets = || self.on_numbers([a, b, c].map(offset));
        let in_base = |base| Some(Value { base: Some(base), ..on_offsets()? });
        let is_below_alignment = |bits: u64, base: Base| bits as u32 >> base.aligned_bits == 0;
        let is_small = |value: Value| value.highest() < SMALL_OFFSET;
        match (self.instruction.opcode, a.base, b.base, c.base) {
            _ if self.ty.bits() < 32 || self.is_high => None,
            (Opcode::Add | Opcode::Sub, Some(base), None, _) | (Opcode::Add, None, Some(base), _) => in_base(base),
            (Opcode::Mad, None, None, Some(base)) => in_base(base),
            (Opcode::Cvt, ..) => Some(a.truncated(self.ty.bits())),
            (Opcode::Or | Opcode::Xor, Some(base), None, _) if is_below_alignment(b.highest(), base) => in_base(base),
            (Opcode::And, Some(base), None, _) if is_below_alignment(!b.bits, base) => in_base(base),
            (Opcode::Sub, ..) if a.base == b.base && self.ty.bits() == 32 => on_offsets(),
            (Opcode::Setp, ..) if a.base == b.base && self.ty.bits() == 32 && is_small(a) && is_small(b) => {
                on_offsets()
            }
            _ => None,
        }
    }

    fn on_numbers(&self, inputs: [Value; 3]) -> Option<Value> {
        let exact = |bits: [u64; 3]| Some(Value::of(integer_result(self.instruction, bits, self.count)? as u64));
        let [a, b] = [inputs[0].extended(self.ty), inputs[1].extended(self.ty)];
        let amount = || u32::try_from(inputs[1].truncated(32).known()?).ok();
        Some(match self.instruction.opcode {
            Opcode::Add => a.plus(b),
            Opcode::And => Value::of(a.bits & b.bits).forgetting((a.highest() & b.highest()) ^ (a.bits & b.bits)),
            Opcode::Or => Value::of(a.bits | b.bits).forgetting((a.highest() | b.highest()) ^ (a.bits | b.bits)),
            Opcode::Xor => Value::of(a.bits ^ b.bits).forgetting(a.unknown | b.unknown),
            Opcode::Shl => amount().map(|amount| a.moved(|bits| bits.unbounded_shl(amount)))?,
            _ if inputs.iter().all(|it| it.unknown == 0) => exact(inputs.map(|it| it.bits))?,
            Opcode::Cvt if self.count == 1 => a,
            Opcode::Not => a.inverted(),
            Opcode::Sub => a.inverted().plus(b).inverted(),
            Opcode::Mul if !self.is_high => a.times(b),
            Opcode::Mad if !self.is_high => a.times(b).plus(inputs[2]),
            Opcode::Shr if self.ty.is_signed() => amount().map(|by| a.moved(|it| (it as i64 >> by.min(63)) as u64))?,
            Opcode::Shr => amount().map(|amount| a.moved(|bits| bits.unbounded_shr(amount)))?,
            Opcode::Bfe if !self.ty.is_signed() => {
                let [start, length] = [inputs[1].known()?, inputs[2].known()?].map(|it| u32::from(it as u8));
                a.moved(|bits| bits.unbounded_shr(start) & !u64::MAX.unbounded_shl(length))
            }
            Opcode::Rem if !self.ty.is_signed() => {
                Value::of(0).forgetting(u64::MAX.unbounded_shr(b.known()?.checked_sub(1)?.leading_zeros()))
            }
            Opcode::Setp if self.instruction.modifiers().any(|it| matches!(it, Modifier::Eq | Modifier::Ne)) => {
                exact([a.bits, b.bits, 0]).filter(|_| !a.may_equal(b))?
            }
            // With known signs, the extremes decide an order.
            Opcode::Setp if (a.unknown | b.unknown) >> 63 == 0 => {
                exact([a.bits, b.highest(), 0])?.join(exact([a.highest(), b.bits, 0])?)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against the exact result for one choice of the unknown bits and of the object's place.
    #[test]
    fn a_result_stands_for_all_that_its_inputs_could_give() {
        let with_two =
            "add.s32 add.s64 sub.s32 sub.u64 and.b32 or.b32 xor.b32 shl.b32 shr.s32 shr.u32 shr.s64 rem.u32 div.s32
            mul.lo.s32 mul.wide.s32 mul.wide.u16 mul.hi.u32 min.s32 setp.lt.s32 setp.ge.u32 setp.ne.s32 setp.eq.u64
            setp.le.u64 setp.hi.u32";
        let forms = (with_two.split_whitespace().map(|it| format!("{it} r, r, r")))
            .chain(["not.b32", "cvt.s64.s32", "cvt.u32.u64", "cvt.s32.s16"].map(|it| format!("{it} r, r")))
            .chain(["mad.lo.s32", "mad.wide.u32", "bfe.u32"].map(|it| format!("{it} r, r, r, r")));
        let mut state = 1_u64;
        let mut random = move || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            [state.rotate_left(20), state >> 59, state >> 52, !(state >> 58), 0][(state >> 33) as usize % 5]
        };
        for form in forms {
            let module =
                ptx::parse(&format!(".version 8.0 .target sm_90 .entry k() {{ .reg .b64 r; {form}; }}")).unwrap();
            let instruction = module.functions[0].instructions().next().unwrap();
            let operation = Operation::of(instruction).unwrap();
            for _ in 0..4000 {
                let (start, block) = (random() % 0x1000 * 64, random() % 100);
                let mut real = [0; 3];
                let mut inputs = [Value::of(0); 3];
                for (real, input) in real.iter_mut().zip(&mut inputs).take(operation.count) {
                    *real = random();
                    *input = Value::of(*real).forgetting(random());
                    if random() % 7 == 1 {
                        input.base = Some(Base { object: 0, aligned_bits: 6, space: Some(Space::Shared) });
                        (*input, *real) = (input.truncated(32), real.wrapping_add(start));
                    } else if *real < 1 << 20 && random() % 3 == 1 {
                        let step = 1 << (random() % 12) as u32;
                        *input = Value { steps: [step, 0, 0, 99 * step], ..Value::of(*real) };
                        *real += u64::from(step) * block;
                    }
                }
                let Some(exact) = integer_result(instruction, real, operation.count) else { continue };
                let result = operation.apply(inputs);
                let exact = exact - i128::from(result.steps[0]) * i128::from(block);
                let exact = match result.base {
                    Some(_) => Value::of((exact as u64).wrapping_sub(start)).truncated(32),
                    None => Value::of(exact as u64),
                };
                let result = if result.base.is_some() { result.truncated(32) } else { result };
                assert!(result.may_equal(exact), "{form} of {inputs:x?} is {result:x?}, but {real:x?} give {exact:x?}");
            }
        }
    }
}
