//! Functions. Nested scopes are flattened, so names within a function may repeat, but handles do not.

use crate::{DeferredBody, FunctionId, Instruction, Linkage, Location, Space, Type, Variable};
use std::ops::Range;

handle!(RegisterId, Function.registers: Register);
handle!(LocalId, Function.variables: Variable);
handle!(LabelId, Function.labels: String);
handle!(LocationId, Function.locations: Location);
handle!(TargetsId, Function.targets: Targets);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Mangled.
    pub name: String,
    pub is_kernel: bool,
    pub linkage: Linkage,
    pub returns: Vec<Parameter>,
    pub params: Vec<Parameter>,
    pub directives: Directives,
    /// Only those that are used. A vector register is one entry for each element.
    pub registers: Vec<Register>,
    /// Parameters, the `.param` variables of each call, and `.local` and `.shared` variables.
    pub variables: Vec<Variable>,
    /// Each is placed exactly once in the body.
    pub labels: Vec<String>,
    pub locations: Vec<Location>,
    pub targets: Vec<Targets>,
    /// Set by `.alias`. Uses of an alias already name the original.
    pub alias_of: Option<FunctionId>,
    /// Absent in a declaration.
    pub body: Option<Vec<Statement>>,
    /// Set in a placeholder, which has only the name, `is_kernel`, the linkage and an empty body.
    pub deferred: Option<Box<DeferredBody>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// In the `.param` space, as all of a kernel's are.
    Variable(LocalId),
    Register(RegisterId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    pub ty: Type,
    /// As written, such as `%rd4`.
    pub name: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    pub maxntid: Option<[u32; 3]>,
    pub reqntid: Option<[u32; 3]>,
    pub reqnctapercluster: Option<[u32; 3]>,
    pub minnctapersm: Option<u32>,
    pub maxnreg: Option<u32>,
    pub maxclusterrank: Option<u32>,
    pub explicitcluster: bool,
    /// A launch's grid counts clusters, not blocks.
    pub blocksareclusters: bool,
    pub noreturn: bool,
    /// The others, as written.
    pub other: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Label(LabelId),
    Instruction(Instruction),
    /// The text between the quotes, such as `nounroll`. A `used_bytes_mask` is in its instruction instead.
    Pragma(Box<str>),
}

/// Where an indirect branch or call may go.
#[derive(Clone, Debug, PartialEq)]
pub enum Targets {
    /// `.branchtargets`
    Labels(Vec<LabelId>),
    /// `.calltargets`
    Functions(Vec<FunctionId>),
    /// `.callprototype`, as a declaration named `_`.
    Prototype(Box<Function>),
}

impl Function {
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        debug_assert!(self.deferred.is_none(), "a deferred function is read by indexing its module");
        self.body.iter().flatten().filter_map(Statement::instruction)
    }

    pub fn instructions_mut(&mut self) -> impl Iterator<Item = &mut Instruction> {
        self.body.iter_mut().flatten().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    /// The bytes of each parameter in a kernel's argument buffer.
    pub fn parameter_layout(&self) -> Vec<Range<usize>> {
        let mut end = 0usize;
        let place = |parameter: &Parameter| {
            let (size, align) = match *parameter {
                Parameter::Variable(id) => (self[id].size as usize, self[id].align),
                Parameter::Register(id) => (self[id].ty.bytes() as usize, self[id].ty.bytes().max(1)),
            };
            let start = end.next_multiple_of(align as usize);
            end = start + size;
            start..end
        };
        self.params.iter().map(place).collect()
    }

    /// The function's own variables in one state space.
    pub fn variables_in(&self, space: Space) -> impl Iterator<Item = (LocalId, &Variable)> {
        (0..).map(LocalId).zip(&self.variables).filter(move |(_, variable)| variable.space == space)
    }

    pub fn add_register(&mut self, ty: Type, name: impl Into<Box<str>>) -> RegisterId {
        self.registers.push(Register { ty, name: name.into() });
        RegisterId(self.registers.len() as u32 - 1)
    }

    pub fn add_variable(&mut self, variable: Variable) -> LocalId {
        self.variables.push(variable);
        LocalId(self.variables.len() as u32 - 1)
    }

    pub fn add_label(&mut self, name: impl Into<String>) -> LabelId {
        self.labels.push(name.into());
        LabelId(self.labels.len() as u32 - 1)
    }
}

impl Statement {
    pub fn instruction(&self) -> Option<&Instruction> {
        match self {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        }
    }
}
