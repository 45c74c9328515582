//! A loaded module: its variables in memory, and its kernels, which are decoded when first needed.

use crate::code::{DecodeMode, Program};
use crate::memory::{AddressSpace, Object};
use crate::schedule::WorkerCache;
use findings::ObjectKind;
use parking_lot::Mutex;
use ptx::{FunctionId, Linkage, Space, Symbol};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

const FUNCTION_SPACING: u64 = 16;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("there is no room for the {size} bytes of the variable `{name}`")]
    OutOfMemory { name: String, size: u64 },
    #[error("the initial value of `{0}` is longer than the variable")]
    LongInitializer(String),
}

pub struct Module {
    pub(crate) code: Arc<ptx::Module>,
    pub(crate) memory: Arc<AddressSpace>,
    /// By variable; `None` for those that are shared, or defined elsewhere.
    pub(crate) objects: Vec<Option<Arc<Object>>>,
    kernels: FxHashMap<String, (FunctionId, OnceLock<Arc<KernelState>>)>,
}

/// Allocates a `__managed__` variable from its name and size.
pub type AllocateManaged<'a> = &'a mut dyn FnMut(&str, u64) -> Option<Arc<Object>>;

impl Module {
    pub fn load(
        code: Arc<ptx::Module>,
        memory: &Arc<AddressSpace>,
        managed: AllocateManaged<'_>,
    ) -> Result<Arc<Module>, LoadError> {
        Module::load_into(code, memory, &mut |_, variable, kind| match variable.managed {
            true => managed(&variable.name, variable.size),
            false => memory.allocate_named(kind, Some(variable.name.clone()), variable.size, None),
        })
    }

    /// `place` gives each variable's object, which must have the variable's size.
    pub fn load_into(
        code: Arc<ptx::Module>,
        memory: &Arc<AddressSpace>,
        place: &mut impl FnMut(ptx::VariableId, &ptx::Variable, ObjectKind) -> Option<Arc<Object>>,
    ) -> Result<Arc<Module>, LoadError> {
        let allocate = |(id, variable): (_, &ptx::Variable)| {
            let kind = match variable.space {
                _ if variable.linkage == Linkage::Extern => return Ok(None),
                Space::Global => ObjectKind::GlobalVariable,
                Space::Const => ObjectKind::ConstantVariable,
                _ => return Ok(None),
            };
            let no_room = || LoadError::OutOfMemory { name: variable.name.clone(), size: variable.size };
            place(id, variable, kind).map(Some).ok_or_else(no_room)
        };
        let objects = (0..).map(ptx::VariableId).zip(&code.variables).map(allocate).collect::<Result<_, _>>()?;
        let kernels = (0..)
            .map(FunctionId)
            .zip(&code.functions)
            .filter(|(_, function)| function.is_kernel && function.body.is_some());
        let kernels = kernels.map(|(id, function)| (function.name.clone(), (id, OnceLock::new()))).collect();
        let module = Module { code, memory: memory.clone(), objects, kernels };
        for (variable, object) in module.code.variables.iter().zip(&module.objects) {
            object.as_ref().map_or(Ok(()), |object| module.initialise(variable, object))?;
        }
        Ok(Arc::new(module))
    }

    fn initialise(&self, variable: &ptx::Variable, object: &Object) -> Result<(), LoadError> {
        // Fresh memory is zero already; writing it would touch every page.
        object.define(0, variable.size);
        let Some(initializer) = &variable.initializer else { return Ok(()) };
        let write = |offset: u64, bytes: &[u8]| {
            let fits = offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= object.size());
            if !fits {
                return Err(LoadError::LongInitializer(variable.name.clone()));
            }
            object.write(offset, bytes);
            Ok(())
        };
        write(0, &initializer.bytes)?;
        initializer.relocations.iter().try_for_each(|relocation| {
            let target = match relocation.target {
                Symbol::Variable(id) => self.objects[id.index()].as_ref().map_or(0, |object| object.address()),
                Symbol::Function(id) => self.function_address(id),
                Symbol::Local(_) => 0,
            };
            write(relocation.offset, &relocation.value(target).to_le_bytes()[..usize::from(relocation.size).min(8)])
        })
    }

    pub(crate) fn function_address(&self, function: FunctionId) -> u64 {
        self.memory.windows.functions + FUNCTION_SPACING * u64::from(function.0)
    }

    pub fn kernel(self: &Arc<Self>, name: &str) -> Option<Kernel> {
        let (function, state) = self.kernels.get(name)?;
        let state = state.get_or_init(|| {
            let parameters = self.code[*function].parameter_layout();
            Arc::new(KernelState {
                function: *function,
                parameters,
                programs: Default::default(),
                caches: Default::default(),
            })
        });
        Some(Kernel { module: self.clone(), state: state.clone() })
    }

    pub fn variable(&self, name: &str) -> Option<Arc<Object>> {
        self.objects[self.code.variable_named(name)?.index()].clone()
    }

    pub fn unload(&self) {
        for object in self.objects.iter().flatten() {
            _ = self.memory.free(object.address(), None);
        }
    }
}

#[derive(Clone)]
pub struct Kernel {
    module: Arc<Module>,
    state: Arc<KernelState>,
}

struct KernelState {
    function: FunctionId,
    parameters: Vec<Range<usize>>,
    programs: [OnceLock<Arc<Program>>; DecodeMode::COUNT],
    caches: [Mutex<Vec<WorkerCache>>; DecodeMode::COUNT],
}

impl Kernel {
    pub fn name(&self) -> &str {
        &self.function().name
    }

    pub fn function(&self) -> &ptx::Function {
        &self.module.code[self.state.function]
    }

    pub fn code(&self) -> &Arc<ptx::Module> {
        &self.module.code
    }

    pub fn id(&self) -> FunctionId {
        self.state.function
    }

    /// The object of a variable of its module, unless that is shared or defined elsewhere.
    pub fn variable(&self, variable: ptx::VariableId) -> Option<&Arc<Object>> {
        self.module.objects[variable.index()].as_ref()
    }

    /// The bytes of each parameter in the argument buffer.
    pub fn parameters(&self) -> &[Range<usize>] {
        &self.state.parameters
    }

    pub fn parameter_bytes(&self) -> usize {
        self.parameters().last().map_or(0, |last| last.end)
    }

    /// The kernel of the same module that device code knows by this address.
    pub(crate) fn sibling_at(&self, address: u64) -> Option<Kernel> {
        let module = &self.module;
        let index = address.checked_sub(module.memory.windows.functions)? / FUNCTION_SPACING;
        let &(id, ref state) = module.kernels.get(&module.code.functions.get(index as usize)?.name)?;
        if module.function_address(id) != address {
            return None;
        } else if state.get().is_none() {
            module.code.parse_kernel(id, crate::MAX_KERNEL_OPS).ok()?;
        }
        module.kernel(&module.code[id].name)
    }

    /// Whether it can launch other grids.
    pub fn launches(&self) -> bool {
        self.program().traits.launches
    }

    /// Whether it can let a dependent kernel start early.
    pub fn triggers(&self) -> bool {
        self.program().traits.triggers
    }

    /// Whether its launches need a [`crate::Device`].
    pub fn calls_device_runtime(&self) -> bool {
        self.program().traits.calls_device_runtime
    }

    pub fn static_shared_bytes(&self) -> u64 {
        self.program().shared.static_bytes
    }

    /// Counts the kernel's own frame, without the functions that it calls.
    pub fn local_bytes(&self) -> u64 {
        self.program().routines[0].local_bytes.into()
    }

    /// For when no cubin tells. The real count is the assembler's choice, so no launch should be refused on this.
    pub fn estimated_registers(&self) -> u32 {
        self.program().routines.iter().map(|routine| routine.pressure).max().unwrap_or(0).clamp(8, 255)
    }

    /// Each instruction that would stop the kernel if it were reached.
    pub fn unsupported(&self) -> impl Iterator<Item = &str> {
        self.program().ops.iter().filter_map(|op| {
            if let crate::code::Kind::Unsupported(what) = &op.kind { Some(what.as_str()) } else { None }
        })
    }

    fn program(&self) -> &Arc<Program> {
        self.decoded(DecodeMode::Plain)
    }

    pub(crate) fn decoded(&self, decode_mode: DecodeMode) -> &Arc<Program> {
        let decode = || Arc::new(crate::decode::program(&self.module, self.state.function, decode_mode));
        self.state.programs[decode_mode as usize].get_or_init(decode)
    }

    pub(crate) fn take_worker_cache(&self, decode_mode: DecodeMode) -> WorkerCache {
        self.state.caches[decode_mode as usize].lock().pop().unwrap_or_default()
    }

    pub(crate) fn return_worker_cache(&self, decode_mode: DecodeMode, cache: WorkerCache) {
        self.state.caches[decode_mode as usize].lock().push(cache);
    }
}
