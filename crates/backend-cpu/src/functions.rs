//! Modules, kernels and variables as one context has them.

use super::code::{Code as DeviceCode, Parsed, Parsing, kernels_of};
use super::counting::Profiled;
use super::function_attributes::Settings;
use super::handles::{ContextHandle, FunctionHandle, Handle, ModuleHandle, NameId};
use super::registry::{Name, Removed};
use super::{Runtime, Session, State};
use findings::{ApiMisuse, FatalError, HandleKind, MemoryObject, ObjectKind};
use hardware::{Attribute, DeviceModel};
use host::lifelines::{self, Sort};
use parking_lot::MutexGuard;
use ptx::{KernelError, KernelResources};
use rules::{Api, Code, Error, KernelLimits, Result};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;
use vgpu::{Kernel, MAX_KERNEL_OPS, Module, Object};

/// The oldest architecture that CUDA 13 compiles for.
const OLDEST_IN_CUDA_13: u32 = 75;
/// The default model runs PTX for any architecture.
const DEFAULT_MODEL: u32 = 90;

/// Some code as one context has it, with those of its kernels that have been used.
pub(super) struct LoadedModule {
    pub module: Arc<Module>,
    functions: FxHashMap<NameId, Box<Function>>,
}

pub(super) struct Function {
    pub id: NameId,
    pub context: ContextHandle,
    pub name: Arc<str>,
    pub kernel: Kernel,
    pub code: Arc<super::DeviceCode>,
    /// The limits as compiled, before the program sets any attribute.
    pub built: KernelLimits,
    pub settings: Settings,
    /// The architecture that the PTX was made for.
    pub target: u32,
    has_cubin: bool,
    pub matches_filter: bool,
    pub may_use_heap: bool,
    pub profiled: Arc<Profiled>,
    pub local_bytes: u64,
    pub constant_bytes: u64,
}

impl Function {
    /// Hardware refuses code for a newer architecture. Where the user chose no model, or no current compiler could
    /// serve the model, running it is the more useful answer.
    pub fn runs_on(&self, model: &DeviceModel) -> bool {
        self.has_cubin
            || self.target <= model.architecture().max(OLDEST_IN_CUDA_13)
            || model.architecture() == DEFAULT_MODEL
    }
}

/// A kernel's limits as compiled. This decodes it.
pub(super) fn built_limits(model: &DeviceModel, kernel: &Kernel, resources: Option<&KernelResources>) -> KernelLimits {
    let (directives, static_shared) = (&kernel.function().directives, kernel.static_shared_bytes());
    KernelLimits {
        registers: resources.map(|resources| resources.registers),
        barriers: resources.map_or(0, |resources| resources.barriers),
        static_shared,
        max_dynamic_shared: u64::from(model.limit(Attribute::SHARED_PER_BLOCK)).saturating_sub(static_shared),
        max_threads: directives.maxntid.map(|size| size.iter().product()),
        required_block: directives.reqntid,
        required_cluster: directives.reqnctapercluster,
        max_cluster: directives.maxclusterrank,
        allows_large_clusters: false,
    }
}

fn no_such(kind: HandleKind, value: u64) -> Error {
    Code::INVALID_HANDLE.misuse(ApiMisuse::BadHandle { kind, value, destroyed: None })
}

impl State {
    /// A module's variables must outlive the launches that are still to come.
    pub(super) fn finish_unloading(&mut self) {
        if self.queue.is_idle() {
            for module in self.unloading.drain(..) {
                module.unload();
                self.repeats.forget_launches();
            }
        }
    }
}

impl Runtime {
    fn parsed<'a>(&self, code: &'a DeviceCode, kernel: Option<&str>) -> Result<&'a Parsed> {
        let parsing = if self.reporter.settings.is_debugged { Parsing::AtOnce } else { Parsing::OnDemand };
        let parse = || code.parsed(self.model.architecture(), parsing, kernel);
        self.reporter.timed(None, "reading modules", parse)
    }

    /// Parses and decodes a kernel, which may take seconds. `call` is the call that needs it.
    fn load_function(&self, call: &str, context: ContextHandle, module: &Arc<Module>, name: &Name) -> Result<Function> {
        let Name { id, code, text } = name;
        let parsed = self.parsed(code, Some(text))?;
        let start = Instant::now();
        let &function = parsed.kernels.get(&**text).ok_or_else(|| code.without_ptx(text))?;
        parsed.module.parse_kernel(function, MAX_KERNEL_OPS).map_err(|error| match error {
            KernelError::Syntax(error) => FatalError::BadPtx { detail: error.to_string() },
            KernelError::TooManySteps => FatalError::UnsupportedCall {
                name: call.into(),
                detail: Some(format!(
                    "the kernel `{text}` has more than {MAX_KERNEL_OPS} steps, with all that it calls"
                )),
            },
        })?;
        let parse_time = start.elapsed();
        let kernel = module.kernel(text).expect("the module was made from this PTX");
        let resources = parsed.resources.get(&**text);
        let built = built_limits(&self.model, &kernel, resources);
        log::debug!("parsed {text} in {parse_time:?}, and decoded it in {:?}", start.elapsed() - parse_time);
        let mut stats = findings::Stats::default();
        stats.add_time("parsing and decoding kernels", start.elapsed());
        self.reporter.add_stats(Some(text), stats);
        Ok(Function {
            id: *id,
            context,
            profiled: Profiled::new(&kernel, resources),
            name: text.clone(),
            code: code.clone(),
            built,
            settings: Settings::default(),
            target: parsed.module.target.sm,
            has_cubin: parsed.has_cubin,
            matches_filter: self.filter.matches(text),
            may_use_heap: parsed.may_use_heap,
            local_bytes: resources.map_or_else(|| kernel.local_bytes(), |resources| resources.frame_bytes),
            constant_bytes: parsed.constant_bytes,
            kernel,
        })
    }
}

/// The methods that may load code let go of the lock meanwhile, so a stream or an event that their caller has looked
/// up before may be gone after them.
impl Session<'_> {
    /// `cuModuleLoadData` and its kin.
    pub fn load_module(&mut self, image: Vec<u8>) -> Result<ModuleHandle> {
        let handle = self.load_code(image)?;
        self.state.module_bindings.bind_itself(self.context, handle);
        Ok(handle)
    }

    /// `cuLibraryLoadData` and its kin.
    pub fn load_code(&mut self, image: Vec<u8>) -> Result<ModuleHandle> {
        let (handle, code) = (
            ModuleHandle::fresh(),
            DeviceCode::loaded(image)
                .ok_or_else(|| Code::INVALID_IMAGE.as_it("is given an image that is no PTX, cubin or fatbin"))?,
        );
        self.runtime.registry.add_code(handle, code);
        Ok(handle)
    }

    pub fn unload_code(&mut self, handle: ModuleHandle) -> Result {
        let Removed { code, kernels } =
            self.runtime.registry.remove_code(handle).ok_or_else(|| no_such(HandleKind::Module, handle.0))?;
        lifelines::end(Sort::Module, code.id.0, || self.call.stack());
        let state = &mut *self.state;
        state.module_bindings.remove(handle);
        for (kernel, name) in kernels {
            state.function_bindings.remove(kernel);
            for device in &mut state.devices {
                device.kernel_settings.remove(&name);
            }
        }
        for context in state.contexts.values_mut() {
            state.unloading.extend(context.modules.remove(&code.id).map(|loaded| loaded.module));
        }
        state.finish_unloading();
        Ok(())
    }

    fn code_of(&self, handle: ModuleHandle) -> Result<Arc<DeviceCode>> {
        let origin = self.state.module_bindings.origin_of(handle);
        self.runtime.registry.code(origin).ok_or_else(|| no_such(HandleKind::Module, handle.0))
    }

    fn parse_unlocked<'c>(&mut self, code: &'c DeviceCode, kernel: Option<&str>) -> Result<&'c Parsed> {
        let runtime = self.runtime;
        MutexGuard::unlocked(&mut self.state, || runtime.parsed(code, kernel))
    }

    fn kernel_handle(&self, code: ModuleHandle, name: &str) -> Result<FunctionHandle> {
        let origin = self.state.module_bindings.origin_of(code);
        self.runtime.registry.kernel_handle(origin, name).ok_or_else(|| no_such(HandleKind::Module, code.0))
    }

    pub fn kernel_named(&mut self, handle: ModuleHandle, name: &str) -> Result<FunctionHandle> {
        let code = self.code_of(handle)?;
        if !self.parse_unlocked(&code, Some(name))?.kernels.contains_key(name) {
            return Err(Code::NOT_FOUND.as_it(format_args!("asks for a kernel `{name}`, which the module lacks")));
        }
        self.kernel_handle(handle, name)
    }

    pub fn kernels_in(&mut self, handle: ModuleHandle) -> Result<Vec<FunctionHandle>> {
        let code = self.code_of(handle)?;
        let parsed = self.parse_unlocked(&code, None)?;
        kernels_of(&parsed.module).map(|(name, _)| self.kernel_handle(handle, name)).collect()
    }

    /// The function that a kernel is in this call's context.
    pub fn function_of(&mut self, kernel: FunctionHandle) -> FunctionHandle {
        self.state.function_bindings.bind(self.context, kernel)
    }

    /// The module that a library is in this call's context.
    pub fn module_of(&mut self, library: ModuleHandle) -> Result<ModuleHandle> {
        self.code_of(library)?;
        Ok(self.state.module_bindings.bind(self.context, library))
    }

    pub(super) fn is_function(&self, handle: FunctionHandle) -> bool {
        self.state.function_bindings.context_of(handle).is_some()
    }

    /// The kernel of a function, or else the handle itself.
    pub fn kernel_of(&self, handle: FunctionHandle) -> FunctionHandle {
        self.state.function_bindings.origin_of(handle)
    }

    /// The address and the size of a variable.
    pub fn variable_in(&mut self, handle: ModuleHandle, name: &str) -> Result<(u64, u64)> {
        let code = self.code_of(handle)?;
        let variable = self.module(self.context, &code, None)?.variable(name).ok_or_else(|| {
            Code::NOT_FOUND.as_it(format_args!("asks for a variable `{name}`, which the module lacks"))
        })?;
        Ok((variable.address(), variable.size()))
    }

    /// The variable that the host knows by the address of its stand-in, or by its own if it is managed.
    pub fn symbol(&mut self, address: u64) -> Result<Arc<Object>> {
        let registry = self.runtime.registry;
        if let Some(name) = registry.variable(address) {
            return self.module(self.context, &name.code, None)?.variable(&name.text).ok_or_else(|| {
                Code::INVALID_SYMBOL.as_it(format_args!("names `{}`, which the device code lacks", name.text))
            });
        }
        let is_variable = |object: &Arc<Object>| object.is_host_visible() && object.description().name.is_some();
        self.runtime.memory.find(address).filter(is_variable).ok_or_else(|| {
            let holds = platform::read_host(address).and_then(|word| registry.variable(word));
            Code::INVALID_SYMBOL
                .misuse(ApiMisuse::NotASymbol { address, holds: holds.map(|name| name.text.to_string()) })
        })
    }

    fn module(&mut self, context: ContextHandle, code: &DeviceCode, kernel: Option<&str>) -> Result<Arc<Module>> {
        let loaded = |state: &State| Some(state.contexts[context].modules.get(&code.id)?.module.clone());
        if let Some(module) = loaded(&self.state) {
            return Ok(module);
        }
        let parsed = self.parse_unlocked(code, kernel)?;
        // Another thread may have been quicker.
        if let Some(module) = loaded(&self.state) {
            return Ok(module);
        }
        let memory = &self.runtime.memory;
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
            let description = MemoryObject {
                name: Some(name.into()),
                argument,
                allocated,
                freed,
                ..MemoryObject::new(kind, address, size)
            };
            let object =
                memory.insert(super::host_memory::mapped_object(&platform::Mapping::new(address, size)?, description));
            managed.insert(name.into(), object.clone());
            Some(object)
        };
        let module = Module::load(parsed.module.clone(), memory, &mut allocate_managed)
            .map_err(|error| FatalError::BadPtx { detail: error.to_string() })?;
        for (object, value) in earlier_values {
            object.write(0, &value);
        }
        self.state.has_host_visible |= !managed.is_empty();
        let loaded = LoadedModule { module: module.clone(), functions: FxHashMap::default() };
        self.state.contexts[context].modules.insert(code.id, loaded);
        Ok(module)
    }

    /// A function's handle has its own context, and a kernel's takes that of the call.
    pub(super) fn function(&mut self, handle: FunctionHandle) -> Result<&mut Function> {
        if handle.is_null() && self.call.api != Api::Driver {
            return Err(Code::INVALID_DEVICE_FUNCTION.as_it("is given a null pointer for its kernel"));
        }
        let (runtime, call) = (self.runtime, self.call.name);
        let name =
            runtime.registry.kernel(self.kernel_of(handle)).ok_or_else(|| no_such(HandleKind::Function, handle.0))?;
        let context = self.state.function_bindings.context_of(handle).unwrap_or(self.context);
        let modules = &self.state.contexts[context].modules;
        if !modules.get(&name.code.id).is_some_and(|loaded| loaded.functions.contains_key(&name.id)) {
            let module = self.module(context, &name.code, Some(&name.text))?;
            let function =
                MutexGuard::unlocked(&mut self.state, || runtime.load_function(call, context, &module, &name))?;
            // Another thread may have unloaded the module, or reset the context.
            if let Some(loaded) = self.state.contexts[context].modules.get_mut(&name.code.id)
                && Arc::ptr_eq(&loaded.module, &module)
            {
                loaded.functions.entry(name.id).or_insert(Box::new(function));
            }
        }
        let loaded = self.state.contexts[context].modules.get_mut(&name.code.id);
        match loaded.and_then(|loaded| loaded.functions.get_mut(&name.id)) {
            Some(function) => Ok(function),
            None => Err(no_such(HandleKind::Function, handle.0)),
        }
    }

    pub fn mangled_name(&mut self, function: FunctionHandle) -> Result<Arc<str>> {
        Ok(self.function(function)?.name.clone())
    }

    /// The bytes of a parameter in the kernel's argument buffer.
    pub fn parameter(&mut self, function: FunctionHandle, index: usize) -> Result<Range<usize>> {
        self.function(function)?.kernel.parameters().get(index).cloned().ok_or_else(|| {
            Error::bad_argument(
                "paramIndex",
                format_args!("it is {index}, but the kernel has no more than {index} parameters"),
            )
        })
    }
}
