//! The binary containers that device code ships in.

mod cubin;
mod fatbin;
mod line_table;
mod loaded;
mod source_lines;

pub use cubin::{Cubin, KernelResources};
pub use fatbin::{Entry, EntryKind, FATBIN_MAGIC, Fatbin, WRAPPER_MAGIC};
pub use loaded::{CodeFrame, KernelParameter};

/// No image, and nothing that is unpacked from one, may be larger.
const MAX_BYTES: usize = 1 << 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ContainerError {
    #[error("the fatbin is damaged: {0}")]
    Fatbin(String),
    #[error("the cubin is damaged: {0}")]
    Cubin(String),
}

type Result<T> = std::result::Result<T, ContainerError>;

/// What a program hands to the driver as a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Fatbin,
    Cubin,
    Ptx,
}

impl Image {
    /// Looks at the first four bytes. Whatever is no container counts as text.
    pub fn detect(bytes: &[u8]) -> Image {
        match bytes.first_chunk() {
            Some(&magic) if u32::from_le_bytes(magic) == FATBIN_MAGIC => Image::Fatbin,
            Some(&object::elf::ELFMAG) => Image::Cubin,
            _ => Image::Ptx,
        }
    }
}

/// The size of a fatbin or a cubin that is known only by its address. `read` takes an offset and a length.
pub fn image_size<'a>(read: impl Fn(usize, usize) -> &'a [u8]) -> Result<usize> {
    match Image::detect(read(0, 4)) {
        Image::Cubin => cubin::size(read),
        _ => fatbin::size(read(0, fatbin::HEADER_BYTES)),
    }
}

/// The PTX that suits `sm` best, from a fatbin, from a cubin built with `-lineinfo`, or from text.
pub fn find_ptx(image: &[u8], sm: u32) -> Result<Option<String>> {
    find_source(image, sm, None)
}

/// [`find_ptx`], as [`Fatbin::sources`] chooses.
pub fn find_source(image: &[u8], sm: u32, compiled_from: Option<u32>) -> Result<Option<String>> {
    match Image::detect(image) {
        Image::Ptx => Ok(Some(text(image))),
        Image::Cubin => Cubin::parse(image)?.embedded_ptx(),
        Image::Fatbin => Fatbin::parse(image)?
            .sources(sm, compiled_from)
            .into_iter()
            .find_map(|entry| entry.ptx().transpose())
            .transpose(),
    }
}

/// What ptxas gave each kernel, if the image holds a cubin that runs on `sm`.
pub fn kernel_resources(image: &[u8], sm: u32) -> Result<Vec<KernelResources>> {
    match Image::detect(image) {
        Image::Ptx => Ok(Vec::new()),
        Image::Cubin => Cubin::parse(image)?.kernels(),
        Image::Fatbin => match Fatbin::parse(image)?.best_cubin(sm) {
            Some(entry) => Cubin::parse(&entry.contents()?)?.kernels(),
            None => Ok(Vec::new()),
        },
    }
}

/// The bytes before the first NUL.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, |text| text.to_bytes()))
        .into_owned()
}

/// The little-endian number of `size` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let field = bytes.get(offset..)?.get(..size)?;
    Some(field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
