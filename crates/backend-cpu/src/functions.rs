//! Modules, kernels and variables as one context has them.

use super::code::{Code as DeviceCode, Name, kernel_names};
use super::counting::Profiled;
use super::function_attributes::Settings;
use super::handles::fresh_handle;
use super::{Session, State};
use findings::{ApiMisuse, FatalError, HandleKind, MemoryObject, ObjectKind};
use hardware::{Attribute, DeviceModel};
use rules::KernelLimits;
use rules::{Api, Code, Error, Result};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vgpu::{Kernel, Module, Object};

/// The oldest architecture that CUDA 13 compiles for.
const OLDEST_IN_CUDA_13: u32 = 75;
const NEWEST_MODEL: u32 = 90;

/// The handles that belong to one context: those of modules and functions, unlike libraries and kernels.
#[derive(Default)]
pub(super) struct Bindings {
    contexts: FxHashMap<u64, u64>,
    /// The kernel of each function, and the library of each module that was got from one.
    origins: FxHashMap<u64, u64>,
    /// By context and origin.
    derived: FxHashMap<(u64, u64), u64>,
}

impl Bindings {
    pub fn context_of(&self, handle: u64) -> Option<u64> {
        self.contexts.get(&handle).copied()
    }

    /// What a kernel or a library is in a context.
    pub fn bind(&mut self, context: u64, origin: u64) -> u64 {
        if self.origins.contains_key(&origin) {
            return origin;
        }
        let handle = *self.derived.entry((context, origin)).or_insert_with(fresh_handle);
        self.contexts.insert(handle, context);
        self.origins.insert(handle, origin);
        handle
    }

    fn origin_of(&self, handle: u64) -> u64 {
        self.origins.get(&handle).copied().unwrap_or(handle)
    }
}

pub(super) struct Function {
    /// That of its name.
    pub id: u64,
    pub context: u64,
    pub name: Arc<str>,
    pub kernel: Kernel,
    pub code: Arc<super::DeviceCode>,
    /// Before the program sets any attribute.
    pub built: KernelLimits,
    pub settings: Settings,
    /// The architecture that the PTX was made for.
    pub target: u32,
    pub matches_filter: bool,
    pub may_use_heap: bool,
    pub profiled: Arc<Profiled>,
    pub local_bytes: u64,
    pub constant_bytes: u64,
}

impl Function {
    /// Hardware refuses code for a newer architecture. Where no model could take it, or no current compiler could
    /// serve the model, running it is the more useful answer.
    pub fn runs_on(&self, model: &DeviceModel) -> bool {
        self.target <= model.architecture().max(OLDEST_IN_CUDA_13) || model.architecture() == NEWEST_MODEL
    }
}

fn no_such(kind: HandleKind) -> Error {
    Code::INVALID_HANDLE.misuse(ApiMisuse::BadHandle { kind, destroyed: None })
}

impl State {
    /// A module's variables must outlive the launches that are still to come.
    pub(super) fn finish_unloading(&mut self) {
        if self.queue.is_idle() {
            self.unloading.drain(..).for_each(|module| module.unload());
        }
    }
}

impl Session<'_> {
    /// `cuModuleLoadData` and its kin.
    pub fn load_module(&mut self, image: Vec<u8>) -> Result<u64> {
        let handle = self.load_code(image)?;
        self.state.bindings.contexts.insert(handle, self.context);
        Ok(handle)
    }

    /// `cuLibraryLoadData` and its kin.
    pub fn load_code(&mut self, image: Vec<u8>) -> Result<u64> {
        if !DeviceCode::is_image(&image) {
            return Err(Code::INVALID_IMAGE.into());
        }
        let code = DeviceCode::new(image.into(), Vec::new());
        let handle = code.id;
        self.runtime.registry.add_code(handle, code);
        Ok(handle)
    }

    pub fn unload_code(&mut self, handle: u64) -> Result {
        let code = self.runtime.registry.remove_code(handle).ok_or_else(|| no_such(HandleKind::Module))?;
        let (bindings, registry) = (&mut self.state.bindings, self.runtime.registry);
        bindings.contexts.remove(&handle);
        let is_gone = |origin: u64| registry.kernel(origin).is_none() && registry.code(origin).is_none();
        for (_, derived) in bindings.derived.extract_if(|&(_, origin), _| is_gone(origin)) {
            bindings.contexts.remove(&derived);
            bindings.origins.remove(&derived);
        }
        let state = &mut *self.state;
        for context in state.contexts.values_mut() {
            context.functions.retain(|_, function| function.code.id != code.id);
            state.unloading.extend(context.modules.remove(&code.id));
        }
        state.finish_unloading();
        Ok(())
    }

    fn check_code(&self, handle: u64) -> Result<Arc<DeviceCode>> {
        self.runtime.registry.code(self.state.bindings.origin_of(handle)).ok_or_else(|| no_such(HandleKind::Module))
    }

    /// The handles of all kernels in some code, or of the one with this name.
    pub fn kernels_in(&mut self, handle: u64, name: Option<&str>) -> Result<Vec<u64>> {
        let (code, handle) = (self.check_code(handle)?, self.state.bindings.origin_of(handle));
        let parsed = code.parsed(self.runtime.model.architecture(), name)?;
        let handle_of = |name: &str| self.runtime.registry.kernel_handle(handle, name);
        Ok(match name {
            Some(name) => parsed.kernels.get(name).map(|name| handle_of(name)).into_iter().collect(),
            None => kernel_names(&parsed.module).map(handle_of).collect(),
        })
    }

    /// The function that a kernel is in this call's context.
    pub fn function_of(&mut self, kernel: u64) -> u64 {
        self.state.bindings.bind(self.context, kernel)
    }

    /// The module that a library is in this call's context.
    pub fn module_of(&mut self, library: u64) -> Result<u64> {
        self.check_code(library)?;
        Ok(self.state.bindings.bind(self.context, library))
    }

    pub(super) fn is_function(&self, handle: u64) -> bool {
        self.state.bindings.origins.contains_key(&handle)
    }

    /// The kernel of a function, or else the handle itself.
    pub fn kernel_of(&self, handle: u64) -> u64 {
        self.state.bindings.origin_of(handle)
    }

    /// The address and the size.
    pub fn variable_in(&mut self, handle: u64, name: &str) -> Result<(u64, u64)> {
        let code = self.check_code(handle)?;
        let variable = self.module(self.context, &code, None)?.variable(name).ok_or(Code::NOT_FOUND)?;
        Ok((variable.address(), variable.size()))
    }

    /// The variable that the host knows by the address of its stand-in, or by its own if it is managed.
    pub fn symbol(&mut self, address: u64) -> Result<Arc<Object>> {
        let registry = self.runtime.registry;
        if let Some(name) = registry.variable(address) {
            return self
                .module(self.context, &name.code, None)?
                .variable(&name.text)
                .ok_or_else(|| Code::INVALID_SYMBOL.into());
        }
        let is_variable = |object: &Arc<Object>| object.is_host_visible() && object.description().name.is_some();
        self.runtime.memory.find(address).filter(is_variable).ok_or_else(|| {
            let holds = platform::read_host(address).and_then(|word| registry.variable(word));
            Code::INVALID_SYMBOL
                .misuse(ApiMisuse::NotASymbol { address, holds: holds.map(|name| name.text.to_string()) })
        })
    }

    fn module(&mut self, context: u64, code: &DeviceCode, kernel: Option<&str>) -> Result<Arc<Module>> {
        if let Some(module) = self.state.contexts[context].modules.get(&code.id) {
            return Ok(module.clone());
        }
        let memory = &self.runtime.memory;
        let parsed = code.parsed(self.runtime.model.architecture(), kernel)?;
        let mut managed = code.managed.lock();
        let mut earlier_values = Vec::new();
        let mut allocate_managed = |name: &str, size: u64| {
            if let Some(object) = managed.get(name).filter(|object| !object.is_freed()) {
                let mut value = vec![0; size as usize];
                object.read(0, &mut value);
                earlier_values.push((object.clone(), value));
                return Some(object.clone());
            }
            // The host's pointer is set only once, so the address must stay the same.
            let address = managed.get(name).map_or_else(|| memory.reserve(size), |old| Some(old.address()))?;
            let (kind, argument, allocated, freed) = (ObjectKind::Managed, None, None, None);
            let description = MemoryObject { kind, name: Some(name.into()), address, size, argument, allocated, freed };
            let object =
                memory.insert(super::host_memory::mapped_object(&platform::Mapping::new(address, size)?, description));
            managed.insert(name.into(), object.clone());
            Some(object)
        };
        let module = Module::load(parsed.module.clone(), memory, &mut allocate_managed)
            .map_err(|error| FatalError::BadPtx { detail: error.to_string() })?;
        earlier_values.iter().for_each(|(object, value)| object.write(0, value));
        self.state.has_host_visible |= !managed.is_empty();
        self.state.contexts[context].modules.insert(code.id, module.clone());
        Ok(module)
    }

    /// A function's handle has its own context, and a kernel's takes that of the call.
    pub(super) fn function(&mut self, handle: u64) -> Result<&mut Function> {
        if handle == 0 && self.call.api != Api::Driver {
            return Err(Code::INVALID_DEVICE_FUNCTION.into());
        }
        let name = self.runtime.registry.kernel(self.kernel_of(handle)).ok_or_else(|| no_such(HandleKind::Function))?;
        let context = self.state.bindings.context_of(handle).unwrap_or(self.context);
        if !self.state.contexts[context].functions.contains_key(&name.id) {
            let function = self.load_function(context, &name)?;
            self.state.contexts[context].functions.insert(name.id, function);
        }
        Ok(self.state.contexts[context].functions.get_mut(&name.id).expect("it is loaded"))
    }

    fn load_function(&mut self, context: u64, Name { id, code, text }: &Name) -> Result<Function> {
        let model = &self.runtime.model;
        let kernel = self.module(context, code, Some(text))?.kernel(text).ok_or_else(|| code.without_ptx(text))?;
        let parsed = code.parsed(model.architecture(), None)?;
        let (resources, directives) = (parsed.resources.get(&**text), &kernel.function().directives);
        let static_shared = kernel.static_shared_bytes();
        let built = KernelLimits {
            registers: resources.map(|resources| resources.registers),
            barriers: resources.map_or(0, |resources| resources.barriers),
            static_shared,
            max_dynamic_shared: u64::from(model.limit(Attribute::SHARED_PER_BLOCK)).saturating_sub(static_shared),
            max_threads: directives.maxntid.map(|size| size.iter().product()),
            required_block: directives.reqntid,
            required_cluster: directives.reqnctapercluster,
            max_cluster: directives.maxclusterrank,
            allows_large_clusters: false,
        };
        Ok(Function {
            id: *id,
            context,
            profiled: Profiled::new(&kernel, resources),
            name: text.clone(),
            code: code.clone(),
            built,
            settings: Settings::default(),
            target: parsed.module.target.sm,
            matches_filter: self.runtime.filter.matches(text),
            may_use_heap: parsed.may_use_heap,
            local_bytes: resources.map_or_else(|| kernel.local_bytes(), |resources| resources.frame_bytes),
            constant_bytes: parsed.constant_bytes,
            kernel,
        })
    }

    /// The mangled name, and the place of each parameter.
    pub fn signature(&mut self, function: u64) -> Result<(Arc<str>, Vec<Range<usize>>)> {
        self.function(function).map(|function| (function.name.clone(), function.kernel.parameters().to_vec()))
    }
}
