use libc::mcontext_t;
use object::elf;
use std::ffi::c_char;

/// Whether the place for a C++ object that a function returns is a hidden first argument. Here it is passed in `x8`,
/// which Rust cannot name.
pub const RETURNS_THROUGH_FIRST_ARGUMENT: bool = false;
pub const JUMP_BYTES: u64 = 16;
/// The relocations that put a named function's address in a word.
pub const BINDINGS: [elf::RelocationType; 3] =
    [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_ABS64];

unsafe extern "C" {
    fn __clear_cache(start: *const c_char, end: *const c_char);
}

fn with_literal(instructions: [u32; 2], literal: u64) -> Vec<u8> {
    instructions.into_iter().flat_map(u32::to_le_bytes).chain(literal.to_le_bytes()).collect()
}

/// `ldr x16, .+8; br x16`, and the address. Linkers reserve `x16` for such jumps.
pub fn jump(target: usize) -> Vec<u8> {
    with_literal([0x5800_0050, 0xd61f_0200], target as u64)
}

pub use jump as entry_jump;

/// `ldr d0, .+8; b .+12`, and the bits.
pub fn set_first_float_argument(bits: u64) -> Vec<u8> {
    with_literal([0x5c00_0040, 0x1400_0003], bits)
}

/// Where the `b` and `bl` instructions of the code at `start` lead.
pub fn branch_targets(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    (start..).step_by(4).zip(code.as_chunks().0).filter_map(|(address, word)| {
        let word = i32::from_le_bytes(*word);
        if word & 0x7c00_0000 == 0x1400_0000 {
            Some(address.wrapping_add_signed((word << 6 >> 4).into()))
        } else {
            None
        }
    })
}

pub fn code_changed(code: std::ops::Range<usize>) {
    // SAFETY: the range is mapped, and only caches change.
    unsafe { __clear_cache(code.start as *const _, code.end as *const _) };
}

/// `bytes`, if the instructions in them mean the same at any address: none branches, or counts from its own place.
pub fn movable_length(code: &[u8], bytes: usize) -> Option<usize> {
    let is_movable = |word: &[u8; 4]| {
        let word = u32::from_le_bytes(*word);
        let (is_hint, is_branch_or_system) = (word & 0xffff_f01f == 0xd503_201f, word & 0x1c00_0000 == 0x1400_0000);
        let is_relative = word & 0x1f00_0000 == 0x1000_0000 || word & 0x3b00_0000 == 0x1800_0000;
        is_hint || !is_branch_or_system && !is_relative
    };
    if code.get(..bytes)?.as_chunks().0.iter().all(is_movable) { Some(bytes) } else { None }
}

/// One entry point for each number, which passes that number to [`crate::abi::refuse`].
#[unsafe(naked)]
pub extern "C" fn refusals() {
    std::arch::naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        ".balign {bytes}",
        "movz w0, .Lnumber",
        "b {refuse}",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        count = const super::REFUSALS,
        bytes = const super::REFUSAL_BYTES,
        refuse = sym crate::abi::refuse,
    )
}

pub fn instruction_pointer(state: &mcontext_t) -> u64 {
    state.pc
}

/// The kernel puts the fault's syndrome among the tagged records that follow the registers.
pub fn is_write_fault(state: &mcontext_t) -> bool {
    const RECORD_WORDS: usize = 1024;
    const SYNDROME_TAG: u32 = 0x4553_5201;
    // SAFETY: the records are the last 4096 bytes of the structure, and any bits are valid words.
    let mut records = unsafe {
        std::slice::from_raw_parts(std::ptr::from_ref(state).add(1).cast::<u32>().sub(RECORD_WORDS), RECORD_WORDS)
    };
    while let &[tag @ (1..), bytes @ (8..), syndrome, ..] = records {
        if tag == SYNDROME_TAG {
            return syndrome & 1 << 6 != 0;
        }
        records = records.get(bytes as usize / 4..).unwrap_or_default();
    }
    false
}
