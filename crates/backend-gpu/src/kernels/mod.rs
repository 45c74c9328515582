//! Which kernel, of which image, each of the program's handles stands for.

mod images;
mod limits;
mod proofs;
mod reaches;
mod variants;

pub use images::Image;
pub(crate) use variants::{Loaded, Made, Prepared, Races, Variant, registers_for};

use crate::{ContextId, Contexts, Driver, Handle, Owner};
use findings::FatalError;
use host::{LaunchFilter, Reporter};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

pub(crate) struct Kernel {
    /// Mangled.
    pub name: String,
    pub handle: Handle,
    /// Whether the handle is a library's kernel, which stands for one function in each context.
    pub is_portable: bool,
    /// Absent if the program got the handle in a way that is not followed.
    pub source: Option<(Owner, Arc<Image>)>,
    pub is_selected: bool,
    /// Set at its first launch that was to be checked.
    pub has_no_ptx: AtomicBool,
    /// The installed library that launches it, once that has been needed.
    pub library: OnceLock<Option<String>>,
    /// Those in its PTX, once they have been needed.
    pub directives: OnceLock<Option<ptx::Directives>>,
    /// How much has been read back to find its races with other work.
    pub traced_pages: AtomicU32,
    pub prepared: Mutex<FxHashMap<ContextId, Prepared>>,
    pub profiled: Mutex<crate::launch::Profiled>,
}

pub struct Kernels {
    driver: &'static dyn Driver,
    reporter: &'static Reporter,
    contexts: &'static Contexts,
    pub(crate) filter: LaunchFilter,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// The module of a library has the library's image.
    images: FxHashMap<Handle, (Owner, Arc<Image>)>,
    /// An instrumented kernel's function leads to its original too.
    by_handle: FxHashMap<Handle, Arc<Kernel>>,
    /// The keys in those two that have belonged to each owner.
    owned: FxHashMap<Owner, FxHashSet<Handle>>,
    /// Changes whenever the program sets an attribute of any function.
    attributes_version: u64,
}

impl Known {
    fn add_image(&mut self, handle: Handle, source: (Owner, Arc<Image>)) {
        self.owned.entry(source.0).or_default().insert(handle);
        self.images.insert(handle, source);
    }

    fn add_kernel(&mut self, handle: Handle, kernel: Arc<Kernel>) {
        if let Some((owner, _)) = kernel.source {
            self.owned.entry(owner).or_default().insert(handle);
        }
        self.by_handle.insert(handle, kernel);
    }
}

impl Kernels {
    pub(crate) fn new(
        driver: &'static dyn Driver,
        reporter: &'static Reporter,
        contexts: &'static Contexts,
    ) -> Kernels {
        let filter = LaunchFilter::new(&reporter.settings).unwrap_or_else(|error| {
            reporter.stop(FatalError::Internal { detail: error.to_string() }, Default::default());
        });
        Kernels { driver, reporter, contexts, filter, known: RwLock::default() }
    }

    pub fn loaded(&self, owner: Owner, image: Image) {
        let (Owner::Module(handle) | Owner::Library(handle)) = owner;
        self.known.write().add_image(handle, (owner, Arc::new(image)));
    }

    pub fn got_module_of_library(&self, module: Handle, library: Handle) {
        let mut known = self.known.write();
        if let Some(source) = known.images.get(&library).cloned() {
            known.add_image(module, source);
        }
    }

    pub fn unloaded(&self, owner: Owner) {
        let mut known = self.known.write();
        let is_owned = |source: Option<&(Owner, _)>| source.is_some_and(|(other, _)| *other == owner);
        for handle in known.owned.remove(&owner).unwrap_or_default() {
            if is_owned(known.images.get(&handle)) {
                known.images.remove(&handle);
            }
            if known.by_handle.get(&handle).is_some_and(|kernel| is_owned(kernel.source.as_ref())) {
                known.by_handle.remove(&handle);
            }
        }
    }

    /// `container` is a module or a library.
    pub fn got_kernel(&self, handle: Handle, container: Handle, name: &str, is_portable: bool) {
        let mut known = self.known.write();
        let source = known.images.get(&container).cloned();
        let image_of = |source: &Option<(Owner, Arc<Image>)>| source.as_ref().map(|(_, image)| Arc::as_ptr(image));
        if !known.by_handle.get(&handle).is_some_and(|it| it.name == name && image_of(&it.source) == image_of(&source))
        {
            known.add_kernel(handle, self.new_kernel(handle, name.into(), source, is_portable));
        }
    }

    pub fn got_function_of_kernel(&self, function: Handle, kernel: Handle) {
        let mut known = self.known.write();
        if let Some(kernel) = known.by_handle.get(&kernel).cloned() {
            known.add_kernel(function, kernel);
        }
    }

    pub fn attributes_changed(&self) {
        self.known.write().attributes_version += 1;
    }

    /// For the function of an instrumented kernel: the program's own function, and the library's kernel, if it has one.
    pub fn original_of(&self, function: Handle) -> Option<(Handle, Option<Handle>)> {
        let kernel = self.known_kernel(function)?;
        let prepared = kernel.prepared.lock();
        prepared
            .values()
            .find(|prepared| prepared.has_variant(function))
            .map(|it| (it.function, kernel.is_portable.then_some(kernel.handle)))
    }

    pub(crate) fn add_variant_handle(&self, function: Handle, kernel: &Arc<Kernel>) {
        self.known.write().add_kernel(function, kernel.clone());
    }

    pub(crate) fn known_kernel(&self, handle: Handle) -> Option<Arc<Kernel>> {
        self.known.read().by_handle.get(&handle).cloned()
    }

    /// `None` if the handle is no kernel's.
    pub(crate) fn kernel(&self, handle: Handle) -> Option<Arc<Kernel>> {
        self.known_kernel(handle)
            .or_else(|| Some(self.new_kernel(handle, self.driver.function_name(handle)?, None, false)))
    }

    fn new_kernel(
        &self,
        handle: Handle,
        name: String,
        source: Option<(Owner, Arc<Image>)>,
        is_portable: bool,
    ) -> Arc<Kernel> {
        let (is_selected, prepared) = (self.filter.matches(&name), Mutex::default());
        Arc::new(Kernel {
            name,
            handle,
            is_portable,
            source,
            is_selected,
            has_no_ptx: false.into(),
            library: OnceLock::new(),
            directives: OnceLock::new(),
            traced_pages: 0.into(),
            prepared,
            profiled: Mutex::default(),
        })
    }
}
