//! Modules and variables.

use crate::{DebugUnit, Function, Source, Space, Type};

handle!(FileId, Module.files: String);
handle!(FunctionId, Module.functions: Function, |module, id| {
    module.parsed_function(id).expect("`parse_kernel` comes before any use of a deferred body")
});
handle!(VariableId, Module.variables: Variable);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// The PTX ISA version, major and minor.
    pub version: (u32, u32),
    pub target: Target,
    /// Paths of source files.
    pub files: Vec<String>,
    pub variables: Vec<Variable>,
    /// A declaration and its later definition are one entry. In a module from [`crate::outline`] an entry may be only
    /// a placeholder (see [`Function::deferred`]); indexing the module gives the whole function.
    pub functions: Vec<Function>,
    /// One for each linked module that has `.section`s.
    pub debug_units: Vec<DebugUnit>,
    /// The texts from which deferred bodies are parsed.
    pub sources: Vec<Source>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// 90 for `sm_90a`.
    pub sm: u32,
    /// `a` for `sm_90a`.
    pub suffix: Option<char>,
    /// Built with `-G`.
    pub debug: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Static,
    Visible,
    Weak,
    Common,
    /// Declared here and defined elsewhere. In the shared space, this is dynamic shared memory.
    Extern,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    /// Never qualified with `::`.
    pub space: Space,
    /// The type of an element.
    pub ty: Type,
    /// In bytes; 0 for `name[]` with no initializer.
    pub size: u64,
    /// A power of two.
    pub align: u32,
    /// Declared with brackets or as a vector.
    pub is_array: bool,
    pub linkage: Linkage,
    pub managed: bool,
    /// What a kernel parameter declared `.ptr` points to.
    pub pointee: Option<Pointee>,
    pub initializer: Option<Initializer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointee {
    pub space: Option<Space>,
    pub align: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initializer {
    /// May be shorter than the variable, whose rest is zero. Zero where a relocation applies.
    pub bytes: Vec<u8>,
    /// In order of offset.
    pub relocations: Vec<Relocation>,
}

/// An address, or one byte of it, that stands in `size` bytes at `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    pub size: u8,
    /// Set by a byte mask such as `0xFF00(name)`, which takes one byte from this bit on.
    pub mask_shift: Option<u8>,
    pub target: Symbol,
    /// Whether it is the generic address, not the one in the target's own space.
    pub generic: bool,
    pub addend: i64,
}

/// Something that has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Variable(VariableId),
    /// A parameter or a variable of the enclosing function.
    Local(crate::LocalId),
    Function(FunctionId),
}

impl Module {
    pub fn function_named(&self, name: &str) -> Option<FunctionId> {
        self.functions.iter().position(|function| function.name == name).map(|index| FunctionId(index as u32))
    }

    pub fn variable_named(&self, name: &str) -> Option<VariableId> {
        self.variables.iter().position(|variable| variable.name == name).map(|index| VariableId(index as u32))
    }

    /// The variable that `symbol` names inside `function`, unless it names a function.
    pub fn variable_of<'a>(&'a self, function: &'a Function, symbol: Symbol) -> Option<&'a Variable> {
        match symbol {
            Symbol::Variable(id) => Some(&self[id]),
            Symbol::Local(id) => Some(&function[id]),
            Symbol::Function(_) => None,
        }
    }
}

impl Variable {
    /// Whether this is an `extern __shared__` array, whose size the launch gives.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space == Space::Shared && self.linkage == Linkage::Extern && self.size == 0
    }
}

impl Relocation {
    /// The value to store, of which the low `size` bytes count.
    pub fn value(&self, target_address: u64) -> u64 {
        let address = target_address.wrapping_add_signed(self.addend);
        self.mask_shift.map_or(address, |shift| address >> shift & 0xff)
    }
}
