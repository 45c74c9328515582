//! Watches or interrupts a launch from another thread.

use super::Stuck;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct LaunchControl {
    blocks_done: AtomicU64,
    is_interrupted: AtomicBool,
    wants_position: AtomicBool,
    position: Mutex<Option<Vec<Stuck>>>,
}

impl LaunchControl {
    pub fn blocks_done(&self) -> u64 {
        self.blocks_done.load(Relaxed)
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Relaxed);
    }

    /// Where one worker's threads were after a recent turn. The first call only asks for that.
    pub fn position(&self) -> Option<Vec<Stuck>> {
        let position = self.position.lock().take();
        self.wants_position.store(position.is_none(), Relaxed);
        position
    }

    pub(crate) fn add_blocks_done(&self, blocks: u64) {
        self.blocks_done.fetch_add(blocks, Relaxed);
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }

    #[inline]
    pub(crate) fn wants_position(&self) -> bool {
        self.wants_position.load(Relaxed)
    }

    pub(crate) fn set_position(&self, position: Vec<Stuck>) {
        self.wants_position.store(false, Relaxed);
        *self.position.lock() = Some(position);
    }
}
