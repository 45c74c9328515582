//! Turns a [`Module`] back into PTX that ptxas accepts.
//!
//! Line and inlining information is printed. DWARF sections are not, since they describe the code as it first was.

mod instruction;
mod names;
mod variable;

use crate::{
    Function, FunctionId, Instruction, Linkage, LocalId, LocationId, Module, Parameter, RegisterId, Space, Statement,
    Symbol, Targets,
};
use instruction::Shown;
use names::{AsWritten, FunctionNames, ModuleNames, Names};
use rustc_hash::FxHashMap;
use std::fmt::{Display, Formatter, Result};

impl Module {
    /// One instruction of `function`, with the names as they were written and no semicolon.
    pub fn show<'a>(&'a self, function: &'a Function, instruction: &'a Instruction) -> impl Display + 'a {
        Shown { names: AsWritten { module: self, function }, instruction }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        debug_assert!(self.sources.is_empty(), "an outline cannot be printed");
        let names = ModuleNames::new(self);
        Printer { f, module: self, names: &names, inlined: Vec::new(), inlined_numbers: FxHashMap::default() }.module()
    }
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    module: &'a Module,
    names: &'a ModuleNames<'a>,
    /// The names of inlined functions, for `.debug_str`.
    inlined: Vec<&'a str>,
    inlined_numbers: FxHashMap<&'a str, usize>,
}

impl<'a> Printer<'a, '_> {
    fn module(&mut self) -> Result {
        let Module { version: (major, minor), target, .. } = self.module;
        let suffix = target.suffix.map(String::from).unwrap_or_default();
        writeln!(self.f, ".version {major}.{minor}\n.target sm_{}{suffix}\n.address_size 64\n", target.sm)?;
        for (number, path) in (1..).zip(&self.module.files) {
            writeln!(self.f, ".file {number} \"{}\"", escape(path))?;
        }
        let functions = (0..).map(FunctionId).zip(&self.module.functions);
        for (id, function) in functions.clone() {
            self.head(id, function, &FunctionNames::new(self.names, function))?;
            self.f.write_str(";\n")?;
        }
        variable::module_variables(self.f, self.module, self.names)?;
        for (id, function) in functions.clone() {
            if let Some(body) = &function.body {
                let names = FunctionNames::new(self.names, function);
                self.f.write_str("\n")?;
                self.head(id, function, &names)?;
                self.directives(function)?;
                self.body(function, body, &names)?;
            }
        }
        for (id, function) in functions {
            if let Some(original) = function.alias_of {
                let [alias, original] = [id, original].map(|id| self.names.global(Symbol::Function(id)));
                writeln!(self.f, ".alias {alias}, {original};")?;
            }
        }
        inlined_names(self.f, self.inlined.iter().enumerate())
    }

    fn head(&mut self, id: FunctionId, function: &Function, names: &FunctionNames<'_>) -> Result {
        let is_undefined = function.body.is_none() && function.alias_of.is_none();
        let linkage =
            if is_undefined && function.linkage != Linkage::Static { Linkage::Extern } else { function.linkage };
        let kind = if function.is_kernel { "entry" } else { "func" };
        write!(self.f, "{}.{kind} ", variable::linkage_prefix(linkage))?;
        self.signature(function, self.names.global(Symbol::Function(id)), names)
    }

    fn signature(&mut self, function: &Function, name: &str, names: impl Names) -> Result {
        if !function.returns.is_empty() {
            self.parameters(function, &function.returns, &names)?;
        }
        write!(self.f, " {name} ")?;
        self.parameters(function, &function.params, &names)?;
        self.f.write_str(if function.directives.noreturn { " .noreturn" } else { "" })
    }

    fn parameters(&mut self, function: &Function, parameters: &[Parameter], names: &impl Names) -> Result {
        self.f.write_str("(")?;
        for (index, parameter) in parameters.iter().enumerate() {
            self.f.write_str(if index > 0 { ", " } else { "" })?;
            match *parameter {
                Parameter::Variable(id) => {
                    variable::declaration(self.f, &function[id], names.symbol(Symbol::Local(id)))?
                }
                Parameter::Register(id) => write!(self.f, ".reg .{} {}", function[id].ty, names.register(id))?,
            }
        }
        self.f.write_str(")")
    }

    fn directives(&mut self, function: &Function) -> Result {
        let it = &function.directives;
        for (name, extents) in
            [("maxntid", it.maxntid), ("reqntid", it.reqntid), ("reqnctapercluster", it.reqnctapercluster)]
        {
            extents.map_or(Ok(()), |[x, y, z]| write!(self.f, "\n.{name} {x}, {y}, {z}"))?;
        }
        for (name, value) in
            [("minnctapersm", it.minnctapersm), ("maxnreg", it.maxnreg), ("maxclusterrank", it.maxclusterrank)]
        {
            value.map_or(Ok(()), |value| write!(self.f, "\n.{name} {value}"))?;
        }
        self.f.write_str(if it.blocksareclusters { "\n.blocksareclusters" } else { "" })?;
        self.f.write_str(if it.explicitcluster { "\n.explicitcluster" } else { "" })?;
        it.other.iter().try_for_each(|directive| write!(self.f, "\n{directive}"))
    }

    fn body(&mut self, function: &'a Function, body: &[Statement], names: &FunctionNames<'_>) -> Result {
        self.f.write_str("\n{\n")?;
        let mut declared = self.declarations(function, names)?;
        self.targets(function, names)?;
        let mut location = None;
        for statement in body {
            match statement {
                Statement::Label(label) => writeln!(self.f, "{}:", names.label(*label))?,
                Statement::Pragma(text) => writeln!(self.f, "\t.pragma \"{text}\";")?,
                Statement::Instruction(instruction) => {
                    // ptxas wants the `.param` variables of a call to be declared right before it.
                    let mut undeclared = Vec::new();
                    for operand in &instruction.operands {
                        operand.for_each_symbol(&mut |symbol| match symbol {
                            Symbol::Local(id) if !std::mem::replace(&mut declared[id.index()], true) => {
                                undeclared.push(id)
                            }
                            _ => {}
                        });
                    }
                    undeclared.into_iter().try_for_each(|id| self.local(function, id, names))?;
                    if let Some(next) = instruction.location.filter(|&next| location != Some(next)) {
                        self.location(function, next)?;
                        location = Some(next);
                    }
                    if let Some(mask) = instruction.used_bytes_mask {
                        writeln!(self.f, "\t.pragma \"used_bytes_mask {mask}\";")?;
                    }
                    writeln!(self.f, "\t{};", Shown { names, instruction })?;
                }
            }
        }
        self.f.write_str("}\n")
    }

    /// Declares all but the `.param` variables of calls, and returns which variables are declared by now.
    fn declarations(
        &mut self,
        function: &Function,
        names: &FunctionNames<'_>,
    ) -> std::result::Result<Vec<bool>, std::fmt::Error> {
        let mut declared = vec![false; function.variables.len()];
        let mut is_parameter = vec![false; function.registers.len()];
        for parameter in function.returns.iter().chain(&function.params) {
            match *parameter {
                Parameter::Variable(id) => declared[id.index()] = true,
                Parameter::Register(id) => is_parameter[id.index()] = true,
            }
        }
        for (id, register) in (0..).map(RegisterId).zip(&function.registers) {
            if !is_parameter[id.index()] {
                writeln!(self.f, "\t.reg .{} {};", register.ty, names.register(id))?;
            }
        }
        for (id, variable) in (0..).map(LocalId).zip(&function.variables) {
            if variable.space != Space::Param {
                declared[id.index()] = true;
                self.local(function, id, names)?;
            }
        }
        Ok(declared)
    }

    fn local(&mut self, function: &Function, id: LocalId, names: &FunctionNames<'_>) -> Result {
        self.f.write_str("\t")?;
        variable::declaration(self.f, &function[id], names.symbol(Symbol::Local(id)))?;
        self.f.write_str(";\n")
    }

    fn targets(&mut self, function: &Function, names: &FunctionNames<'_>) -> Result {
        for (number, targets) in function.targets.iter().enumerate() {
            write!(self.f, "$targets{number}: ")?;
            match targets {
                Targets::Labels(labels) => {
                    let labels: Vec<_> = labels.iter().map(|&label| names.label(label)).collect();
                    write!(self.f, ".branchtargets {}", labels.join(", "))?;
                }
                Targets::Functions(callees) => {
                    let callees: Vec<_> = callees.iter().map(|&id| self.names.global(Symbol::Function(id))).collect();
                    write!(self.f, ".calltargets {}", callees.join(", "))?;
                }
                Targets::Prototype(prototype) => {
                    self.f.write_str(".callprototype ")?;
                    self.signature(prototype, "_", AsWritten { module: self.module, function: prototype })?;
                }
            }
            self.f.write_str(";\n")?;
        }
        Ok(())
    }

    /// Prints the whole chain, outermost first, since `inlined_at` names the latest `.loc` with that position.
    fn location(&mut self, function: &'a Function, innermost: LocationId) -> Result {
        let chain: Vec<_> = std::iter::successors(Some(innermost), |&id| function[id].inlined_at).collect();
        let position =
            |id: LocationId| format!("{} {} {}", function[id].file.0 + 1, function[id].line, function[id].column);
        for &id in chain.iter().rev() {
            write!(self.f, "\t.loc {}", position(id))?;
            if let Some(call) = function[id].inlined_at {
                let name = function[id].function.as_deref().unwrap_or_default();
                let number = *self.inlined_numbers.entry(name).or_insert_with(|| {
                    self.inlined.push(name);
                    self.inlined.len() - 1
                });
                write!(self.f, ", function_name $inlined{number}, inlined_at {}", position(call))?;
            }
            self.f.write_str("\n")?;
        }
        Ok(())
    }
}

/// Writes the `.debug_str` section that gives each name the label `$inlined` with its number.
pub(crate) fn inlined_names(
    out: &mut impl std::fmt::Write,
    names: impl ExactSizeIterator<Item = (impl Display, impl AsRef<str>)>,
) -> Result {
    if names.len() == 0 {
        return Ok(());
    }
    out.write_str(".section .debug_str\n{\n")?;
    for (number, name) in names {
        write!(out, "$inlined{number}:\n.b8 ")?;
        name.as_ref().bytes().try_for_each(|byte| write!(out, "{byte},"))?;
        out.write_str("0\n")?;
    }
    out.write_str("}\n")
}

/// A path as it can stand between quotes.
pub(crate) fn escape(path: &str) -> String {
    let escape_byte = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    path.bytes().map(escape_byte).collect()
}
