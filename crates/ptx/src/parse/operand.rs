//! Operands, with their names resolved.

use super::body::Context;
use super::constant::Constant;
use super::scopes::{Binding, VECTOR_ELEMENTS};
use super::{Parser, Result, Token};
use crate::{Address, Base, Opcode, Operand, RegisterId, Special, Word};

const COLOUR_ELEMENTS: [&str; 4] = ["r", "g", "b", "a"];

impl<'a> Parser<'a> {
    pub(super) fn operand(&mut self, context: &mut Context<'a>, opcode: Opcode) -> Result<Operand> {
        match self.token {
            Token::Name(name) if opcode == Opcode::Bra => {
                let label = context.scopes.use_label(name, self.lexer.line);
                self.advance();
                Ok(Operand::Label(label))
            }
            Token::Punctuation(b'(') if opcode == Opcode::Call => {
                self.advance();
                Ok(Operand::List(self.separated_until(b')', |parser| parser.item(context))?.into()))
            }
            Token::Punctuation(b'[') => self.address(context),
            _ => {
                let first = self.value(context)?;
                if self.eat(b'|') { self.pair(context, first) } else { Ok(first) }
            }
        }
    }

    fn pair(&mut self, context: &mut Context<'a>, first: Operand) -> Result<Operand> {
        let second = match self.item(context)? {
            Operand::Register(register) => Some(register),
            Operand::Sink => None,
            _ => return self.error("expected a predicate after `|`"),
        };
        match first {
            Operand::Register(register) => Ok(Operand::Pair(Some(register), second)),
            Operand::Sink => Ok(Operand::Pair(None, second)),
            Operand::Vector(_) => {
                Ok(Operand::WithResidency([first, second.map_or(Operand::Sink, Operand::Register)].into()))
            }
            _ => self.error("expected a register before `|`"),
        }
    }

    /// A value inside brackets of any kind, where no label can stand.
    fn item(&mut self, context: &mut Context<'a>) -> Result<Operand> {
        let token = self.token;
        match self.nested(|parser| parser.value(context))? {
            Operand::Label(_) => self.error(format!("{token} is not declared")),
            operand => Ok(operand),
        }
    }

    fn value(&mut self, context: &mut Context<'a>) -> Result<Operand> {
        match self.token {
            Token::Name(name) if name != "WARP_SZ" => self.named(context, name),
            Token::Punctuation(b'{') => {
                self.advance();
                Ok(Operand::Vector(self.separated_until(b'}', |parser| parser.item(context))?.into()))
            }
            Token::Punctuation(sign @ (b'!' | b'-')) if matches!(self.peek(), Token::Name(it) if it != "WARP_SZ") => {
                self.advance();
                match (sign, self.item(context)?) {
                    (b'!', Operand::Register(register)) => Ok(Operand::Not(register)),
                    (b'-', Operand::Register(register)) => {
                        Ok(Operand::Selected { register, selector: None, negated: true })
                    }
                    (b'-', Operand::Selected { register, selector, negated: false }) => {
                        Ok(Operand::Selected { register, selector, negated: true })
                    }
                    _ => self.error(format!("expected a register after `{}`", sign as char)),
                }
            }
            _ => Ok(match self.constant()? {
                Constant::Signed(value) => Operand::Int(value),
                Constant::Unsigned(value) => Operand::Int(value as i64),
                Constant::F32(bits) => Operand::F32(bits),
                Constant::F64(bits) => Operand::F64(bits),
            }),
        }
    }

    fn named(&mut self, context: &mut Context<'a>, name: &'a str) -> Result<Operand> {
        let line = self.lexer.line;
        self.advance();
        let (stem, selector) = match name.bytes().position(|byte| byte == b'.') {
            Some(dot) => (&name[..dot], Some(&name[dot + 1..])),
            None => (name, None),
        };
        let binding = context.scopes.resolve(stem, &mut context.function);
        Ok(match (binding.or_else(|| self.global(name).map(Binding::Symbol)), selector) {
            (Some(Binding::Register { first, width: 1 }), None) => Operand::Register(first),
            (Some(Binding::Register { first, width: 1 }), Some(selector)) => {
                Operand::Selected { register: first, selector: Some(Word::new(selector)), negated: false }
            }
            (Some(Binding::Register { first, width }), None) => {
                Operand::Vector((first.0..first.0 + width).map(|id| Operand::Register(RegisterId(id))).collect())
            }
            (Some(Binding::Register { first, width }), Some(selector)) => {
                let position = |names: &[&str]| names.iter().take(width as usize).position(|&name| name == selector);
                let Some(element) = position(&VECTOR_ELEMENTS).or_else(|| position(&COLOUR_ELEMENTS)) else {
                    return self.error(format!("`{stem}` has no element `{selector}`"));
                };
                Operand::Register(RegisterId(first.0 + element as u32))
            }
            (Some(Binding::Symbol(symbol)), None) => {
                let mut offset = self.offset()?;
                if self.eat(b'[') {
                    let element = self.module.variable_of(&context.function, symbol).map_or(0, |it| it.ty.bytes());
                    offset = self.integer()?.wrapping_mul(element.into());
                    self.expect(b']')?;
                }
                Operand::Symbol { symbol, offset }
            }
            (Some(Binding::Symbol(_)), Some(_)) => return self.error(format!("`{stem}` is no register")),
            (None, _) if name == "_" => Operand::Sink,
            (None, _) => match name.strip_prefix('%') {
                Some(special) => special_register(special),
                None => Operand::Label(context.scopes.use_label(name, line)),
            },
        })
    }

    pub(super) fn register(&mut self, context: &mut Context<'a>) -> Result<RegisterId> {
        let token = self.token;
        match self.item(context)? {
            Operand::Register(register) => Ok(register),
            _ => self.error(format!("{token} is no declared register")),
        }
    }

    fn address(&mut self, context: &mut Context<'a>) -> Result<Operand> {
        self.advance();
        let token = self.token;
        let first = self.item(context)?;
        if self.eat(b',') {
            let rest = self.separated_until(b']', |parser| parser.item(context))?;
            return Ok(Operand::TextureAddress(std::iter::once(first).chain(rest).collect()));
        }
        let address = match first {
            Operand::Register(register) => Address { base: Base::Register(register), offset: self.offset()? },
            Operand::Symbol { symbol, offset } => Address { base: Base::Symbol(symbol), offset },
            Operand::Int(offset) => Address { base: Base::Absolute, offset },
            _ => return self.error(format!("{token} is no declared register or variable")),
        };
        self.expect(b']')?;
        Ok(Operand::Address(address))
    }
}

/// A special register of three dimensions can also be read whole, as a vector of four.
fn special_register(name: &str) -> Operand {
    let element = |axis| Special::known(&format!("{name}.{axis}")).map(Operand::Special);
    match Special::known(name) {
        Some(special) => Operand::Special(special),
        None => match (element('x'), element('y'), element('z')) {
            (Some(x), Some(y), Some(z)) => Operand::Vector([x, y, z, Operand::Int(0)].into()),
            _ => Operand::Special(Special::new(name)),
        },
    }
}
