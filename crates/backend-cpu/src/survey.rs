//! Tells what a module's kernels could not do here, without running them.

use super::code::{Parsing, assemble, kernels_of};
use findings::FatalError;
use std::sync::{Arc, LazyLock};
use vgpu::{AddressSpace, Module};

static MEMORY: LazyLock<Option<Arc<AddressSpace>>> = LazyLock::new(|| AddressSpace::new().ok());

/// Each kernel of the linked texts, with each thing that would stop it if a thread got there.
pub fn unsupported_in(texts: Vec<String>) -> Result<Vec<(String, String)>, FatalError> {
    let texts: Vec<_> = texts.into_iter().map(Arc::new).collect();
    let code = Arc::new(assemble(&texts, Parsing::AtOnce)?);
    let memory = MEMORY.as_ref().ok_or(FatalError::NoAddressSpace)?;
    let mut place = |_, variable: &ptx::Variable, kind| memory.allocate_named(kind, None, variable.size, None);
    let module = Module::load_into(code.clone(), memory, &mut place)
        .map_err(|error| FatalError::BadPtx { detail: error.to_string() })?;
    let mut found = Vec::new();
    for kernel in kernels_of(&code).filter_map(|(name, _)| module.kernel(name)) {
        found.extend(kernel.unsupported().map(|what| (kernel.name().to_owned(), what.to_owned())));
    }
    module.unload();
    Ok(found)
}
