//! Which kernel, of which image, each of the program's handles stands for.

use super::twins::Prepared;
use super::{Backend, Handle, Image, Owner};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

pub struct Kernel {
    /// Mangled.
    pub name: String,
    pub handle: Handle,
    /// Whether the handle is a library's kernel, which stands for one function in each context.
    pub is_portable: bool,
    /// Absent if the program got the handle in a way that is not followed.
    pub source: Option<(Owner, Arc<Image>)>,
    pub is_selected: bool,
    /// Those in its PTX, once they have been needed.
    pub directives: OnceLock<Option<ptx::Directives>>,
    /// How much has been read back to find its races with other work.
    pub traced_pages: AtomicU32,
    /// By the id of the context.
    pub prepared: Mutex<FxHashMap<u64, Prepared>>,
}

#[derive(Default)]
pub struct Kernels {
    /// The module of a library has the library's image.
    images: FxHashMap<Handle, (Owner, Arc<Image>)>,
    /// A twin's function leads to its original too.
    by_handle: FxHashMap<Handle, Arc<Kernel>>,
    /// Changes whenever the program sets an attribute of any function.
    pub attributes_version: u64,
}

impl Backend {
    pub fn loaded(&self, owner: Owner, image: Image) {
        let (Owner::Module(handle) | Owner::Library(handle)) = owner;
        self.kernels.write().images.insert(handle, (owner, Arc::new(image)));
    }

    pub fn got_module_of_library(&self, module: Handle, library: Handle) {
        let mut kernels = self.kernels.write();
        if let Some(source) = kernels.images.get(&library).cloned() {
            kernels.images.insert(module, source);
        }
    }

    pub fn unloaded(&self, owner: Owner) {
        let mut kernels = self.kernels.write();
        kernels.images.retain(|_, (other, _)| *other != owner);
        kernels.by_handle.retain(|_, kernel| kernel.source.as_ref().is_none_or(|(other, _)| *other != owner));
    }

    /// `container` is a module or a library.
    pub fn got_kernel(&self, handle: Handle, container: Handle, name: &str, is_portable: bool) {
        let mut kernels = self.kernels.write();
        let source = kernels.images.get(&container).cloned();
        let image_of = |source: &Option<(Owner, Arc<Image>)>| source.as_ref().map(|(_, image)| Arc::as_ptr(image));
        if !kernels
            .by_handle
            .get(&handle)
            .is_some_and(|it| it.name == name && image_of(&it.source) == image_of(&source))
        {
            kernels.by_handle.insert(handle, self.new_kernel(handle, name.into(), source, is_portable));
        }
    }

    pub fn got_function_of_kernel(&self, function: Handle, kernel: Handle) {
        let mut kernels = self.kernels.write();
        if let Some(kernel) = kernels.by_handle.get(&kernel).cloned() {
            kernels.by_handle.insert(function, kernel);
        }
    }

    pub fn attributes_changed(&self) {
        self.kernels.write().attributes_version += 1;
    }

    /// If this is the function of a twin: the program's own function, and the library's kernel that it belongs to.
    pub fn original_of(&self, function: Handle) -> Option<(Handle, Option<Handle>)> {
        let kernel = self.known_kernel(function)?;
        let prepared = kernel.prepared.lock();
        prepared
            .values()
            .find(|prepared| prepared.has_twin(function))
            .map(|it| (it.function, kernel.is_portable.then_some(kernel.handle)))
    }

    pub(super) fn add_twin_handle(&self, function: Handle, kernel: &Arc<Kernel>) {
        self.kernels.write().by_handle.insert(function, kernel.clone());
    }

    pub(super) fn known_kernel(&self, handle: Handle) -> Option<Arc<Kernel>> {
        self.kernels.read().by_handle.get(&handle).cloned()
    }

    /// `None` if the handle is no kernel's.
    pub(super) fn kernel(&self, handle: Handle) -> Option<Arc<Kernel>> {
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
            directives: OnceLock::new(),
            traced_pages: 0.into(),
            prepared,
        })
    }
}
