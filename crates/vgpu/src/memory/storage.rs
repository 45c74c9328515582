//! Bytes together with which of their bits hold a defined value.

use super::Bytes;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct Storage {
    pub data: Bytes,
    /// One bit for each bit of `data`, set if it is defined. Fresh pages therefore read as undefined.
    /// Empty for memory that the host can write unseen.
    pub shadow: Bytes,
    /// Bytes below this are defined whatever `shadow` says, so most memory never touches its shadow.
    defined_prefix: AtomicUsize,
    moving_prefix: Mutex<()>,
}

impl Storage {
    pub fn undefined(len: usize) -> Option<Storage> {
        Some(Storage::new(Bytes::zeroed(len)?, Bytes::zeroed(len)?, 0))
    }

    pub fn always_defined(data: Bytes) -> Storage {
        Storage::new(data, Bytes::empty(), usize::MAX)
    }

    pub fn new(data: Bytes, shadow: Bytes, defined_prefix: usize) -> Storage {
        Storage { data, shadow, defined_prefix: defined_prefix.into(), moving_prefix: Mutex::new(()) }
    }

    #[inline]
    pub fn defined_prefix(&self) -> usize {
        self.defined_prefix.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_defined(&self, range: Range<usize>) -> bool {
        let start = range.start.max(self.defined_prefix());
        start >= range.end || self.shadow.end_of_ones(start..range.end) == range.end
    }

    pub fn first_undefined(&self, range: Range<usize>) -> Option<usize> {
        let start = range.start.max(self.defined_prefix());
        if start >= range.end {
            None
        } else {
            Some(self.shadow.end_of_ones(start..range.end)).filter(|&at| at < range.end)
        }
    }

    /// The undefined bits of the integer at `offset`.
    pub fn undefined_bits(&self, offset: usize, size: u32) -> u64 {
        let known = self.defined_prefix().saturating_sub(offset);
        if known >= size as usize {
            return 0;
        }
        !self.shadow.load(offset, size) & u64::MAX >> (64 - 8 * size) & u64::MAX << (8 * known)
    }

    pub fn set_undefined_bits(&self, offset: usize, size: u32, undefined: u64) {
        if undefined != 0 {
            self.rely_on_shadow_from(offset);
        }
        if self.shadow.len() > 0 {
            self.shadow.store(offset, size, !undefined);
        }
    }

    pub fn define(&self, range: Range<usize>) {
        let _moving = self.moving_prefix.lock();
        if range.start <= self.defined_prefix() {
            self.defined_prefix.fetch_max(range.end, Ordering::Release);
        } else {
            self.shadow.fill(range.start, range.len(), 0xff);
        }
    }

    /// Makes `ranges` undefined again; the bytes between them count as defined. For storage with one user.
    pub fn undefine(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        let mut prefix = None;
        let mut end = 0;
        for range in ranges {
            if prefix.is_some() {
                self.shadow.fill(end, range.start - end, 0xff);
            }
            self.shadow.fill(range.start, range.len(), 0);
            prefix.get_or_insert(range.start);
            end = range.end;
        }
        *self.defined_prefix.get_mut() = prefix.unwrap_or(usize::MAX);
    }

    /// Takes the state of `len` bytes from `source`.
    pub fn copy_definedness(&self, offset: usize, source: &Storage, source_offset: usize, len: usize) {
        if self.shadow.len() == 0 || source.is_defined(source_offset..source_offset + len) {
            return self.define(offset..offset + len);
        }
        source.rely_on_shadow_from(source_offset);
        self.rely_on_shadow_from(offset);
        self.shadow.copy_from(offset, &source.shadow, source_offset, len);
    }

    /// Moves the prefix over bytes that have been defined one by one.
    pub fn extend_prefix(&self) {
        if self.defined_prefix() < self.data.len() {
            let _moving = self.moving_prefix.lock();
            let end = self.shadow.end_of_ones(self.defined_prefix()..self.data.len());
            self.defined_prefix.store(end, Ordering::Release);
        }
    }

    /// The same for storage with one user.
    #[inline]
    pub fn extend_own_prefix(&mut self) {
        let prefix = self.defined_prefix.get_mut();
        if *prefix < self.data.len() && self.shadow.load(*prefix, 1) == 0xff {
            *prefix = self.shadow.end_of_ones(*prefix..self.data.len());
        }
    }

    /// For a journal that has put the shadow back.
    pub fn reset_prefix(&self, prefix: usize) {
        let _moving = self.moving_prefix.lock();
        self.defined_prefix.store(prefix, Ordering::Release);
    }

    pub fn rely_on_shadow_from(&self, offset: usize) {
        if self.shadow.len() > 0 && offset < self.defined_prefix() {
            let _moving = self.moving_prefix.lock();
            let prefix = self.defined_prefix();
            if offset < prefix {
                self.shadow.fill(offset, prefix - offset, 0xff);
                self.defined_prefix.store(offset, Ordering::Release);
            }
        }
    }
}
