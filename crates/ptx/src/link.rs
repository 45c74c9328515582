//! Joins the modules of a program that was built with `-rdc=true`.

use crate::{
    Address, Base, FileId, Function, FunctionId, Linkage, Module, Operand, Symbol, Targets, Variable, VariableId,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("`{0}` is defined in more than one module")]
    Duplicate(String),
    #[error("`{0}` is a function in one module and a variable in another")]
    Mismatch(String),
}

/// Of several items with one name, the strongest stands for all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declaration,
    Weak,
    /// The largest wins.
    Common(u64),
    Strong,
}

/// Links modules into one. Static items stay apart even if their names clash, and a name that no module defines
/// stays a declaration.
pub fn link(mut modules: Vec<Module>) -> Result<Module, LinkError> {
    if modules.len() == 1 {
        return Ok(modules.remove(0));
    }
    let mut linker = Linker::default();
    for module in modules {
        linker.add(module)?;
    }
    linker.linked.bypass_aliases();
    Ok(linker.linked)
}

#[derive(Default)]
struct Linker {
    linked: Module,
    exported: FxHashMap<String, (Symbol, Strength)>,
    files: FxHashMap<String, FileId>,
}

/// Where an item of the module that is being added ends up.
struct Placement {
    symbol: Symbol,
    /// Whether it replaces what stood there.
    wins: bool,
}

impl Linker {
    fn add(&mut self, mut module: Module) -> Result<(), LinkError> {
        self.linked.version = self.linked.version.max(module.version);
        let debug = self.linked.target.debug || module.target.debug;
        if (module.target.sm, module.target.suffix) > (self.linked.target.sm, self.linked.target.suffix) {
            self.linked.target = module.target;
        }
        self.linked.target.debug = debug;

        let variables = module.variables.iter().map(|it| self.place_variable(it)).collect::<Result<Vec<_>, _>>()?;
        let functions = module.functions.iter().map(|it| self.place_function(it)).collect::<Result<Vec<_>, _>>()?;
        module.map_symbols(&|symbol| match symbol {
            Symbol::Variable(id) => variables[id.index()].symbol,
            Symbol::Function(id) => functions[id.index()].symbol,
            Symbol::Local(_) => symbol,
        });
        self.merge_files(&mut module);
        for (variable, placement) in module.variables.into_iter().zip(variables) {
            if let Placement { symbol: Symbol::Variable(id), wins: true } = placement {
                self.linked[id] = variable;
            }
        }
        for (mut function, placement) in module.functions.into_iter().zip(functions) {
            if let Some(deferred) = &mut function.deferred {
                deferred.source += self.linked.sources.len();
            }
            if let Placement { symbol: Symbol::Function(id), wins: true } = placement {
                self.linked[id] = function;
            }
        }
        self.linked.sources.append(&mut module.sources);
        self.linked.debug_units.append(&mut module.debug_units);
        Ok(())
    }

    fn place_variable(&mut self, variable: &Variable) -> Result<Placement, LinkError> {
        let strength = match variable.linkage {
            Linkage::Extern => Strength::Declaration,
            Linkage::Weak => Strength::Weak,
            Linkage::Common => Strength::Common(variable.size),
            Linkage::Visible | Linkage::Static => Strength::Strong,
        };
        let fresh = Symbol::Variable(VariableId(self.linked.variables.len() as u32));
        let placement = self.place(&variable.name, variable.linkage, strength, fresh)?;
        if placement.symbol == fresh {
            self.linked.variables.push(Variable { name: String::new(), initializer: None, ..*variable });
        }
        Ok(placement)
    }

    fn place_function(&mut self, function: &Function) -> Result<Placement, LinkError> {
        let strength = match function.linkage {
            _ if function.body.is_none() && function.alias_of.is_none() => Strength::Declaration,
            Linkage::Weak => Strength::Weak,
            _ => Strength::Strong,
        };
        let fresh = Symbol::Function(FunctionId(self.linked.functions.len() as u32));
        let placement = self.place(&function.name, function.linkage, strength, fresh)?;
        if placement.symbol == fresh {
            self.linked.functions.push(Function::default());
        }
        Ok(placement)
    }

    fn place(
        &mut self,
        name: &str,
        linkage: Linkage,
        strength: Strength,
        fresh: Symbol,
    ) -> Result<Placement, LinkError> {
        if linkage == Linkage::Static {
            return Ok(Placement { symbol: fresh, wins: true });
        }
        let Some((symbol, strongest)) = self.exported.get_mut(name) else {
            self.exported.insert(name.to_owned(), (fresh, strength));
            return Ok(Placement { symbol: fresh, wins: true });
        };
        if std::mem::discriminant(symbol) != std::mem::discriminant(&fresh) {
            return Err(LinkError::Mismatch(name.to_owned()));
        }
        if (strength, *strongest) == (Strength::Strong, Strength::Strong) {
            return Err(LinkError::Duplicate(name.to_owned()));
        }
        let wins = strength > *strongest;
        *strongest = strength.max(*strongest);
        Ok(Placement { symbol: *symbol, wins })
    }

    fn merge_files(&mut self, module: &mut Module) {
        let intern = |path| {
            *self.files.entry(path).or_insert_with_key(|path| {
                self.linked.files.push(path.clone());
                FileId(self.linked.files.len() as u32 - 1)
            })
        };
        let files: Vec<_> = module.files.drain(..).map(intern).collect();
        let locations = module.functions.iter_mut().flat_map(|function| &mut function.locations);
        let numbered = module.debug_units.iter_mut().flat_map(|unit| &mut unit.files);
        let deferred = module.sources.iter_mut().flat_map(|it| it.files.values_mut().chain([&mut it.unnamed_file]));
        for file in locations.map(|location| &mut location.file).chain(numbered.map(|(_, file)| file)).chain(deferred) {
            *file = files[file.index()];
        }
    }
}

impl Module {
    /// Points every use of an alias at its original.
    pub(crate) fn bypass_aliases(&mut self) {
        let originals: Vec<_> = self.functions.iter().map(|function| function.alias_of).collect();
        if originals.iter().all(Option::is_none) {
            return;
        }
        self.map_symbols(&|symbol| match symbol {
            Symbol::Function(id) => Symbol::Function(originals[id.index()].unwrap_or(id)),
            other => other,
        });
    }

    /// Replaces every use of a variable or a function. No deferred body may have been parsed yet.
    pub fn map_symbols(&mut self, map: &impl Fn(Symbol) -> Symbol) {
        let map_function = |id: &mut FunctionId| {
            if let Symbol::Function(mapped) = map(Symbol::Function(*id)) {
                *id = mapped;
            }
        };
        let initializers = self.variables.iter_mut().filter_map(|variable| variable.initializer.as_mut());
        for relocation in initializers.flat_map(|initializer| &mut initializer.relocations) {
            relocation.target = map(relocation.target);
        }
        for global in self.sources.iter_mut().flat_map(|source| source.globals.values_mut()) {
            global.symbol = map(global.symbol);
        }
        for function in &mut self.functions {
            if let Some(original) = &mut function.alias_of {
                map_function(original);
            }
            for instruction in function.instructions_mut() {
                map_operands(&mut instruction.operands, map);
            }
            for targets in &mut function.targets {
                if let Targets::Functions(callees) = targets {
                    for callee in callees {
                        map_function(callee);
                    }
                }
            }
        }
    }
}

fn map_operands(operands: &mut [Operand], map: &impl Fn(Symbol) -> Symbol) {
    for operand in operands {
        match operand {
            Operand::Symbol { symbol, .. } | Operand::Address(Address { base: Base::Symbol(symbol), .. }) => {
                *symbol = map(*symbol);
            }
            Operand::Vector(items)
            | Operand::TextureAddress(items)
            | Operand::WithResidency(items)
            | Operand::List(items) => map_operands(items, map),
            _ => {}
        }
    }
}
