//! Tells from the loaded code whether the program can make a stream that the legacy one does not order.
//!
//! Only then must a launch on the legacy stream record its bytes, which takes time. If a program that seemed unable
//! makes one after all, the runtime lists the gap.

use super::{ElfFile, generation, loaded_objects};
use object::read::elf::{SectionHeader, Sym};
use object::{NativeEndian, elf};
use parking_lot::Mutex;

/// The starts of the names of the runtime's functions that make such a stream, or lead to the driver's.
const MAKERS: [&str; 3] = ["cudaStreamCreateWith", "cudaExecutionCtxStreamCreate", "cudaGetDriverEntryPoint"];

pub fn may_make_unordered_stream() -> bool {
    /// The answer so far, and the loader's counts at that time.
    static KNOWN: Mutex<(bool, [u64; 2])> = Mutex::new((false, [0; 2]));
    let ((answer, then), now) = (*KNOWN.lock(), generation());
    if answer || then == now {
        return answer;
    }
    let objects = loaded_objects();
    let files: Vec<_> = objects.iter().filter_map(ElfFile::open).collect();
    // The driver's functions are commonly looked up by name.
    let answer = files.iter().any(|file| file.name().starts_with("libcuda.so") || imports_maker(file))
        || files.iter().any(calls_own_maker);
    *KNOWN.lock() = (answer, now);
    answer
}

fn imports_maker(file: &ElfFile) -> bool {
    let symbols = file.table(elf::SHT_DYNSYM);
    let imports = symbols.iter().filter(|symbol| symbol.is_undefined(NativeEndian));
    let mut names = imports.filter_map(|symbol| symbols.symbol_name(NativeEndian, symbol).ok());
    names.any(|name| MAKERS.iter().any(|maker| name.starts_with(maker.as_bytes())))
}

/// A static runtime has all of its functions, used or not.
fn calls_own_maker(file: &ElfFile) -> bool {
    let makers: Vec<u64> = file.runtime_functions(&MAKERS).iter().map(|function| function.address).collect();
    let is_code =
        |section: &&elf::SectionHeader64<NativeEndian>| section.sh_flags(NativeEndian).contains(elf::SHF_EXECINSTR);
    !makers.is_empty()
        && file.sections().iter().filter(is_code).any(|section| {
            let code = section.data(NativeEndian, &*file.bytes).unwrap_or_default();
            let start = file.object.bias + section.sh_addr(NativeEndian);
            crate::arch::branch_targets(code, start).any(|target| makers.contains(&target))
        })
}
