//! Device code as the program hands it over, and the names that it gives to kernels and variables.
//!
//! Registration happens before `main` in every CUDA program, so it does no more than remember addresses. The PTX is
//! read when one of its kernels or variables is first used.

use super::handles::fresh_handle;
use findings::FatalError;
use parking_lot::Mutex;
use ptx::{EntryKind, Fatbin, Image, KernelResources, Space};
use rules::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

type Bytes = Cow<'static, [u8]>;

pub struct Code {
    pub id: u64,
    /// A fatbin, a cubin or PTX text.
    image: Bytes,
    /// With `-rdc=true`, the fatbins of the objects that `image` was linked from.
    objects: Vec<Bytes>,
    parsed: OnceLock<std::result::Result<Parsed, FatalError>>,
    /// Unlike other variables, these are one for all devices.
    pub(super) managed: Mutex<FxHashMap<String, Arc<vgpu::Object>>>,
}

pub(super) struct Parsed {
    pub module: Arc<ptx::Module>,
    pub resources: FxHashMap<String, KernelResources>,
    pub kernels: FxHashSet<String>,
    pub may_use_heap: bool,
    pub constant_bytes: u64,
}

pub(super) fn kernel_names(module: &ptx::Module) -> impl Iterator<Item = &str> {
    module.functions.iter().filter(|it| it.is_kernel && it.body.is_some()).map(|kernel| &*kernel.name)
}

fn damaged(error: ptx::ContainerError) -> FatalError {
    let (ptx::ContainerError::Fatbin(detail) | ptx::ContainerError::Cubin(detail)) = error;
    FatalError::DamagedFatbin { detail }
}

fn bad_ptx(error: impl ToString) -> FatalError {
    FatalError::BadPtx { detail: error.to_string() }
}

fn no_ptx(image: &[u8]) -> FatalError {
    let cubins =
        |fatbin: Fatbin| fatbin.entries().iter().filter(|it| it.kind == EntryKind::Cubin).map(|it| it.sm).collect();
    let architectures = Fatbin::parse(image).map(cubins).unwrap_or_default();
    FatalError::NoPtx { kernel: None, architectures }
}

fn link(texts: &[String]) -> std::result::Result<ptx::Module, FatalError> {
    let mut modules =
        texts.iter().map(|text| ptx::parse(text).map_err(bad_ptx)).collect::<std::result::Result<Vec<_>, _>>()?;
    if modules.len() == 1 { Ok(modules.remove(0)) } else { ptx::link(modules).map_err(bad_ptx) }
}

/// Links the texts, and what the driver would add to them.
pub(super) fn assemble(texts: &[String]) -> std::result::Result<ptx::Module, FatalError> {
    let module = link(texts)?;
    if module.function_named("cudaCGSynchronize").is_none_or(|function| module[function].body.is_some()) {
        return Ok(module);
    }
    let barrier = ptx::parse(include_str!("../data/grid_sync.ptx")).map_err(bad_ptx)?;
    ptx::link(vec![module, barrier]).map_err(bad_ptx)
}

impl Code {
    pub fn new(image: Bytes, objects: Vec<Bytes>) -> Code {
        Code { id: fresh_handle(), image, objects, parsed: OnceLock::new(), managed: Mutex::default() }
    }

    /// Whether the driver would take this for code at all.
    pub fn is_image(image: &[u8]) -> bool {
        Image::detect(image) != Image::Ptx || image.windows(8).any(|word| word == b".version")
    }

    /// `kernel` is the one that is needed, if it is a kernel.
    pub(super) fn parsed(&self, architecture: u32, kernel: Option<&str>) -> Result<&Parsed> {
        self.parsed.get_or_init(|| self.parse(architecture)).as_ref().map_err(|fatal| match fatal.clone() {
            FatalError::NoPtx { architectures, .. } => {
                FatalError::NoPtx { kernel: kernel.map(Into::into), architectures }.into()
            }
            fatal => Error::from(fatal),
        })
    }

    pub(super) fn without_ptx(&self, kernel: &str) -> Error {
        match no_ptx(&self.image) {
            FatalError::NoPtx { architectures, .. } => {
                FatalError::NoPtx { kernel: Some(kernel.into()), architectures }.into()
            }
            fatal => fatal.into(),
        }
    }

    pub(super) fn texts(&self, architecture: u32) -> std::result::Result<Vec<String>, FatalError> {
        let sources = if self.objects.is_empty() { std::slice::from_ref(&self.image) } else { &self.objects };
        let texts = sources.iter().filter_map(|image| ptx::find_ptx(image, architecture).transpose());
        texts.collect::<std::result::Result<_, _>>().map_err(damaged)
    }

    fn parse(&self, architecture: u32) -> std::result::Result<Parsed, FatalError> {
        let texts = self.texts(architecture)?;
        if texts.is_empty() {
            return Err(no_ptx(&self.image));
        }
        let module = assemble(&texts)?;
        // Without machine code for this device, that which was made from the same PTX is the best evidence.
        let mut resources = ptx::kernel_resources(&self.image, architecture).map_err(damaged)?;
        if resources.is_empty() {
            resources = ptx::kernel_resources(&self.image, module.target.sm).map_err(damaged)?;
        }
        let resources = resources.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect();
        let kernels = kernel_names(&module).map(String::from).collect();
        let may_use_heap = ["malloc", "free"].iter().any(|name| module.function_named(name).is_some());
        let constant_bytes = module.variables.iter().filter(|it| it.space == Space::Const).map(|it| it.size).sum();
        Ok(Parsed { module: Arc::new(module), resources, kernels, may_use_heap, constant_bytes })
    }
}

/// Links at run time. Its result is PTX text, where the driver's would be a cubin.
#[derive(Default)]
pub struct Linker {
    texts: Vec<String>,
    result: Vec<u8>,
}

impl Linker {
    pub fn add(&mut self, image: &[u8], architecture: u32) -> Result {
        self.texts.push(ptx::find_ptx(image, architecture).map_err(damaged)?.ok_or_else(|| no_ptx(image))?);
        Ok(())
    }

    /// Ends with a NUL.
    pub fn complete(&mut self) -> Result<&[u8]> {
        let text = match &self.texts[..] {
            [text] => text.clone(),
            texts => link(texts)?.to_string(),
        };
        self.result = (text + "\0").into_bytes();
        Ok(&self.result)
    }
}

/// A kernel or a variable in some code.
pub(super) struct Name {
    pub id: u64,
    pub code: Arc<Code>,
    pub text: Arc<str>,
}

#[derive(Default)]
struct Names {
    code: BTreeMap<u64, Arc<Code>>,
    /// By the address of the host's stub, and by a handle where the program has asked for one by name.
    kernels: BTreeMap<u64, Arc<Name>>,
    kernel_handles: BTreeMap<(u64, Arc<str>), u64>,
    /// By the address of the host's stand-in.
    variables: BTreeMap<u64, Arc<Name>>,
    /// The code, and the address of the host's pointer to the variable.
    managed: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Registry(Mutex<Names>);

impl Names {
    fn name(&self, code: u64, text: &str) -> Option<Arc<Name>> {
        Some(Arc::new(Name { id: fresh_handle(), code: self.code.get(&code)?.clone(), text: text.into() }))
    }
}

impl Registry {
    /// `handle` is what the program will know the code by.
    pub fn add_code(&self, handle: u64, code: Code) {
        self.0.lock().code.insert(handle, Arc::new(code));
    }

    pub fn remove_code(&self, handle: u64) -> Option<Arc<Code>> {
        let mut names = self.0.lock();
        let code = names.code.remove(&handle)?;
        names.kernels.retain(|_, name| name.code.id != code.id);
        names.variables.retain(|_, name| name.code.id != code.id);
        names.kernel_handles.retain(|&(owner, _), _| owner != handle);
        names.managed.retain(|&(owner, _)| owner != handle);
        Some(code)
    }

    /// A template's instance may be registered by several objects; the first one counts.
    pub fn add_kernel(&self, code: u64, stub: u64, text: &str) {
        let mut names = self.0.lock();
        if let Some(name) = names.name(code, text) {
            names.kernels.entry(stub).or_insert(name);
        }
    }

    pub fn add_variable(&self, code: u64, stand_in: u64, text: &str) {
        let mut names = self.0.lock();
        if let Some(name) = names.name(code, text) {
            names.variables.entry(stand_in).or_insert(name);
        }
    }

    pub fn add_managed_variable(&self, code: u64, pointer: u64, text: &str) {
        self.add_variable(code, pointer, text);
        self.0.lock().managed.push((code, pointer));
    }

    pub(super) fn kernel_handle(&self, code: u64, text: &str) -> u64 {
        let handle = *self.0.lock().kernel_handles.entry((code, text.into())).or_insert_with(fresh_handle);
        self.add_kernel(code, handle, text);
        handle
    }

    pub(super) fn code(&self, handle: u64) -> Option<Arc<Code>> {
        self.0.lock().code.get(&handle).cloned()
    }

    pub(super) fn kernel(&self, handle: u64) -> Option<Arc<Name>> {
        self.0.lock().kernels.get(&handle).cloned()
    }

    pub(super) fn variable(&self, stand_in: u64) -> Option<Arc<Name>> {
        self.0.lock().variables.get(&stand_in).cloned()
    }

    /// The addresses of the host's pointers to the code's `__managed__` variables.
    pub fn managed_pointers(&self, code: u64) -> Vec<u64> {
        self.0.lock().managed.iter().filter(|&&(owner, _)| owner == code).map(|&(_, pointer)| pointer).collect()
    }
}
