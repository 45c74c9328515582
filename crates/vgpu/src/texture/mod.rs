//! Textures and surfaces: their descriptors, and hardware's addressing and filtering.

mod address;
mod descriptor;
mod filter;

pub(crate) use address::{Fetch, Geometry, Lookup, MAX_TAPS, Taps};
pub use descriptor::{AddressMode, ChannelKind, Sampler, Texture};

/// A word for each lane of a group.
pub(crate) type Column = [u32; crate::lanes::GROUP_LANES];
