//! Declarations of variables, and their initializers.

use super::constant::Constant;
use super::{MAX_DEPTH, Parser, Result, Token};
use crate::{Initializer, Linkage, Pointee, Relocation, Space, Symbol, Type, Variable, VariableId};

/// Far beyond any device, and small enough that sums of sizes cannot overflow.
const MAX_VARIABLE_BYTES: u64 = 1 << 40;
/// How many zero bytes the short rows of an initializer may imply.
const MAX_IMPLIED_BYTES: u64 = 1 << 26;

/// What stands between the state space and the first name of a declaration.
#[derive(Clone, Copy)]
pub struct Specifiers {
    pub ty: Type,
    pub vector_width: u32,
    align: Option<u32>,
    managed: bool,
    pointee: Option<Pointee>,
}

/// A variable before its initializer is read.
pub struct Declarator<'a> {
    pub name: &'a str,
    pub variable: Variable,
    /// The size of one item at each level of braces.
    strides: Vec<u64>,
}

impl<'a> Parser<'a> {
    pub(super) fn specifiers(&mut self) -> Result<Specifiers> {
        let (mut ty, mut vector_width, mut align, mut managed) = (None, 1, None, false);
        let mut pointee: Option<Pointee> = None;
        while let Token::Directive(word) = self.token {
            self.advance();
            match (word, &mut pointee) {
                ("align", Some(pointee)) => pointee.align = Some(self.alignment()?),
                ("align", None) => align = Some(self.alignment()?),
                ("global" | "shared" | "local" | "const", Some(pointee)) => pointee.space = Space::known(word),
                ("ptr", _) => pointee = Some(Pointee { space: None, align: None }),
                ("v2", _) => vector_width = 2,
                ("v4", _) => vector_width = 4,
                ("v8", _) => vector_width = 8,
                ("attribute", _) => managed |= self.attribute_is_managed()?,
                _ if ty.is_none() => ty = Some(Type::new(word)),
                _ => return self.error(format!("`.{word}` is a second type in one declaration")),
            }
        }
        let Some(ty) = ty else { return self.expected("a type") };
        Ok(Specifiers { ty, vector_width, align, managed, pointee })
    }

    fn alignment(&mut self) -> Result<u32> {
        let align = self.unsigned()?;
        if align.is_power_of_two() { Ok(align) } else { self.error(format!("alignment {align} is no power of two")) }
    }

    /// Reads the parentheses after `.attribute`.
    pub(super) fn attribute_is_managed(&mut self) -> Result<bool> {
        self.expect(b'(')?;
        let managed = self.separated_until(b')', |parser| {
            if parser.eat_directive("unified") {
                parser.expect(b'(')?;
                parser.separated_until(b')', Self::integer)?;
                return Ok(false);
            }
            if parser.eat_directive("managed") { Ok(true) } else { parser.expected("`.managed` or `.unified`") }
        })?;
        Ok(managed.contains(&true))
    }

    /// Reads a name and its dimensions.
    pub(super) fn declarator(&mut self, space: Space, linkage: Linkage, of: Specifiers) -> Result<Declarator<'a>> {
        let name = self.name()?;
        if of.ty.bytes() == 0 {
            return self.error(format!("`{name}` has the unknown type `.{}`", of.ty));
        }
        let mut lengths = Vec::new();
        while lengths.len() < MAX_DEPTH && self.eat(b'[') {
            lengths.push(if self.at(b']') { 0 } else { self.integer()? as u64 });
            self.expect(b']')?;
        }
        if of.vector_width > 1 {
            lengths.push(of.vector_width.into());
        }
        let mut size = u64::from(of.ty.bytes());
        let mut strides = vec![0; lengths.len()];
        for (stride, &length) in strides.iter_mut().zip(&lengths).rev() {
            *stride = size;
            size = size.saturating_mul(length);
            if size > MAX_VARIABLE_BYTES {
                return self.error(format!("`{name}` is too large"));
            }
        }
        let variable = Variable {
            name: name.to_owned(),
            space,
            ty: of.ty,
            size,
            align: of.align.unwrap_or(of.ty.bytes() * of.vector_width),
            is_array: !lengths.is_empty(),
            linkage,
            managed: of.managed,
            pointee: of.pointee,
            initializer: None,
        };
        Ok(Declarator { name, variable, strides })
    }

    pub(super) fn module_variables(&mut self, linkage: Linkage) -> Result<()> {
        let Token::Directive(space) = self.token else { return self.expected("a state space") };
        self.advance();
        let specifiers = self.specifiers()?;
        self.separated(|parser| {
            let declarator = parser.declarator(Space::new(space), linkage, specifiers)?;
            let id = match parser.global(declarator.name) {
                None => VariableId(parser.module.variables.len() as u32),
                Some(Symbol::Variable(id)) if linkage == Linkage::Extern && !parser.at(b'=') => return Ok(id),
                Some(Symbol::Variable(id)) if parser.module[id].linkage == Linkage::Extern => id,
                Some(_) => return parser.error(format!("`{}` is defined twice", declarator.name)),
            };
            parser.declare_global(declarator.name, Symbol::Variable(id));
            parser.define_variable(id, declarator)?;
            Ok(id)
        })?;
        self.expect(b';')
    }

    /// Stores the variable as `id`, which may be the next free handle, and reads any initializer.
    pub(super) fn define_variable(&mut self, id: VariableId, declarator: Declarator<'a>) -> Result<()> {
        let Declarator { name, variable, strides } = declarator;
        let (ty, size) = (variable.ty, variable.size);
        match self.module.variables.get_mut(id.index()) {
            Some(declared) => *declared = variable,
            None => self.module.variables.push(variable),
        }
        if !self.eat(b'=') {
            return Ok(());
        }
        let mut initializer = Initializer::default();
        let extent = self.initial_value(ty, &strides, &mut initializer)?;
        if size == 0 {
            self.module[id].size = extent;
        } else if extent > size {
            return self.error(format!("the initializer of `{name}` is longer than its {size} bytes"));
        }
        self.module[id].initializer = Some(initializer);
        Ok(())
    }

    /// Appends a scalar or a list in braces, and returns how many bytes its items cover.
    fn initial_value(&mut self, ty: Type, strides: &[u64], into: &mut Initializer) -> Result<u64> {
        let Some((&stride, inner)) = strides.split_first() else {
            self.initial_scalar(ty, into)?;
            return Ok(ty.bytes().into());
        };
        self.expect(b'{')?;
        let start = into.bytes.len() as u64;
        let mut extent = 0;
        self.separated_until(b'}', |parser| {
            if start + extent > MAX_IMPLIED_BYTES + 8 * parser.lexer.text_length() as u64 {
                return parser.error("this initializer is too large");
            }
            into.bytes.resize((start + extent) as usize, 0);
            extent += stride;
            if parser.initial_value(ty, inner, into)? > stride {
                return parser.error("this row of the initializer is too long");
            }
            Ok(())
        })?;
        Ok(extent)
    }

    fn initial_scalar(&mut self, ty: Type, into: &mut Initializer) -> Result<()> {
        let (offset, size) = (into.bytes.len() as u64, ty.bytes() as u8);
        let mut bits = 0;
        if self.at_symbol() {
            into.relocations.push(self.relocation(offset, size, None)?);
        } else {
            let value = self.constant()?;
            if !self.eat(b'(') {
                bits = scalar_bits(ty, value);
            } else {
                let mask = value.integer().unwrap_or(0) as u64;
                let Some(shift) = (0..64).step_by(8).find(|shift| mask == 0xff << shift) else {
                    return self.error(format!("the mask {mask:#x} does not select one byte"));
                };
                if self.at_symbol() {
                    into.relocations.push(self.relocation(offset, size, Some(shift))?);
                } else {
                    bits = i128::from(self.integer()? >> shift & 0xff);
                }
                self.expect(b')')?;
            }
        }
        into.bytes.extend_from_slice(&bits.to_le_bytes()[..size.into()]);
        Ok(())
    }

    fn at_symbol(&self) -> bool {
        matches!(self.token, Token::Name(name) if name != "WARP_SZ")
    }

    fn relocation(&mut self, offset: u64, size: u8, mask_shift: Option<u8>) -> Result<Relocation> {
        let mut name = self.name()?;
        let generic = name == "generic" && self.eat(b'(');
        if generic {
            name = self.name()?;
            self.expect(b')')?;
        }
        let Some(target) = self.global(name) else { return self.error(format!("`{name}` is not declared")) };
        Ok(Relocation { offset, size, mask_shift, target, generic, addend: self.offset()? })
    }
}

fn scalar_bits(ty: Type, value: Constant) -> i128 {
    match (ty, value) {
        (Type::F32, Constant::F32(bits)) => bits.into(),
        (Type::F32, _) => (value.float() as f32).to_bits().into(),
        (Type::F64, _) => value.float().to_bits().into(),
        (_, Constant::Signed(value)) => value.into(),
        (_, Constant::Unsigned(bits) | Constant::F64(bits)) => bits.into(),
        (_, Constant::F32(bits)) => bits.into(),
    }
}
