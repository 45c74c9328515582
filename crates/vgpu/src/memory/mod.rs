//! Device memory: objects, the address space that holds them, and lane-wise transfers.

mod bytes;
mod heap;
mod image;
mod journal;
mod object;
mod space;
mod specials;
mod spread;
mod storage;
mod transfer;

pub(crate) use bytes::Bytes;
pub(crate) use heap::Heap;
pub use image::Image;
pub use journal::Journal;
pub use object::{Object, SharedPages, Version};
pub use space::AddressSpace;
pub(crate) use space::WINDOW_BYTES;
pub use specials::Specials;
pub use spread::Spread;
pub(crate) use storage::Storage;
pub(crate) use transfer::{LOCAL_PIECE, Targets};
