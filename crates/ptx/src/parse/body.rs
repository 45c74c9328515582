//! The statements of a function.

use super::scopes::{Binding, RegisterShape, Scopes};
use super::{ParseError, Parser, Result, Token};
use crate::{
    Function, Guard, Instruction, Linkage, LocationId, Opcode, Operand, Space, Statement, Suffix, Symbol, Targets,
    TargetsId, VariableId,
};
use rustc_hash::FxHashMap;

/// The function that is being read.
pub struct Context<'a> {
    pub function: Function,
    pub scopes: Scopes<'a>,
    pub location: Option<LocationId>,
    /// The latest location at each file number, line and column, for `inlined_at` to find.
    pub latest_locations: FxHashMap<[u32; 3], LocationId>,
    statements: Vec<Statement>,
    used_bytes_mask: Option<u32>,
    /// Reused, so that each instruction allocates once and exactly.
    operands: Vec<Operand>,
}

impl Context<'_> {
    pub fn new() -> Self {
        Context {
            function: Function::default(),
            scopes: Scopes::new(),
            location: None,
            latest_locations: FxHashMap::default(),
            statements: Vec::new(),
            used_bytes_mask: None,
            operands: Vec::new(),
        }
    }
}

impl<'a> Parser<'a> {
    pub(super) fn body(&mut self, context: &mut Context<'a>) -> Result<()> {
        self.block(context)?;
        if let Some((line, name)) = context.scopes.first_unplaced() {
            return Err(ParseError { line, message: format!("`{name}` is not declared").into() });
        }
        let Context { function, scopes, statements, .. } = context;
        statements.shrink_to_fit();
        function.body = Some(std::mem::take(statements));
        for operand in function.instructions_mut().flat_map(|instruction| &mut instruction.operands) {
            if let Operand::Label(slot) = *operand
                && let Some(meaning) = scopes.placed(slot)
            {
                *operand = meaning.clone();
            }
        }
        for targets in &mut function.targets {
            let Targets::Labels(slots) = targets else { continue };
            for slot in slots {
                let Some(&Operand::Label(label)) = scopes.placed(*slot) else {
                    return self.error("a list of branch targets names something that is no label");
                };
                *slot = label;
            }
        }
        Ok(())
    }

    fn block(&mut self, context: &mut Context<'a>) -> Result<()> {
        self.expect(b'{')?;
        context.scopes.open();
        while !self.eat(b'}') {
            match self.token {
                Token::Name(name) => {
                    let line = self.lexer.line;
                    self.advance();
                    if self.eat(b':') {
                        self.labelled(context, name)?;
                    } else {
                        self.instruction(context, None, name, line)?;
                    }
                }
                Token::Punctuation(b'@') => self.guarded_instruction(context)?,
                Token::Punctuation(b'{') => self.nested(|parser| parser.block(context))?,
                Token::Punctuation(b';') => self.advance(),
                Token::Directive(_) => self.body_directive(context)?,
                _ => return self.expected("an instruction or `}`"),
            }
        }
        context.scopes.close();
        Ok(())
    }

    fn labelled(&mut self, context: &mut Context<'a>, name: &'a str) -> Result<()> {
        let meaning = match self.targets(context)? {
            Some(targets) => {
                self.expect(b';')?;
                context.function.targets.push(targets);
                Operand::Targets(TargetsId(context.function.targets.len() as u32 - 1))
            }
            None => {
                let label = context.function.add_label(name);
                context.statements.push(Statement::Label(label));
                Operand::Label(label)
            }
        };
        if context.scopes.place_label(name, meaning) { Ok(()) } else { self.error(format!("`{name}` is placed twice")) }
    }

    fn targets(&mut self, context: &mut Context<'a>) -> Result<Option<Targets>> {
        Ok(if self.eat_directive("branchtargets") {
            let line = self.lexer.line;
            Some(Targets::Labels(self.separated(|parser| Ok(context.scopes.use_label(parser.name()?, line)))?))
        } else if self.eat_directive("calltargets") {
            Some(Targets::Functions(self.separated(Self::declared_function)?))
        } else if self.eat_directive("callprototype") {
            let mut prototype = Context::new();
            self.signature(&mut prototype)?;
            Some(Targets::Prototype(Box::new(prototype.function)))
        } else {
            None
        })
    }

    fn body_directive(&mut self, context: &mut Context<'a>) -> Result<()> {
        let linkage = self.linkage();
        let Token::Directive(
            word @ ("loc" | "loc_intermediate" | "file" | "pragma" | "reg" | "param" | "local" | "shared" | "global"
            | "const"),
        ) = self.token
        else {
            return self.expected("an instruction or a declaration");
        };
        self.advance();
        match word {
            "loc" => self.location(context),
            // A place in a compiler's own intermediate code.
            "loc_intermediate" => self.position().map(drop),
            "file" => self.file(),
            "pragma" => self.body_pragma(context),
            "reg" => self.registers(context),
            space => self.function_variables(context, Space::new(space), linkage),
        }
    }

    fn body_pragma(&mut self, context: &mut Context<'a>) -> Result<()> {
        for text in self.pragma()? {
            let mask = text.strip_prefix("used_bytes_mask ").and_then(|mask| match mask.trim().strip_prefix("0x") {
                Some(hexadecimal) => u32::from_str_radix(hexadecimal, 16).ok(),
                None => mask.trim().parse().ok(),
            });
            match mask {
                Some(_) => context.used_bytes_mask = mask,
                None => context.statements.push(Statement::Pragma(text.into())),
            }
        }
        Ok(())
    }

    fn registers(&mut self, context: &mut Context<'a>) -> Result<()> {
        let specifiers = self.specifiers()?;
        let shape = RegisterShape { ty: specifiers.ty, width: specifiers.vector_width };
        self.separated(|parser| {
            let name = parser.name()?;
            let mut count = None;
            if parser.eat(b'<') {
                count = Some(parser.unsigned()?);
                parser.expect(b'>')?;
            }
            context.scopes.declare_registers(name, shape, count);
            Ok(())
        })?;
        self.expect(b';')
    }

    fn function_variables(&mut self, context: &mut Context<'a>, space: Space, linkage: Linkage) -> Result<()> {
        let specifiers = self.specifiers()?;
        self.separated(|parser| {
            let declarator = parser.declarator(space, linkage, specifiers)?;
            let name = declarator.name;
            // What outlives the block belongs to the module, wherever it is declared.
            let symbol = if matches!(space, Space::Global | Space::Const) || linkage == Linkage::Extern {
                let id = VariableId(parser.module.variables.len() as u32);
                parser.define_variable(id, declarator)?;
                Symbol::Variable(id)
            } else {
                Symbol::Local(context.function.add_variable(declarator.variable))
            };
            context.scopes.bind(name, Binding::Symbol(symbol));
            Ok(())
        })?;
        self.expect(b';')
    }

    fn guarded_instruction(&mut self, context: &mut Context<'a>) -> Result<()> {
        let line = self.lexer.line;
        self.advance();
        let negated = self.eat(b'!');
        let guard = Guard { predicate: self.register(context)?, negated };
        let mnemonic = self.name()?;
        self.instruction(context, Some(guard), mnemonic, line)
    }

    fn instruction(
        &mut self,
        context: &mut Context<'a>,
        guard: Option<Guard>,
        mnemonic: &'a str,
        line: u32,
    ) -> Result<()> {
        let (opcode, mut suffixes) = self.mnemonics.entry(mnemonic).or_insert_with(|| split_mnemonic(mnemonic)).clone();
        if let Token::Directive(_) = self.token {
            let mut with_detached = suffixes.into_vec();
            while let Token::Directive(word) = self.token {
                with_detached.push(Suffix::new(word));
                self.advance();
            }
            suffixes = with_detached.into();
        }
        while !self.at(b';') {
            if !context.operands.is_empty() && !self.eat(b',') {
                return self.expected("`,` or `;`");
            }
            let operand = self.operand(context, opcode)?;
            context.operands.push(operand);
        }
        self.advance();
        context.statements.push(Statement::Instruction(Instruction {
            guard,
            opcode,
            suffixes,
            operands: context.operands.drain(..).collect(),
            location: context.location,
            ptx_line: line,
            used_bytes_mask: context.used_bytes_mask.take(),
        }));
        Ok(())
    }
}

fn split_mnemonic(mnemonic: &str) -> (Opcode, Box<[Suffix]>) {
    let mut words = mnemonic.split('.');
    (Opcode::new(words.next().unwrap_or_default()), words.map(Suffix::new).collect())
}
