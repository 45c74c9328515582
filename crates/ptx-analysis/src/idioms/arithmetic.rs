//! Constant propagation with taint, for one instruction. It knows the integer operations that indexes and bounds
//! tests are made of; the result of any other is unknown.

use ptx::{Instruction, Modifier, Opcode, Type};

/// Ordered so that the result of an operation is at least each of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    Known(u64),
    Unknown,
    /// It depends on the read in question.
    Tainted,
}

impl Value {
    /// Stands for both values.
    pub fn or(self, other: Value) -> Value {
        if self == other { self } else { self.max(other).max(Value::Unknown) }
    }

    pub fn map(self, function: impl FnOnce(u64) -> u64) -> Value {
        if let Value::Known(bits) = self { Value::Known(function(bits)) } else { self }
    }
}

/// The number that the low bits stand for in a type.
pub(crate) fn number(bits: u64, ty: Type) -> i128 {
    let unused = 64 - ty.bits().clamp(1, 64);
    if ty.is_signed() { ((bits << unused) as i64 >> unused).into() } else { (bits << unused >> unused).into() }
}

/// The result of a pure instruction.
pub(crate) fn evaluate(instruction: &Instruction, inputs: &[Value]) -> Value {
    use Value::{Known, Unknown};
    let is_logic = instruction.ty() == Some(Type::Pred);
    match (instruction.opcode, inputs) {
        (Opcode::Selp, &[a, b, Known(choice)]) => return [b, a][choice as usize & 1],
        (Opcode::And, [a, b]) if [a, b].contains(&&Known(0)) => return Known(0),
        (Opcode::Or, [a, b]) if is_logic && [a, b].contains(&&Known(1)) => return Known(1),
        _ => {}
    }
    let mut bits = [0; 3];
    for (index, input) in inputs.iter().enumerate() {
        match (*input, bits.get_mut(index)) {
            (Known(known), Some(bits)) => *bits = known,
            _ => return inputs.iter().fold(Unknown, |all, &input| all.max(input)),
        }
    }
    integer_result(instruction, bits, inputs.len()).map_or(Unknown, |result| Known(result as u64))
}

fn integer_result(instruction: &Instruction, bits: [u64; 3], count: usize) -> Option<i128> {
    let (result_type, ty) = (instruction.ty()?, instruction.types().last()?);
    let is_packed = matches!(ty, Type::U16x2 | Type::S16x2) || ty.bits() > 64;
    let is_clamped = instruction.has(Modifier::Sat) || instruction.has(Modifier::Relu);
    if result_type.is_float() || ty.is_float() || is_packed || is_clamped {
        return None;
    }
    let [a, b, _] = bits.map(|bits| number(bits, ty));
    let product = || a.checked_mul(b).map(|it| if instruction.has(Modifier::Hi) { it >> ty.bits() } else { it });
    let result = match instruction.opcode {
        Opcode::Mov | Opcode::Cvt | Opcode::Cvta if count == 1 => a,
        Opcode::Add => a + b,
        Opcode::Sub => a - b,
        Opcode::Neg => -a,
        Opcode::Abs => a.abs(),
        Opcode::Mul => product()?,
        Opcode::Mad => product()?.wrapping_add(bits[2].into()),
        Opcode::Div => a.checked_div(b)?,
        Opcode::Rem => a.checked_rem(b)?,
        Opcode::Min => a.min(b),
        Opcode::Max => a.max(b),
        Opcode::And => a & b,
        Opcode::Or => a | b,
        Opcode::Xor => a ^ b,
        Opcode::Not => !a,
        Opcode::Shl => a << (bits[1] as u32).min(64),
        Opcode::Shr => a >> (bits[1] as u32).min(64),
        Opcode::Bfe if !ty.is_signed() => a >> (bits[1] as u8).min(64) & ((1 << (bits[2] as u8).min(64)) - 1),
        Opcode::Setp if count == 2 => return compare(instruction.modifiers().next()?, a, b).map(i128::from),
        _ => return None,
    };
    Some(if instruction.has(Modifier::Wide) { result } else { number(result as u64, result_type) })
}

fn compare(comparison: Modifier, a: i128, b: i128) -> Option<bool> {
    Some(match comparison {
        Modifier::Eq => a == b,
        Modifier::Ne => a != b,
        Modifier::Lt | Modifier::Lo => a < b,
        Modifier::Le | Modifier::Ls => a <= b,
        Modifier::Gt | Modifier::Hi => a > b,
        Modifier::Ge | Modifier::Hs => a >= b,
        _ => return None,
    })
}
