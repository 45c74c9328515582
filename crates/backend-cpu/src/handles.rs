//! The opaque values that stand for CUDA's objects. None is ever used twice, so a stale one is always noticed.

use findings::{ApiMisuse, HandleKind, HostStack};
use host::{Call, Reporter};
use rules::limits::host::MAX_TOMBSTONES;
use rules::{Code, Error, Result};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering};

/// A value that looks like an aligned pointer, and is no address of the program's.
pub fn fresh_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x1000_0000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

pub trait Handled {
    const KIND: HandleKind;
    /// What a call returns for a handle that is none.
    const REFUSAL: Code = Code::INVALID_HANDLE;
}

pub struct Handles<T> {
    live: FxHashMap<u64, T>,
    destroyed: FxHashMap<u64, HostStack>,
    destruction_order: VecDeque<u64>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Handles { live: FxHashMap::default(), destroyed: FxHashMap::default(), destruction_order: VecDeque::new() }
    }
}

impl<T: Handled> Handles<T> {
    pub fn add(&mut self, object: T) -> u64 {
        let handle = fresh_handle();
        self.live.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: u64) -> Result<&T> {
        self.live.get(&handle).ok_or_else(|| refusal::<T>(&self.destroyed, handle))
    }

    pub fn get_mut(&mut self, handle: u64) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or_else(|| refusal::<T>(&self.destroyed, handle))
    }

    pub fn find(&self, handle: u64) -> Option<&T> {
        self.live.get(&handle)
    }

    pub fn find_mut(&mut self, handle: u64) -> Option<&mut T> {
        self.live.get_mut(&handle)
    }

    pub fn destroy(&mut self, handle: u64, call: &Call, reporter: &Reporter) -> Result<T> {
        let object = self.live.remove(&handle).ok_or_else(|| refusal::<T>(&self.destroyed, handle))?;
        self.destroyed.insert(handle, call.stack());
        self.destruction_order.push_back(handle);
        if self.destruction_order.len() > MAX_TOMBSTONES
            && let Some(oldest) = self.destruction_order.pop_front()
        {
            self.destroyed.remove(&oldest);
            reporter.frees_are_forgotten();
        }
        Ok(object)
    }

    /// Removes objects that go with their owner. Cleanup code often still destroys them afterwards.
    pub fn remove_if(&mut self, mut goes: impl FnMut(&T) -> bool) {
        self.live.retain(|_, object| !goes(object));
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.live.iter().map(|(&handle, object)| (handle, object))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.live.values_mut()
    }
}

fn refusal<T: Handled>(destroyed: &FxHashMap<u64, HostStack>, handle: u64) -> Error {
    T::REFUSAL.misuse(ApiMisuse::BadHandle { kind: T::KIND, destroyed: destroyed.get(&handle).cloned() })
}

/// For handles that are known to be live.
impl<T> Index<u64> for Handles<T> {
    type Output = T;

    fn index(&self, handle: u64) -> &T {
        &self.live[&handle]
    }
}

impl<T> IndexMut<u64> for Handles<T> {
    fn index_mut(&mut self, handle: u64) -> &mut T {
        self.live.get_mut(&handle).expect("the handle is live")
    }
}
