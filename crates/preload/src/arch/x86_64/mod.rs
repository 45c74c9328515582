mod prologue;

pub use prologue::movable_length;

use libc::mcontext_t;
use object::elf;

/// Whether the place for a C++ object that a function returns is a hidden first argument.
pub const RETURNS_THROUGH_FIRST_ARGUMENT: bool = true;
pub const JUMP_BYTES: u64 = 12;
/// The relocations that put a named function's address in a word.
pub const BINDINGS: [elf::RelocationType; 3] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_64];

/// `movabs rax, target; jmp rax`, for the start of a function, where `rax` is free.
pub fn entry_jump(target: usize) -> Vec<u8> {
    [&[0x48, 0xb8][..], &target.to_le_bytes(), &[0xff, 0xe0]].concat()
}

/// `jmp [rip]`, and the address. It changes no register that a function may be using.
pub fn jump(target: usize) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat()
}

/// `movabs r11, bits; movq xmm0, r11`
pub fn set_first_float_argument(bits: u64) -> Vec<u8> {
    [&[0x49, 0xbb][..], &bits.to_le_bytes(), &[0x66, 0x49, 0x0f, 0x6e, 0xc3]].concat()
}

/// Where the direct calls and jumps of the code at `start` lead, and where other bytes would if they were such.
pub fn branch_targets(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    memchr::memchr2_iter(0xe8, 0xe9, code).filter_map(move |opcode| {
        let distance = i32::from_le_bytes(*code[opcode + 1..].first_chunk()?);
        Some((start + opcode as u64 + 5).wrapping_add_signed(distance.into()))
    })
}

/// The processor sees changed code by itself.
pub fn code_changed(_: std::ops::Range<usize>) {}

/// One entry point for each number, which passes that number to [`crate::abi::refuse`].
#[unsafe(naked)]
pub extern "C" fn refusals() {
    std::arch::naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        ".balign {bytes}",
        "mov edi, offset .Lnumber",
        "jmp {refuse}",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        count = const super::REFUSALS,
        bytes = const super::REFUSAL_BYTES,
        refuse = sym crate::abi::refuse,
    )
}

pub fn instruction_pointer(state: &mcontext_t) -> u64 {
    state.gregs[libc::REG_RIP as usize] as u64
}

pub fn is_write_fault(state: &mcontext_t) -> bool {
    state.gregs[libc::REG_ERR as usize] & 2 != 0
}
