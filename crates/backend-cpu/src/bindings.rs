//! The handles that belong to one context.
//!
//! A library and a kernel belong to none. Bound to a context, a library is a module and a kernel is a function.

use super::handles::{ContextHandle, Handle};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Bindings<H> {
    /// The context and the origin of each bound handle.
    bound: FxHashMap<H, (ContextHandle, H)>,
    by_origin: FxHashMap<H, Vec<(ContextHandle, H)>>,
}

impl<H: Handle> Bindings<H> {
    pub fn context_of(&self, handle: H) -> Option<ContextHandle> {
        self.bound.get(&handle).map(|&(context, _)| context)
    }

    /// A handle that is not bound is its own origin.
    pub fn origin_of(&self, handle: H) -> H {
        self.bound.get(&handle).map_or(handle, |&(_, origin)| origin)
    }

    /// The handle that stands for `origin` in a context.
    pub fn bind(&mut self, context: ContextHandle, origin: H) -> H {
        if self.bound.contains_key(&origin) {
            return origin;
        }
        let known = self.by_origin.entry(origin).or_default();
        if let Some(&(_, handle)) = known.iter().find(|&&(other, _)| other == context) {
            return handle;
        }
        let handle = H::fresh();
        known.push((context, handle));
        self.bound.insert(handle, (context, origin));
        handle
    }

    /// For a handle that belongs to a context from the start.
    pub fn bind_itself(&mut self, context: ContextHandle, handle: H) {
        self.bound.insert(handle, (context, handle));
    }

    /// Forgets a handle, and all that were bound from it.
    pub fn remove(&mut self, origin: H) {
        self.bound.remove(&origin);
        for (_, handle) in self.by_origin.remove(&origin).unwrap_or_default() {
            self.bound.remove(&handle);
        }
    }
}
