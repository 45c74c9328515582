//! Computes the integer operations that indices and tests of bounds are made of.

use ptx::{Instruction, Modifier, Opcode, Type};

/// The number that the low bits stand for in a type.
pub fn number(bits: u64, ty: Type) -> i128 {
    let unused = 64 - ty.bits().clamp(1, 64);
    if ty.is_signed() { ((bits << unused) as i64 >> unused).into() } else { (bits << unused >> unused).into() }
}

/// The result for the first `count` of the inputs. `None` for an instruction or a form that is not known here.
pub fn integer_result(instruction: &Instruction, bits: [u64; 3], count: usize) -> Option<i128> {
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
        Opcode::Bfe if (1..=u64::from(ty.bits()).saturating_sub(bits[1])).contains(&bits[2]) => {
            a << (128 - bits[1] - bits[2]) >> (128 - bits[2])
        }
        Opcode::Popc => (a as u64).count_ones().into(),
        Opcode::Clz => ((a as u64).leading_zeros() - (64 - ty.bits())).into(),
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
