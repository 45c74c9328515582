//! Textures and surfaces: their descriptors, and hardware's addressing and filtering.

mod descriptor;

pub use descriptor::{AddressMode, ChannelKind, Sampler, Texture};
