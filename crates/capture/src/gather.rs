//! Finds the memory that a launch can reach. Nothing tells which bytes are pointers, so any aligned word that leads
//! into an object is taken for one.

use crate::{Capture, PIECE_BYTES, Piece, Region};
use findings::MemoryObject;
use ptx::{FunctionId, Module, Symbol, VariableId};
use std::collections::{BTreeMap, HashSet};

/// Words in memory that are outside this are surely numbers.
const POINTERS: std::ops::Range<u64> = 1 << 32..1 << 48;

pub struct Found {
    pub object: MemoryObject,
    pub variable: Option<VariableId>,
    pub is_freed: bool,
}

/// A device's memory, as it was before the launch.
pub trait Memory {
    /// The object that holds `address`. An argument may also point just outside its object.
    fn find(&self, address: u64, is_argument: bool) -> Option<Found>;
    fn is_host_memory(&self, address: u64) -> bool;
    /// Reads one piece. `defined` comes with all bits set; clear those that held no value.
    fn read(&self, object: &MemoryObject, offset: u64, data: &mut [u8], defined: &mut [u8]) -> Result<(), String>;
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GatherError {
    #[error("it reaches at least {} MiB of memory, and the cap is {} MiB; --capture-limit raises it", .needed.div_ceil(1 << 20), .cap >> 20)]
    TooLarge { needed: u64, cap: u64 },
    #[error("its memory cannot be read: {0}")]
    Unreadable(String),
}

/// The module's variables that a kernel names, itself or through the functions and variables that it names.
pub fn reached_variables(module: &Module, kernel: FunctionId) -> Vec<VariableId> {
    let (mut pending, mut seen, mut variables) = (vec![Symbol::Function(kernel)], HashSet::new(), Vec::new());
    while let Some(symbol) = pending.pop() {
        match symbol {
            _ if !seen.insert(symbol) => {}
            Symbol::Function(id) => {
                let operands = module[id].instructions().flat_map(|instruction| &instruction.operands);
                for operand in operands {
                    operand.for_each_symbol(&mut |symbol| pending.push(symbol));
                }
            }
            Symbol::Variable(id) => {
                variables.push(id);
                pending.extend(module[id].initializer.iter().flat_map(|it| &it.relocations).map(|it| it.target));
            }
            Symbol::Local(_) => {}
        }
    }
    variables
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

impl Capture {
    /// Adds `variables`, what the arguments point to, and all that those lead to.
    pub fn gather(&mut self, memory: &dyn Memory, variables: Vec<Found>, cap: u64) -> Result<(), GatherError> {
        let mut pending = variables;
        for word in words(&self.arguments) {
            match memory.find(word, true) {
                Some(found) => pending.push(found),
                None if memory.is_host_memory(word) => self.host_pointers.push(word),
                None => {}
            }
        }
        let (mut regions, mut needed) = (BTreeMap::new(), 0u64);
        while !pending.is_empty() {
            // Of two that are the same, the earlier knows whether it is a variable.
            pending.sort_by_key(|found| found.object.address);
            pending.dedup_by_key(|found| found.object.address);
            pending.retain(|found| !regions.contains_key(&found.object.address));
            needed += pending.iter().filter(|found| !found.is_freed).map(|found| found.object.size).sum::<u64>();
            if needed > cap {
                return Err(GatherError::TooLarge { needed, cap });
            }
            let mut pointees = BTreeMap::new();
            for found in pending {
                regions.insert(found.object.address, self.read_region(memory, found, &mut pointees)?);
            }
            pending = pointees.into_values().collect();
        }
        self.regions = regions.into_values().collect();
        Ok(())
    }

    fn read_region(
        &mut self,
        memory: &dyn Memory,
        Found { object, variable, is_freed }: Found,
        pointees: &mut BTreeMap<u64, Found>,
    ) -> Result<Region, GatherError> {
        let (size, variable) = (if is_freed { 0 } else { object.size }, variable.map(|id| id.0));
        let mut region = Region { object, variable, is_freed, defined_prefix: 0, pieces: Vec::new() };
        let (zeros, ones) = ([0; PIECE_BYTES], [0xff; PIECE_BYTES]);
        for offset in (0..size).step_by(PIECE_BYTES) {
            let (length, mut data, mut defined) = (PIECE_BYTES.min((size - offset) as usize), zeros, ones);
            let (data, defined) = (&mut data[..length], &mut defined[..length]);
            memory.read(&region.object, offset, data, defined).map_err(GatherError::Unreadable)?;
            let is_defined = *defined == ones[..length];
            let extends_prefix = is_defined && region.defined_prefix == offset;
            region.defined_prefix += if extends_prefix { length as u64 } else { 0 };
            if *data == zeros[..length] && (extends_prefix || *defined == zeros[..length]) {
                continue;
            }
            let found = words(data).filter(|word| POINTERS.contains(word)).filter_map(|word| memory.find(word, false));
            pointees.extend(found.map(|found| (found.object.address, found)));
            let mut store = |bytes: &[u8]| {
                self.bytes.extend_from_slice(bytes);
                self.bytes.len() - length
            };
            region.pieces.push(Piece {
                offset,
                length,
                data: store(data),
                defined: (!is_defined).then(|| store(defined)),
            });
        }
        Ok(region)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use findings::{LaunchShape, ObjectKind};

    const STEP: u64 = 1 << 40;
    const SIZE: u64 = 2 * PIECE_BYTES as u64 + 24;

    /// Object n is at `n * STEP`. The first two point to each other, and the tail of each is undefined.
    struct Ring;

    impl Memory for Ring {
        fn find(&self, address: u64, _: bool) -> Option<Found> {
            let (kind, start) = (ObjectKind::Device, address - address % STEP);
            let object = MemoryObject::new(kind, start, SIZE);
            ((STEP..4 * STEP).contains(&start) && address - start < SIZE).then_some(Found {
                object,
                variable: None,
                is_freed: false,
            })
        }

        fn is_host_memory(&self, address: u64) -> bool {
            address == 9 * STEP
        }

        fn read(&self, object: &MemoryObject, offset: u64, data: &mut [u8], defined: &mut [u8]) -> Result<(), String> {
            if data.len() < PIECE_BYTES {
                data[8..16].copy_from_slice(&(3 * STEP - object.address + offset).to_le_bytes());
                defined[16..].fill(0);
            }
            Ok(())
        }
    }

    fn launch() -> Capture {
        Capture {
            shape: LaunchShape { kernel: "k".into(), grid: [2, 1, 1], block: [64, 1, 1], dynamic_shared: 0 },
            cluster: [1; 3],
            resident_blocks: 8,
            arguments: [STEP + 4, 7, 9 * STEP].map(u64::to_le_bytes).concat(),
            ..Capture::default()
        }
    }

    pub fn example() -> Capture {
        let mut capture = launch();
        capture.gather(&Ring, Vec::new(), 1 << 20).unwrap();
        capture
    }

    #[test]
    fn follows_pointers_through_memory_and_stores_no_zeros() {
        let capture = example();
        let summary = |it: &Region| (it.object.address, it.defined_prefix, it.pieces.len());
        let summaries: Vec<_> = capture.regions.iter().map(summary).collect();
        assert_eq!(summaries, [(STEP, SIZE - 24, 1), (2 * STEP, SIZE - 24, 1)]);
        assert_eq!((capture.bytes.len(), capture.host_pointers), (4 * 24, vec![9 * STEP]));
    }

    #[test]
    fn counts_what_pointers_lead_to_against_the_cap() {
        let refusal = GatherError::TooLarge { needed: 2 * SIZE, cap: SIZE };
        assert_eq!(launch().gather(&Ring, Vec::new(), SIZE), Err(refusal));
    }
}
