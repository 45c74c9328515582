//! Textures and surfaces: their descriptors, and hardware's addressing and filtering.

mod address;
mod descriptor;
mod filter;

pub(crate) use address::{Geometry, Lookup, MOST_TAPS};
pub use descriptor::{AddressMode, ChannelKind, Sampler, Texture};
