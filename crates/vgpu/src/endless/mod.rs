//! Proves that a loop never ends. Time alone proves nothing, so there are two proofs:
//!
//! | proof | method |
//! | --- | --- |
//! | The state that decides the exit repeats. | A backward slice from the loop's exits names that state (`slice`), and Brent's cycle detection runs over digests of it (`schedule::recurrence`). |
//! | The counter never meets its exit test. | Abstract interpretation of the slice from one thread's values finds no way out (`counter`). |
//!
//! Both assume that an access stays in the object that its pointer came from, and neither counts a trap as a way out.
//! A program that breaks either is wrong anyway.

mod counter;
mod regions;
mod slice;

pub(crate) use counter::Counters;
pub(crate) use regions::{Region, Regions, Root};
pub(crate) use slice::{Loop, Slice, Slices};
