//! The file: a header, then one LZ4 block that holds the description as JSON and the bytes of memory.

use crate::Capture;
use std::io::{self, Read};

/// As in PNG, the high bit and the line ending show a transfer that took the file for text.
const MAGIC: &[u8; 12] = b"\x89WARPGRIND\r\n";
const VERSION: u32 = 1;
/// The magic, the version, a CRC-32 of all that follows it, and three lengths: of the block, of its contents and of
/// the JSON.
const HEADER_BYTES: usize = MAGIC.len() + 4 + 4 + 3 * 8;
/// No LZ4 block grows by more than this.
const BEST_RATIO: u64 = 255;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a capture; `warpgrind --capture FILE PROGRAM` writes one")]
    NotACapture,
    #[error("it has format version {0}, and this warpgrind reads version {VERSION}")]
    Version(u32),
    #[error("it is truncated: it has {found} bytes of {expected}")]
    Truncated { found: u64, expected: u64 },
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Whether a file that starts with these bytes is meant to be a capture, even if it is damaged.
pub fn has_magic(start: &[u8]) -> bool {
    start.len() >= 4 && start.iter().zip(&MAGIC[..10]).all(|(found, expected)| found == expected)
}

fn damaged(detail: impl ToString) -> ReadError {
    ReadError::Damaged(detail.to_string())
}

impl Capture {
    pub fn to_file(&self) -> Vec<u8> {
        let mut contents = serde_json::to_vec(self).expect("a capture's keys are strings and numbers");
        let json_length = contents.len();
        contents.extend(&self.bytes);
        let block = lz4_flex::block::compress(&contents);
        let lengths = [block.len(), contents.len(), json_length].map(|length| (length as u64).to_le_bytes());
        let checked = [lengths.as_flattened(), &block].concat();
        [&MAGIC[..], &VERSION.to_le_bytes(), &crc32fast::hash(&checked).to_le_bytes(), &checked].concat()
    }

    /// What this returns is safe to replay: its sizes, addresses and pieces agree with each other.
    pub fn read(mut file: impl Read) -> Result<Capture, ReadError> {
        let mut bytes = Vec::new();
        file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        if !has_magic(&bytes) {
            return Err(ReadError::NotACapture);
        } else if bytes.len() < HEADER_BYTES {
            return Err(ReadError::Truncated { found: bytes.len() as u64, expected: HEADER_BYTES as u64 });
        } else if !bytes.starts_with(MAGIC) {
            return Err(damaged("its line endings were converted; copy it as a binary file"));
        }
        let number = |at: usize, size: usize| bytes[at..at + size].iter().rfold(0, |all, &it| all << 8 | u64::from(it));
        let [version, checksum] = [12, 16].map(|at| number(at, 4) as u32);
        let [block_length, length, json_length] = [20, 28, 36].map(|at| number(at, 8));
        if version != VERSION {
            return Err(ReadError::Version(version));
        }
        // One byte more shows whether anything follows.
        file.take(block_length.saturating_add(1)).read_to_end(&mut bytes)?;
        let (found, expected) = (bytes.len() as u64, block_length.saturating_add(HEADER_BYTES as u64));
        if found < expected {
            return Err(ReadError::Truncated { found, expected });
        } else if found > expected || crc32fast::hash(&bytes[20..]) != checksum {
            return Err(damaged("its checksum is wrong"));
        } else if length > block_length * BEST_RATIO || length > crate::validate::MAX_STORED || json_length > length {
            return Err(damaged("its lengths do not agree"));
        }
        let mut contents = vec![0; length as usize];
        if lz4_flex::block::decompress_into(&bytes[HEADER_BYTES..], &mut contents).map_err(damaged)? != contents.len() {
            return Err(damaged("its lengths do not agree"));
        }
        let description: Capture = serde_json::from_slice(&contents[..json_length as usize]).map_err(damaged)?;
        contents.drain(..json_length as usize);
        let capture = Capture { bytes: contents, ..description };
        capture.validate().map_err(damaged)?;
        Ok(capture)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gather::tests::example;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    fn read(bytes: &[u8]) -> Result<Capture, ReadError> {
        Capture::read(bytes)
    }

    /// Gives an edited file the checksum that a forger would.
    fn reseal(file: &mut [u8]) {
        let checksum = crc32fast::hash(&file[20..]);
        file[16..20].copy_from_slice(&checksum.to_le_bytes());
    }

    fn numbers(value: &mut Value) -> Vec<&mut Value> {
        match value {
            Value::Number(_) => vec![value],
            Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
            Value::Object(fields) => fields.values_mut().flat_map(numbers).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn comes_back_as_it_was_written() {
        assert_eq!(read(&example().to_file()).unwrap(), example());
    }

    #[test]
    fn every_truncation_is_called_one() {
        let file = example().to_file();
        assert!((4..file.len()).all(|length| matches!(read(&file[..length]), Err(ReadError::Truncated { .. }))));
    }

    #[test]
    fn names_what_else_is_wrong() {
        let file = example().to_file();
        let message = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
        assert!(message(b"").contains("not a capture"));
        assert!(message(&[&file[..10], &file[11..]].concat()).contains("line endings"));
        assert!(message(&[&file[..12], &[7], &file[13..]].concat()).contains("version 7"));
        assert!(message(&[&file[..], b"\n"].concat()).contains("checksum"));
        let mut bomb = [&file[..28], &(1u64 << 32).to_le_bytes(), &file[36..]].concat();
        reseal(&mut bomb);
        assert!(message(&bomb).contains("lengths"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_changed_byte_is_refused(at: Index, flips in 1..=255u8) {
            let mut file = example().to_file();
            *at.get_mut(&mut file) ^= flips;
            prop_assert!(read(&file).is_err());
        }

        #[test]
        fn a_forged_block_causes_no_panic(at: Index, byte: u8) {
            let mut file = example().to_file();
            *at.get_mut(&mut file[20..]) = byte;
            reseal(&mut file);
            prop_assert!(read(&file).map_or(true, |capture| capture.validate().is_ok()));
        }

        #[test]
        fn forged_numbers_cannot_lead_outside_a_region(at: Index, shift in 0..64u32) {
            let mut description = serde_json::to_value(example()).unwrap();
            **at.get_mut(&mut numbers(&mut description)) = (u64::MAX >> shift).into();
            let forged = serde_json::from_value(description).map(|it| Capture { bytes: example().bytes, ..it });
            for capture in forged.iter().flat_map(|forged| read(&forged.to_file())) {
                prop_assert!(capture.shape.block.iter().product::<u32>() <= 1024);
                for region in &capture.regions {
                    for piece in &region.pieces {
                        prop_assert!(piece.offset + capture.contents(piece).0.len() as u64 <= region.object.size);
                    }
                }
            }
        }
    }
}
