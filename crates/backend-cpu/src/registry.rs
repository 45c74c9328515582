//! The program's device code, and the handles and addresses by which it names kernels and variables.
//!
//! Registration happens before `main` in every CUDA program, so it does no more than remember addresses.

use super::code::Code;
use super::handles::{FunctionHandle, Handle, ModuleHandle, NameId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// A kernel or a variable in some code.
pub(super) struct Name {
    pub id: NameId,
    pub code: Arc<Code>,
    pub text: Arc<str>,
}

/// Some code, with the keys under which its names are found.
struct Registered {
    code: Arc<Code>,
    kernels: Vec<FunctionHandle>,
    /// The kernels that the program has asked for by name.
    kernels_by_name: FxHashMap<Arc<str>, FunctionHandle>,
    variables: Vec<u64>,
    /// The addresses of the host's pointers to the `__managed__` variables.
    managed_pointers: Vec<u64>,
}

/// Code that has been removed, and what its kernels were known by.
pub struct Removed {
    pub(super) code: Arc<Code>,
    pub(super) kernels: Vec<(FunctionHandle, NameId)>,
}

#[derive(Default)]
struct Names {
    code: FxHashMap<ModuleHandle, Registered>,
    /// The address of the host's stub serves as the handle of a registered kernel.
    kernels: FxHashMap<FunctionHandle, Arc<Name>>,
    /// By the address of the host's stand-in.
    variables: FxHashMap<u64, Arc<Name>>,
}

/// Its lock is taken last, and is never held while another is taken.
#[derive(Default)]
pub struct Registry(Mutex<Names>);

impl Registered {
    fn name(&self, text: Arc<str>) -> Arc<Name> {
        Arc::new(Name { id: NameId::fresh(), code: self.code.clone(), text })
    }
}

impl Registry {
    pub fn add_code(&self, handle: ModuleHandle, code: Code) {
        let registered = Registered {
            code: Arc::new(code),
            kernels: Vec::new(),
            kernels_by_name: FxHashMap::default(),
            variables: Vec::new(),
            managed_pointers: Vec::new(),
        };
        let replaced = self.0.lock().code.insert(handle, registered);
        debug_assert!(replaced.is_none(), "no handle is used twice");
    }

    pub fn remove_code(&self, handle: ModuleHandle) -> Option<Removed> {
        let mut names = self.0.lock();
        let Registered { code, kernels, variables, .. } = names.code.remove(&handle)?;
        for stand_in in variables {
            names.variables.remove(&stand_in);
        }
        let kernels = kernels.into_iter().filter_map(|kernel| Some((kernel, names.kernels.remove(&kernel)?.id)));
        Some(Removed { code, kernels: kernels.collect() })
    }

    /// A template's instance may be registered by several objects; the first one counts.
    pub fn add_kernel(&self, code: ModuleHandle, stub: FunctionHandle, text: &str) {
        let names = &mut *self.0.lock();
        if let (Some(registered), Entry::Vacant(entry)) = (names.code.get_mut(&code), names.kernels.entry(stub)) {
            entry.insert(registered.name(text.into()));
            registered.kernels.push(stub);
        }
    }

    pub fn add_variable(&self, code: ModuleHandle, stand_in: u64, text: &str) {
        let names = &mut *self.0.lock();
        if let (Some(registered), Entry::Vacant(entry)) = (names.code.get_mut(&code), names.variables.entry(stand_in)) {
            entry.insert(registered.name(text.into()));
            registered.variables.push(stand_in);
        }
    }

    pub fn add_managed_variable(&self, code: ModuleHandle, pointer: u64, text: &str) {
        self.add_variable(code, pointer, text);
        if let Some(registered) = self.0.lock().code.get_mut(&code) {
            registered.managed_pointers.push(pointer);
        }
    }

    /// The handle for a kernel that the program asks for by name. `None` if the code has been removed.
    pub(super) fn kernel_handle(&self, code: ModuleHandle, text: &str) -> Option<FunctionHandle> {
        let names = &mut *self.0.lock();
        let registered = names.code.get_mut(&code)?;
        if let Some(&handle) = registered.kernels_by_name.get(text) {
            return Some(handle);
        }
        let (handle, name) = (FunctionHandle::fresh(), registered.name(text.into()));
        registered.kernels.push(handle);
        registered.kernels_by_name.insert(name.text.clone(), handle);
        names.kernels.insert(handle, name);
        Some(handle)
    }

    pub(super) fn code(&self, handle: ModuleHandle) -> Option<Arc<Code>> {
        self.0.lock().code.get(&handle).map(|registered| registered.code.clone())
    }

    pub(super) fn kernel(&self, handle: FunctionHandle) -> Option<Arc<Name>> {
        self.0.lock().kernels.get(&handle).cloned()
    }

    pub(super) fn variable(&self, stand_in: u64) -> Option<Arc<Name>> {
        self.0.lock().variables.get(&stand_in).cloned()
    }

    /// The addresses of the host's pointers to the code's `__managed__` variables.
    pub fn managed_pointers(&self, code: ModuleHandle) -> Vec<u64> {
        self.0.lock().code.get(&code).map(|registered| registered.managed_pointers.clone()).unwrap_or_default()
    }
}
