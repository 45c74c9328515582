//! Prints declarations of variables.

use super::instruction::Offset;
use super::names::ModuleNames;
use crate::{Initializer, Linkage, Module, Symbol, Type, Variable, VariableId};
use std::fmt::{Formatter, Result};

pub fn linkage_prefix(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Static => "",
        Linkage::Visible => ".visible ",
        Linkage::Weak => ".weak ",
        Linkage::Common => ".common ",
        Linkage::Extern => ".extern ",
    }
}

/// Everything up to the initializer.
pub fn declaration(f: &mut Formatter<'_>, variable: &Variable, name: &str) -> Result {
    write!(f, "{}.{}", linkage_prefix(variable.linkage), variable.space)?;
    if variable.managed {
        f.write_str(" .attribute(.managed)")?;
    }
    if variable.is_array || variable.align != variable.ty.bytes() {
        write!(f, " .align {}", variable.align)?;
    }
    write!(f, " .{}", variable.ty)?;
    if let Some(pointee) = variable.pointee {
        f.write_str(" .ptr")?;
        pointee.space.map_or(Ok(()), |space| write!(f, " .{space}"))?;
        pointee.align.map_or(Ok(()), |align| write!(f, " .align {align}"))?;
    }
    match variable.size / u64::from(variable.ty.bytes()) {
        _ if !variable.is_array => write!(f, " {name}"),
        0 => write!(f, " {name}[]"),
        length => write!(f, " {name}[{length}]"),
    }
}

/// Prints all variables of the module, each after those that its initializer mentions.
pub fn module_variables(f: &mut Formatter<'_>, module: &Module, names: &ModuleNames<'_>) -> Result {
    let mut reached = vec![false; module.variables.len()];
    let mut pending: Vec<_> = (0..module.variables.len() as u32).rev().map(|id| (VariableId(id), false)).collect();
    while let Some((id, is_ready)) = pending.pop() {
        let variable = &module[id];
        if is_ready {
            declaration(f, variable, names.global(Symbol::Variable(id)))?;
            if let Some(contents) = &variable.initializer {
                initializer(f, variable, contents, names)?;
            }
            f.write_str(";\n")?;
        } else if !std::mem::replace(&mut reached[id.index()], true) {
            pending.push((id, true));
            for relocation in variable.initializer.iter().flat_map(|contents| &contents.relocations) {
                if let Symbol::Variable(target) = relocation.target {
                    pending.push((target, false));
                }
            }
        }
    }
    Ok(())
}

fn initializer(f: &mut Formatter<'_>, variable: &Variable, contents: &Initializer, names: &ModuleNames<'_>) -> Result {
    let size = variable.ty.bytes() as usize;
    let mut relocations = contents.relocations.iter().peekable();
    f.write_str(if variable.is_array { " = {" } else { " = " })?;
    for (index, element) in contents.bytes.chunks(size).enumerate() {
        if index > 0 {
            f.write_str(", ")?;
        }
        if let Some(relocation) = relocations.next_if(|relocation| relocation.offset == (index * size) as u64) {
            let (name, offset) = (names.global(relocation.target), Offset(relocation.addend));
            let address =
                if relocation.generic { format!("generic({name}){offset}") } else { format!("{name}{offset}") };
            match relocation.mask_shift {
                Some(shift) => write!(f, "0x{:X}({address})", 0xffu64 << shift)?,
                None => f.write_str(&address)?,
            }
            continue;
        }
        let bits = element.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        match variable.ty {
            Type::F32 => write!(f, "0f{bits:08X}")?,
            Type::F64 => write!(f, "0d{bits:016X}")?,
            _ => write!(f, "{bits}")?,
        }
    }
    f.write_str(if variable.is_array { "}" } else { "" })
}
