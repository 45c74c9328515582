//! Literals and constant expressions, which follow C's precedence.

use super::{Parser, Result, Token};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    Signed(i64),
    Unsigned(u64),
    F32(u32),
    F64(u64),
}

const WARP_SIZE: i64 = 32;

impl Constant {
    pub fn integer(self) -> Option<i64> {
        match self {
            Constant::Signed(value) => Some(value),
            Constant::Unsigned(value) => Some(value as i64),
            Constant::F32(_) | Constant::F64(_) => None,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Constant::Signed(value) => value as f64,
            Constant::Unsigned(value) => value as f64,
            Constant::F32(bits) => f32::from_bits(bits).into(),
            Constant::F64(bits) => f64::from_bits(bits),
        }
    }

    fn from_literal(text: &str) -> Option<Constant> {
        let (digits, radix) = match text.as_bytes() {
            [b'0', b'f' | b'F', ..] if text.len() == 10 => {
                return u32::from_str_radix(&text[2..], 16).ok().map(Constant::F32);
            }
            [b'0', b'd' | b'D', ..] if text.len() == 18 => {
                return u64::from_str_radix(&text[2..], 16).ok().map(Constant::F64);
            }
            [b'0', b'x' | b'X', ..] => (&text[2..], 16),
            [b'0', b'b' | b'B', ..] => (&text[2..], 2),
            bytes if bytes.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
                return text.parse::<f64>().ok().map(|value| Constant::F64(value.to_bits()));
            }
            [b'0', ..] => (text, 8),
            _ => (text, 10),
        };
        let value = u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()?;
        Some(match i64::try_from(value) {
            Ok(value) if !digits.ends_with('U') => Constant::Signed(value),
            _ => Constant::Unsigned(value),
        })
    }

    fn negated(self) -> Constant {
        match self {
            Constant::Signed(value) => Constant::Signed(value.wrapping_neg()),
            Constant::Unsigned(value) => Constant::Unsigned(value.wrapping_neg()),
            Constant::F32(bits) => Constant::F32(bits ^ 1 << 31),
            Constant::F64(bits) => Constant::F64(bits ^ 1 << 63),
        }
    }

    /// `None` for a division by zero, or an operator that floats do not have.
    fn apply(self, operator: &str, other: Constant) -> Option<Constant> {
        let Some((left, right)) = self.integer().zip(other.integer()) else {
            let (left, right) = (self.float(), other.float());
            let value = match operator {
                "+" => left + right,
                "-" => left - right,
                "*" => left * right,
                "/" => left / right,
                _ => return compare(operator, left, right),
            };
            return Some(Constant::F64(value.to_bits()));
        };
        let is_unsigned = |constant| matches!(constant, Constant::Unsigned(_));
        let unsigned = is_unsigned(self) || (is_unsigned(other) && !matches!(operator, "<<" | ">>"));
        let widen = |value: i64| if unsigned { i128::from(value as u64) } else { i128::from(value) };
        let (left, right) = (widen(left), widen(right));
        let value = match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left.wrapping_mul(right),
            "/" => left.checked_div(right)?,
            "%" => (left as u64).checked_rem(right as u64)?.into(),
            "<<" => left << (right & 63),
            ">>" => left >> (right & 63),
            "&" => left & right,
            "|" => left | right,
            "^" => left ^ right,
            "&&" => (left != 0 && right != 0).into(),
            "||" => (left != 0 || right != 0).into(),
            _ => return compare(operator, left, right),
        };
        Some(if unsigned { Constant::Unsigned(value as u64) } else { Constant::Signed(value as i64) })
    }
}

fn compare<T: PartialOrd>(operator: &str, left: T, right: T) -> Option<Constant> {
    let holds = match operator {
        "<" => left < right,
        ">" => left > right,
        "<=" => left <= right,
        ">=" => left >= right,
        "==" => left == right,
        "!=" => left != right,
        _ => return None,
    };
    Some(Constant::Signed(holds.into()))
}

/// A binary operator and how tightly it binds.
fn binary_operator(token: Token<'_>) -> Option<(&str, u8)> {
    Some(match token {
        Token::Punctuation(b'*') => ("*", 10),
        Token::Punctuation(b'/') => ("/", 10),
        Token::Punctuation(b'%') => ("%", 10),
        Token::Punctuation(b'+') => ("+", 9),
        Token::Punctuation(b'-') => ("-", 9),
        Token::Punctuation(b'<') => ("<", 7),
        Token::Punctuation(b'>') => (">", 7),
        Token::Punctuation(b'&') => ("&", 5),
        Token::Punctuation(b'^') => ("^", 4),
        Token::Punctuation(b'|') => ("|", 3),
        Token::Operator(operator) => match operator {
            "<<" | ">>" => (operator, 8),
            "<=" | ">=" => (operator, 7),
            "==" | "!=" => (operator, 6),
            "&&" => (operator, 2),
            _ => (operator, 1),
        },
        _ => return None,
    })
}

impl Parser<'_> {
    /// A plain literal, as directives take them.
    pub(super) fn unsigned(&mut self) -> Result<u32> {
        let Token::Number(text) = self.token else { return self.expected("a number") };
        let value = Constant::from_literal(text).and_then(Constant::integer).and_then(|it| u32::try_from(it).ok());
        let Some(value) = value else { return self.expected("an integer of 32 bits") };
        self.advance();
        Ok(value)
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let constant = self.constant()?;
        self.as_integer(constant)
    }

    /// The `+ 4` or `- 4` after a name, or zero.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if self.at(b'+') || self.at(b'-') { self.integer() } else { Ok(0) }
    }

    pub(super) fn constant(&mut self) -> Result<Constant> {
        let value = self.binary(0)?;
        if !self.eat(b'?') {
            return Ok(value);
        }
        let if_true = self.nested(Self::constant)?;
        self.expect(b':')?;
        let if_false = self.nested(Self::constant)?;
        Ok(if self.as_integer(value)? != 0 { if_true } else { if_false })
    }

    fn as_integer(&self, constant: Constant) -> Result<i64> {
        constant.integer().map_or_else(|| self.error("expected an integer, found a float"), Ok)
    }

    fn binary(&mut self, looser_than: u8) -> Result<Constant> {
        let mut left = self.unary()?;
        while let Some((operator, binding)) = binary_operator(self.token)
            && binding > looser_than
        {
            self.advance();
            let right = self.nested(|parser| parser.binary(binding))?;
            let Some(value) = left.apply(operator, right) else {
                return self.error(format!("`{operator}` has no value for these operands"));
            };
            left = value;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Constant> {
        let value = match self.token {
            Token::Number(text) => Constant::from_literal(text),
            Token::Name("WARP_SZ") => Some(Constant::Signed(WARP_SIZE)),
            Token::Punctuation(operator @ (b'+' | b'-' | b'!' | b'~' | b'(')) => {
                self.advance();
                return self.nested(|parser| parser.after_prefix(operator));
            }
            _ => None,
        };
        let Some(value) = value else { return self.expected("a constant") };
        self.advance();
        Ok(value)
    }

    fn after_prefix(&mut self, operator: u8) -> Result<Constant> {
        if operator == b'(' {
            return self.after_parenthesis();
        }
        let operand = self.unary()?;
        Ok(match operator {
            b'-' => operand.negated(),
            b'!' => Constant::Signed((self.as_integer(operand)? == 0).into()),
            b'~' => Constant::Unsigned(!self.as_integer(operand)? as u64),
            _ => operand,
        })
    }

    fn after_parenthesis(&mut self) -> Result<Constant> {
        let Token::Directive(cast @ ("s64" | "u64")) = self.token else {
            let value = self.constant()?;
            self.expect(b')')?;
            return Ok(value);
        };
        self.advance();
        self.expect(b')')?;
        let operand = self.unary()?;
        let value = self.as_integer(operand)?;
        Ok(if cast == "s64" { Constant::Signed(value) } else { Constant::Unsigned(value as u64) })
    }
}
