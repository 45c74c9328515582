//! How large and how tangled a kernel may be. Within these limits, decoding takes time in proportion to the PTX.
//! docs/limits.md states them.

use super::{Decoded, Unsupported};

/// Observers pack an op's position into [`crate::Site::BITS`].
pub const MAX_KERNEL_OPS: usize = 4_000_000;
pub(super) const OPS: Limit = Limit { most: MAX_KERNEL_OPS, what: "steps, with all that it calls" };
const _: () = assert!(MAX_KERNEL_OPS < 1 << crate::Site::BITS);
pub(super) const LOOP_DEPTH: Limit = Limit { most: 256, what: "loops inside each other" };
pub(super) const REGISTERS: Limit = Limit { most: 65_536, what: "registers in use at once" };
pub(super) const LIVE_PAIRS: Limit = Limit { most: 32_000_000, what: "pairs of a branch and a value kept across it" };

pub(super) struct Limit {
    most: usize,
    what: &'static str,
}

impl Limit {
    pub fn admit(&self, count: usize) -> Decoded {
        if count <= self.most {
            return Ok(());
        }
        Err(Unsupported(Some(format!("a function with more than {} {}", self.most, self.what))))
    }
}
