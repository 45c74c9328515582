//! Instructions and operands. The parser resolves names, but does not check that operands fit their opcode.

use crate::{LabelId, LocationId, Modifier, Opcode, RegisterId, Space, Special, Symbol, TargetsId, Type, Word};

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    /// In the order written.
    pub suffixes: Box<[Suffix]>,
    /// In the order written.
    pub operands: Box<[Operand]>,
    pub location: Option<LocationId>,
    /// Counted from 1.
    pub ptx_line: u32,
    /// Bit n tells that the program uses byte n of this load, which nvcc has widened.
    pub used_bytes_mask: Option<u32>,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub predicate: RegisterId,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Suffix {
    Type(Type),
    Space(Space),
    Modifier(Modifier),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Register(RegisterId),
    /// `!p`
    Not(RegisterId),
    /// `p|q`; `None` is `_`.
    Pair(Option<RegisterId>, Option<RegisterId>),
    /// An operand of a video instruction, such as `-a.b0` or `d.h10`.
    Selected {
        register: RegisterId,
        selector: Option<Word>,
        negated: bool,
    },
    Special(Special),
    /// Constant expressions are folded, and `WARP_SZ` is 32.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or a decimal literal, to be converted to the instruction's type.
    F64(u64),
    /// The address of a symbol in its own state space.
    Symbol {
        symbol: Symbol,
        offset: i64,
    },
    Label(LabelId),
    Targets(TargetsId),
    /// `{a, b}`
    Vector(Box<[Operand]>),
    /// `[base + offset]`
    Address(Address),
    /// `[handle, {coordinates}]`, perhaps with a sampler between, of texture, surface and tensor instructions.
    TextureAddress(Box<[Operand]>),
    /// `{a, b, c, d}|p`, the result of a fetch from a sparse texture.
    WithResidency(Box<[Operand]>),
    /// `(a, b)` in a call.
    List(Box<[Operand]>),
    /// `_`
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Register(RegisterId),
    Symbol(Symbol),
    /// The offset is the whole address.
    Absolute,
}

/// The parts of a `call`. A `.param` variable among them is an [`Operand::Symbol`].
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub returns: &'a [Operand],
    /// A function's symbol, or a register.
    pub callee: &'a Operand,
    pub arguments: &'a [Operand],
    /// The prototype or the list of targets of an indirect call.
    pub targets: Option<&'a Operand>,
}

impl Instruction {
    pub fn new(opcode: Opcode, suffixes: impl Into<Box<[Suffix]>>, operands: impl Into<Box<[Operand]>>) -> Self {
        let (suffixes, operands) = (suffixes.into(), operands.into());
        Instruction { guard: None, opcode, suffixes, operands, location: None, ptx_line: 0, used_bytes_mask: None }
    }

    pub fn has(&self, modifier: Modifier) -> bool {
        self.suffixes.contains(&Suffix::Modifier(modifier))
    }

    pub fn modifiers(&self) -> impl Iterator<Item = Modifier> + '_ {
        self.suffixes.iter().filter_map(|suffix| if let Suffix::Modifier(it) = suffix { Some(*it) } else { None })
    }

    /// The types in the order written: `cvt`'s result comes first.
    pub fn types(&self) -> impl Iterator<Item = Type> + '_ {
        self.suffixes.iter().filter_map(|suffix| if let Suffix::Type(it) = suffix { Some(*it) } else { None })
    }

    /// The first type.
    pub fn ty(&self) -> Option<Type> {
        self.types().next()
    }

    /// The state spaces as written: a copy's destination comes first.
    pub fn spaces(&self) -> impl Iterator<Item = Space> + '_ {
        self.suffixes.iter().filter_map(|suffix| if let Suffix::Space(it) = suffix { Some(*it) } else { None })
    }

    /// The first state space, without its `::` qualifier. An access with none is generic.
    pub fn space(&self) -> Option<Space> {
        self.spaces().next().map(Space::unqualified)
    }

    /// 1 without `.v2`, `.v4` or `.v8`.
    pub fn vector_width(&self) -> u32 {
        let width = |modifier| match modifier {
            Modifier::V2 => Some(2),
            Modifier::V4 => Some(4),
            Modifier::V8 => Some(8),
            _ => None,
        };
        self.modifiers().find_map(width).unwrap_or(1)
    }

    /// The opcode with its suffixes, such as `ld.global.f32`.
    pub fn mnemonic(&self) -> String {
        self.suffixes.iter().fold(self.opcode.to_string(), |text, suffix| text + "." + suffix.as_str())
    }

    /// The parts of a well-formed `call`.
    pub fn call(&self) -> Option<Call<'_>> {
        fn list(operands: &[Operand]) -> (&[Operand], &[Operand]) {
            match operands {
                [Operand::List(items), rest @ ..] => (items, rest),
                _ => (&[], operands),
            }
        }
        if self.opcode != Opcode::Call {
            return None;
        }
        let (returns, rest) = list(&self.operands);
        let (callee, rest) = rest.split_first()?;
        let (arguments, rest) = list(rest);
        Some(Call { returns, callee, arguments, targets: rest.first() })
    }
}

impl Suffix {
    pub fn new(text: &str) -> Suffix {
        (Type::known(text).map(Suffix::Type))
            .or_else(|| Space::known(text).map(Suffix::Space))
            .unwrap_or_else(|| Suffix::Modifier(Modifier::new(text)))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Suffix::Type(ty) => ty.as_str(),
            Suffix::Space(space) => space.as_str(),
            Suffix::Modifier(modifier) => modifier.as_str(),
        }
    }
}

impl Operand {
    /// The elements of a vector, or the operand itself.
    pub fn elements(&self) -> &[Operand] {
        if let Operand::Vector(items) = self { items } else { std::slice::from_ref(self) }
    }

    /// Calls `visit` for every register that the operand mentions.
    pub fn for_each_register(&self, visit: &mut impl FnMut(RegisterId)) {
        match self {
            Operand::Register(register)
            | Operand::Not(register)
            | Operand::Selected { register, .. }
            | Operand::Address(Address { base: Base::Register(register), .. }) => visit(*register),
            Operand::Pair(first, second) => {
                for register in first.iter().chain(second) {
                    visit(*register);
                }
            }
            Operand::Vector(items)
            | Operand::TextureAddress(items)
            | Operand::WithResidency(items)
            | Operand::List(items) => {
                for item in items {
                    item.for_each_register(visit);
                }
            }
            _ => {}
        }
    }

    /// Calls `visit` for every symbol that the operand mentions.
    pub fn for_each_symbol(&self, visit: &mut impl FnMut(Symbol)) {
        match self {
            Operand::Symbol { symbol, .. } | Operand::Address(Address { base: Base::Symbol(symbol), .. }) => {
                visit(*symbol);
            }
            Operand::Vector(items)
            | Operand::TextureAddress(items)
            | Operand::WithResidency(items)
            | Operand::List(items) => {
                for item in items {
                    item.for_each_symbol(visit);
                }
            }
            _ => {}
        }
    }
}
