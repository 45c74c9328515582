//! Flags and enumerators that the program passes.
//!
//! Their numbers can be read only through a table of [`rules::options`], so none is dropped unseen. A test holds each
//! function to all the parameters that NVIDIA's header gives it, and an unused one must have a type that says why.

use rules::Result;
use rules::options::{Enumeration, Flags};

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Bits<Word = u32>(Word);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Choice<Word = u32>(Word);

/// A parameter that hardware may disregard too.
pub type Hint = u64;
/// A parameter that says only what is known without it.
pub type Redundant = u64;
/// A name for the compiler's logs, which stay empty.
pub type Label = u64;

impl<Word: Into<u64>> Bits<Word> {
    pub fn of(self, flags: &Flags) -> Result<u32> {
        flags.check(self.0.into())
    }
}

impl<Word: Into<u32>> Choice<Word> {
    pub fn of(self, enumeration: &Enumeration) -> Result<u32> {
        enumeration.check(self.0.into())
    }
}

impl From<u32> for Choice {
    fn from(number: u32) -> Choice {
        Choice(number)
    }
}
