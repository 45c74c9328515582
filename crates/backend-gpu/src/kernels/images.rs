//! The code that the program has loaded, and the PTX in it.

use parking_lot::Mutex;
use ptx::{Fatbin, KernelError, KernelResources};
use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

/// `Ok(None)` if there is no PTX.
type Parsed = Result<Option<Arc<ptx::Module>>, String>;

/// Nothing in it is looked at before a kernel of it is launched.
pub struct Image {
    /// Fatbins, cubins or texts. There are several if they were linked.
    parts: Vec<Cow<'static, [u8]>>,
    fingerprint: OnceLock<u64>,
    parsed: Mutex<Vec<(Architectures, Parsed)>>,
    /// By architecture.
    assembled: Mutex<rustc_hash::FxHashMap<u32, Vec<KernelResources>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Architectures {
    pub device: u32,
    /// Of the PTX that the running machine code was made from.
    pub source: u32,
}

impl Image {
    pub fn new(parts: Vec<Cow<'static, [u8]>>) -> Image {
        Image { parts, fingerprint: OnceLock::new(), parsed: Mutex::default(), assembled: Mutex::default() }
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            self.parts.hash(&mut hasher);
            hasher.finish()
        })
    }

    /// The module, in which this kernel and all that it can call have been parsed. `None` if it has no PTX.
    pub(crate) fn module_of(&self, kernel: &str, architectures: Architectures) -> Parsed {
        let Some(module) = self.outline(architectures)? else { return Ok(None) };
        let Some(kernel) = module.function_named(kernel) else { return Ok(None) };
        match module.parse_kernel(kernel, usize::MAX) {
            Ok(()) => Ok(Some(module)),
            Err(KernelError::Syntax(error)) => Err(error.to_string()),
            Err(KernelError::TooManySteps) => unreachable!("there is no limit"),
        }
    }

    /// What the cubin says of the kernel, if there is one for the device.
    pub(crate) fn resources_of(&self, kernel: &str, device: u32) -> Option<KernelResources> {
        let read = || self.parts.iter().flat_map(|part| ptx::kernel_resources(part, device)).flatten().collect();
        self.assembled.lock().entry(device).or_insert_with(read).iter().find(|it| it.name == kernel).cloned()
    }

    fn outline(&self, architectures: Architectures) -> Parsed {
        let mut parsed = self.parsed.lock();
        if let Some((_, known)) = parsed.iter().find(|(key, _)| *key == architectures) {
            return known.clone();
        }
        let module = self.parse(architectures).map_err(|error| error.to_string());
        parsed.push((architectures, module.clone()));
        module
    }

    /// Whether there may be PTX, which is told without reading a large library's machine code.
    pub(crate) fn may_have_ptx(&self, architectures: Architectures) -> bool {
        self.parts.iter().any(|part| match Fatbin::parse(part) {
            Ok(fatbin) => !fatbin.sources(architectures.device, Some(architectures.source)).is_empty(),
            Err(_) => true,
        })
    }

    fn parse(&self, architectures: Architectures) -> Result<Option<Arc<ptx::Module>>, Box<dyn std::error::Error>> {
        let modules = self
            .texts(architectures)?
            .into_iter()
            .map(|text| ptx::outline(Arc::new(text)))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(if modules.is_empty() { None } else { Some(Arc::new(ptx::link(modules)?)) })
    }

    pub(crate) fn texts(&self, architectures: Architectures) -> Result<Vec<String>, ptx::ContainerError> {
        let mut texts = Vec::new();
        for part in &self.parts {
            texts.extend(ptx::find_source(part, architectures.device, Some(architectures.source))?);
        }
        Ok(texts)
    }
}
