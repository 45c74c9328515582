//! Cuts one kernel, and all that it can reach, out of its module.

use crate::analysis::ordering::Ordering;
use crate::{Link, Refusal};
use ptx::{Function, FunctionId, Linkage, Module, Opcode, Operand, Symbol, VariableId};
use rustc_hash::FxHashMap;

/// What the driver links into any module.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];

pub const KERNEL: FunctionId = FunctionId(0);

pub struct Extract {
    /// Its first function is the kernel.
    pub module: Module,
    /// The functions that a pointer may lead to, and where the program's own module keeps the address of each.
    pub pointees: Vec<(FunctionId, Link)>,
}

impl Extract {
    pub fn ordering(&self) -> Ordering<'_> {
        let pointees: Vec<_> = self.pointees.iter().map(|(id, _)| *id).collect();
        Ordering::of(&self.module, self.module.functions.len(), &pointees)
    }
}

pub fn extract(source: &Module, kernel: &str) -> Result<Extract, Refusal> {
    let is_the_kernel = |it: &Function| it.is_kernel && it.body.is_some() && it.name == kernel;
    let kernel = source.functions.iter().position(is_the_kernel).ok_or(Refusal::NoSuchKernel)?;
    let mut reached = Reached::default();
    reached.add(Symbol::Function(FunctionId(kernel as u32)));
    let mut pointees = None;
    let mut next = 0;
    while let Some(&symbol) = reached.order.get(next) {
        next += 1;
        match symbol {
            Symbol::Function(id) if names_a_kernel(source, &source[id]) => return Err(Refusal::ChildLaunch),
            Symbol::Function(id) => {
                let uses_pointers = reached.add_uses(&source[id])?;
                if uses_pointers && pointees.is_none() {
                    for (id, _) in pointees.insert(all_pointees(source)?).iter() {
                        reached.add(Symbol::Function(*id));
                    }
                }
            }
            Symbol::Variable(id) if source[id].ty.is_opaque() => {
                return Err(Refusal::TextureReference(source[id].name.clone()));
            }
            _ => {}
        }
    }

    let mut module =
        Module { version: source.version, target: source.target, files: source.files.clone(), ..Module::default() };
    for &symbol in &reached.order {
        match symbol {
            Symbol::Function(id) => module.functions.push(without_target_lists(&source[id])),
            Symbol::Variable(id) => module.variables.push(without_relocations(&source[id])),
            Symbol::Local(_) => {}
        }
    }
    module.map_symbols(&|symbol| reached.renumbered.get(&symbol).copied().unwrap_or(symbol));
    let renumber = |(id, link)| match reached.renumbered[&Symbol::Function(id)] {
        Symbol::Function(id) => Some((id, link)),
        _ => None,
    };
    Ok(Extract { module, pointees: pointees.into_iter().flatten().filter_map(renumber).collect() })
}

fn names_a_kernel(module: &Module, function: &Function) -> bool {
    let is_kernel = |it: &Operand| matches!(*it, Operand::Symbol { symbol: Symbol::Function(id), .. } if module.functions[id.index()].is_kernel);
    function.instructions().flat_map(|it| &it.operands).any(is_kernel)
}

/// Indirect calls become direct ones, so their lists of targets are not needed.
fn without_target_lists(function: &Function) -> Function {
    let mut function = function.clone();
    for targets in &mut function.targets {
        if let ptx::Targets::Functions(_) = targets {
            *targets = ptx::Targets::Prototype(Box::new(Function { name: "_".into(), ..Function::default() }));
        }
    }
    function
}

/// A variable that holds addresses cannot be copied. It is marked as one that only the program's module has.
fn without_relocations(variable: &ptx::Variable) -> ptx::Variable {
    match &variable.initializer {
        Some(initializer) if !initializer.relocations.is_empty() => {
            ptx::Variable { name: variable.name.clone(), initializer: None, linkage: Linkage::Extern, ..*variable }
        }
        _ => variable.clone(),
    }
}

#[derive(Default)]
struct Reached {
    order: Vec<Symbol>,
    renumbered: FxHashMap<Symbol, Symbol>,
    functions: u32,
}

impl Reached {
    fn add(&mut self, symbol: Symbol) {
        let renumbered = match symbol {
            _ if self.renumbered.contains_key(&symbol) => return,
            Symbol::Local(_) => return,
            Symbol::Variable(_) => Symbol::Variable(VariableId(self.order.len() as u32 - self.functions)),
            Symbol::Function(_) => {
                self.functions += 1;
                Symbol::Function(FunctionId(self.functions - 1))
            }
        };
        self.renumbered.insert(symbol, renumbered);
        self.order.push(symbol);
    }

    /// Returns whether the function makes or follows a pointer to a function.
    fn add_uses(&mut self, function: &Function) -> Result<bool, Refusal> {
        if function.body.is_none() && !SYSTEM_CALLS.contains(&function.name.as_str()) {
            return Err(Refusal::ExternalCall(function.name.clone()));
        }
        let mut uses_pointers = false;
        for instruction in function.instructions() {
            uses_pointers |= instruction.call().is_some_and(|call| matches!(call.callee, Operand::Register(_)));
            for operand in &instruction.operands {
                operand.for_each_symbol(&mut |symbol| {
                    uses_pointers |= matches!(symbol, Symbol::Function(_)) && instruction.opcode != Opcode::Call;
                    self.add(symbol);
                });
            }
        }
        Ok(uses_pointers)
    }
}

/// Pointers to functions outlive a launch, so an instrumented kernel has to use the program's own. The driver does not
/// tell them, but virtual tables and other initialized variables hold them.
fn all_pointees(module: &Module) -> Result<Vec<(FunctionId, Link)>, Refusal> {
    let mut pointees = std::collections::BTreeMap::new();
    for variable in &module.variables {
        for relocation in variable.initializer.iter().flat_map(|initializer| &initializer.relocations) {
            if let Symbol::Function(id) = relocation.target
                && relocation.mask_shift.unwrap_or(0) == 0
                && !module.functions[id.index()].is_kernel
            {
                pointees.insert(id, Link::Function { variable: variable.name.clone(), offset: relocation.offset });
            }
        }
    }
    let instructions = module.readable_functions().flat_map(Function::instructions);
    for operand in instructions.filter(|it| it.opcode != Opcode::Call).flat_map(|it| &it.operands) {
        if let Operand::Symbol { symbol: Symbol::Function(id), .. } = operand
            && !pointees.contains_key(id)
        {
            return Err(Refusal::FunctionAddress(module.functions[id.index()].name.clone()));
        }
    }
    Ok(pointees.into_iter().collect())
}
