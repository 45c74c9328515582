//! The tensors of a framework's operation, as `_warpgrind/pytorch/operands.py` packs them into words.

use crate::abi::{In, Text};
use parking_lot::RwLock;
use rules::elements::{Elements, Operand, Reading};

const READINGS: [Reading; 4] = [Reading::Nothing, Reading::Uses, Reading::Moves, Reading::UsesSome];
const WRITES: u64 = 4;

/// The names of operations, parameters and element types, which the words give by number.
static NAMES: RwLock<Vec<&'static str>> = RwLock::new(Vec::new());

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_number_name(name: Text) -> u64 {
    let mut names = NAMES.write();
    names.push(String::from(name.get().unwrap_or_default()).leak());
    names.len() as u64 - 1
}

/// What an operation's words start with.
pub struct Head {
    pub name: &'static str,
    pub device: u32,
    pub stream: u64,
    /// The words that follow.
    pub operands: &'static [u64],
}

impl Head {
    pub fn read(words: In<u64>, bytes: usize) -> Head {
        let words = words.slice(bytes / size_of::<u64>()).unwrap_or_default();
        let (&[name, device, stream], operands) = words.split_first_chunk().expect("an operation has a head");
        Head { name: name_of(name), device: device as u32, stream, operands }
    }
}

fn name_of(number: u64) -> &'static str {
    NAMES.read()[number as usize]
}

/// Each operand is its role, its name, its element's name and size, its address, the address and the count of the
/// offsets that an index has picked, its rank, its shape and its strides.
pub fn unpack(mut words: &[u64]) -> Vec<Operand<'_>> {
    let mut operands = Vec::new();
    while let Some((&[role, name, element, size, address, offsets, count, rank], rest)) = words.split_first_chunk() {
        let (shape, rest) = rest.split_at(rank as usize);
        let (strides, rest) = rest.split_at(rank as usize);
        words = rest;
        let mut elements = Elements::strided(size, shape.iter().copied().zip(strides.iter().copied()));
        if offsets != 0 {
            let offsets = In::<u64>::at_address(offsets).slice(count as usize).unwrap_or_default();
            elements = elements.at_each(offsets.iter().map(|offset| offset * size));
        }
        let (reading, writes) = (READINGS[(role % WRITES) as usize], role & WRITES != 0);
        let element = (name_of(element), size as u32);
        operands.push(Operand { name: name_of(name), address, elements, element, shape, reading, writes });
    }
    operands
}
