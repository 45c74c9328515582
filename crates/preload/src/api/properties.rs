//! `cudaDeviceProp`, which is the device's attributes in a row.

use super::devices::{attribute, card};
use crate::process::runtime;
use hardware::Attribute;

const NAME_BYTES: usize = 256;
const MEMORY_OFFSET: usize = 288;
/// CUDA 11's is the start of CUDA 12's.
pub const BYTES_IN_11: usize = 728;
const BYTES_IN_12: usize = 1032;
const BYTES_IN_13: usize = 1008;

/// The attributes that follow `totalGlobalMem`, for both versions together.
const FIELDS: &[u32] = &[
    8, 12, 10, 11, 1, 2, 3, 4, 5, 6, 7, 13, 9, 75, 76, 14, 51, 15, 16, 17, 18, 19, 20, 21, 77, 69, 22, 23, 73, 74, 70,
    71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65,
    66, 67, 68, 30, 31, 32, 33, 34, 50, 35, 40, 41, 36, 37, 38, 108, 39, 78, 79, 80, 81, 82, 83, 84, 85, 86, 87, 88,
    89, 90, 91, 95, 96, 97, 100, 101, 106, 109, 111, 99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129,
    130, 131, 133, 134, 139, 140, 143,
];
/// Those that are a `size_t`, not an `int`.
const WIDE: [u32; 9] = [8, 11, 9, 14, 51, 30, 81, 97, 111];
const ONLY_IN_12: &[u32] = &[13, 15, 17, 20, 69, 36, 87, 96];
const ONLY_IN_13: &[u32] = &[130, 131, 133, 134, 139, 140, 143];

pub fn properties(device: u32, is_cuda_12: bool) -> Vec<u8> {
    let model = &runtime().model;
    let (absent, size) = if is_cuda_12 { (ONLY_IN_13, BYTES_IN_12) } else { (ONLY_IN_12, BYTES_IN_13) };
    let mut bytes = model.name.clone().into_bytes();
    bytes.resize(NAME_BYTES, 0);
    bytes.extend(card(device).uuid());
    bytes.resize(MEMORY_OFFSET, 0);
    bytes.extend(model.memory.to_le_bytes());
    for id in FIELDS.iter().filter(|id| !absent.contains(id)) {
        let (value, width) = (attribute(device, Attribute(*id)).unwrap_or(0), if WIDE.contains(id) { 8 } else { 4 });
        bytes.resize(bytes.len().next_multiple_of(width), 0);
        bytes.extend(&i64::from(value).to_le_bytes()[..width]);
    }
    bytes.resize(size, 0);
    bytes
}
