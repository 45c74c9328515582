//! Writes instructions into a function.

use super::frequencies;
use ptx::{Address, Base, Function, FunctionId, Guard, Instruction, LabelId, Linkage, LocationId, Opcode, Operand};
use ptx::{RegisterId, Space, Statement, Suffix, Symbol, Type, Variable};

/// Anything that can stand as an operand.
pub trait IntoOperand {
    fn into_operand(self) -> Operand;
}

macro_rules! operands_from {
    ($($from:ty => $make:expr),* $(,)?) => {
        $(impl IntoOperand for $from {
            fn into_operand(self) -> Operand {
                $make(self)
            }
        })*
    };
}

operands_from! {
    Operand => std::convert::identity,
    RegisterId => Operand::Register,
    LabelId => Operand::Label,
    ptx::Special => Operand::Special,
    i64 => Operand::Int,
    u64 => |value| Operand::Int(value as i64),
    Symbol => |symbol| Operand::Symbol { symbol, offset: 0 },
}

/// `operands![a, 4_i64]`
macro_rules! operands {
    ($($operand:expr),* $(,)?) => { vec![$($crate::rewrite::code::IntoOperand::into_operand($operand)),*] };
}

/// `emit!(code, "add.u32", sum, a, 4_i64)`, with an optional `if guard;` before the mnemonic.
macro_rules! emit {
    ($code:expr, if $guard:expr; $mnemonic:expr $(, $operand:expr)*) => {{
        let operands = operands![$($operand),*];
        $code.emit($guard, $mnemonic, operands)
    }};
    ($code:expr, $mnemonic:expr $(, $operand:expr)*) => { emit!($code, if None; $mnemonic $(, $operand)*) };
}

/// `value!(code, B32, "add.u32", a, 4_i64)` computes into a new register of that type, and returns it.
macro_rules! value {
    ($code:expr, $ty:ident, $mnemonic:expr $(, $operand:expr)*) => {{
        let result = $code.register(ptx::Type::$ty);
        emit!($code, $mnemonic, result $(, $operand)*);
        result
    }};
}

pub fn when(predicate: RegisterId) -> Option<Guard> {
    Some(Guard { predicate, negated: false })
}

pub fn unless(predicate: RegisterId) -> Option<Guard> {
    Some(Guard { predicate, negated: true })
}

pub fn at(base: RegisterId, offset: u64) -> Operand {
    Operand::Address(Address { base: Base::Register(base), offset: offset as i64 })
}

pub fn in_variable(symbol: Symbol, offset: usize) -> Operand {
    Operand::Address(Address { base: Base::Symbol(symbol), offset: offset as i64 })
}

/// An array of bytes.
pub fn variable(name: &str, space: Space, size: usize, align: u32) -> Variable {
    let (name, size, linkage) = (name.to_owned(), size as u64, Linkage::Static);
    Variable {
        name,
        space,
        ty: Type::B8,
        size,
        align,
        is_array: true,
        linkage,
        managed: false,
        pointee: None,
        initializer: None,
    }
}

/// The three parts of a function's new body, in order, and one that waits for the end of a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Prologue,
    Main,
    /// What runs rarely, out of the way of the rest.
    Cold,
    /// What only dirty threads run.
    Deferred,
}

pub struct Code {
    /// All but the body.
    pub function: Function,
    /// Given to each new instruction.
    pub location: Option<LocationId>,
    pub part: Part,
    parts: [Vec<Statement>; 4],
}

impl Code {
    pub fn new(original: &Function) -> Code {
        let function = Function { body: None, ..original.clone() };
        Code { function, location: None, part: Part::Main, parts: Default::default() }
    }

    pub fn register(&mut self, ty: Type) -> RegisterId {
        self.function.add_register(ty, format!("%wg{}", self.function.registers.len()))
    }

    pub fn label(&mut self) -> LabelId {
        self.function.add_label(format!("$wg{}", self.function.labels.len()))
    }

    pub fn push(&mut self, statement: Statement) {
        self.parts[self.part as usize].push(statement);
    }

    pub fn place(&mut self, label: LabelId) {
        self.push(Statement::Label(label));
    }

    pub fn emit(&mut self, guard: Option<Guard>, mnemonic: &str, operands: Vec<Operand>) {
        let mut words = mnemonic.split('.');
        let opcode = Opcode::new(words.next().unwrap_or_default());
        let instruction = Instruction::new(opcode, words.map(Suffix::new).collect::<Vec<_>>(), operands);
        self.push(Statement::Instruction(Instruction { guard, location: self.location, ..instruction }));
    }

    pub fn statement_count(&self) -> usize {
        self.parts.iter().map(Vec::len).sum()
    }

    pub fn is_empty(&self, part: Part) -> bool {
        self.parts[part as usize].is_empty()
    }

    /// Moves all of another part to the end of the one that grows.
    pub fn take_in(&mut self, other: Part) {
        let statements = std::mem::take(&mut self.parts[other as usize]);
        self.parts[self.part as usize].extend(statements);
    }

    pub fn call(&mut self, callee: FunctionId, result: Option<Symbol>, arguments: Vec<Operand>) {
        self.call_if(None, callee, result.map(IntoOperand::into_operand), arguments);
    }

    /// Calls a function that returns one number.
    pub fn call_for(&mut self, ty: Type, callee: FunctionId, arguments: Vec<Operand>) -> RegisterId {
        let result = self.register(ty);
        self.call_if(None, callee, Some(result.into_operand()), arguments);
        result
    }

    pub fn call_if(
        &mut self,
        guard: Option<Guard>,
        callee: FunctionId,
        result: Option<Operand>,
        arguments: Vec<Operand>,
    ) {
        let result = result.map(|result| Operand::List([result].into()));
        let rest = operands![Symbol::Function(callee), Operand::List(arguments.into())];
        self.emit(guard, "call", result.into_iter().chain(rest).collect());
    }

    pub fn finish(mut self, tells_frequencies: bool) -> Function {
        let [mut usual, mut main, mut cold, _] = self.parts;
        usual.append(&mut main);
        if !cold.is_empty() {
            // A body may end without one.
            usual.push(Statement::Instruction(Instruction::new(Opcode::Ret, [], [])));
            if tells_frequencies {
                (usual, cold) = (frequencies::of_usual(usual), frequencies::of_rare(cold));
            }
        }
        self.function.body = Some(usual.into_iter().chain(cold).collect());
        self.function
    }
}
