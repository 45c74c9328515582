//! Finds the functions of a static runtime in a program that has lost its symbols.
//!
//! `libcudart_static.a` is one object with one section of code, which a linker copies whole. So the place where a
//! program has those bytes, apart from relocations, gives the address of every function.

use memchr::memmem;
use object::read::archive::ArchiveFile;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

type Elf<'a> = ElfFile64<'a, NativeEndian>;

/// A linker may rewrite so many bytes of an instruction before the place that it relocates.
const RELAXED_BYTES: usize = 3;

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// As the program's file counts addresses.
    pub address: u64,
    /// Up to the next function.
    pub room: u64,
}

/// The code of a program or a library that holds a static runtime.
pub struct StaticRuntime<'a> {
    code: &'a [u8],
    address: u64,
    /// Such as (13, 0). Unknown on other processors than x86-64.
    pub release: Option<(u32, u32)>,
}

impl<'a> StaticRuntime<'a> {
    /// Quick for nearly all files that have none.
    pub fn in_file(bytes: &'a [u8]) -> Option<StaticRuntime<'a>> {
        let file = Elf::parse(bytes).ok()?;
        let data = |name| file.section_by_name(name)?.data().ok();
        // Little else imports this function.
        memmem::find(data(".dynstr")?, b"dlvsym\0")?;
        memmem::find(data(".rodata")?, b"cudaErrorInsufficientDriver\0")?;
        let (code, address) = (data(".text")?, file.section_by_name(".text")?.address());
        Some(StaticRuntime { code, address, release: release_in(code) })
    }

    /// The first of the archives that this runtime came from, and the runtime's functions.
    pub fn identify<'p>(&self, archives: &'p [PathBuf]) -> Option<(&'p Path, Vec<Function>)> {
        archives.iter().find_map(|archive| Some((archive.as_path(), self.functions_from(archive)?)))
    }

    pub(crate) fn functions_from(&self, archive: &Path) -> Option<Vec<Function>> {
        let bytes = std::fs::read(archive).ok()?;
        let mut members = ArchiveFile::parse(&*bytes).ok()?.members().map_while(Result::ok);
        members.find_map(|member| {
            // An archive does not align its members.
            let aligned = member.data(&*bytes).ok()?.to_vec();
            self.functions_of_object(&aligned)
        })
    }

    fn functions_of_object(&self, bytes: &[u8]) -> Option<Vec<Function>> {
        let object = Elf::parse(bytes).ok()?;
        let text = object.section_by_name(".text")?;
        let theirs = text.data().ok().filter(|&code| release_in(code) == self.release)?;
        let relocated = text.relocations().map(|(offset, relocation)| {
            let offset = offset as usize;
            offset.saturating_sub(RELAXED_BYTES)..offset.saturating_add(usize::from(relocation.size() / 8).max(4))
        });
        let start = self.address + find(self.code, theirs, &gaps(relocated.collect(), theirs.len()))? as u64;

        let symbols = object.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text
                && symbol.section_index() == Some(text.index())
                && symbol.address() < text.size()
        });
        let symbols: Vec<_> = symbols.collect();
        let mut starts: Vec<u64> = symbols.iter().map(|symbol| symbol.address()).chain([text.size()]).collect();
        starts.sort_unstable();
        let public = symbols.iter().filter(|symbol| symbol.is_global()).filter_map(|symbol| {
            let next = starts[starts.partition_point(|&start| start <= symbol.address())];
            let name = symbol.name().ok()?.into();
            Some(Function { name, address: start + symbol.address(), room: next - symbol.address() })
        });
        Some(public.collect::<Vec<_>>()).filter(|all| all.iter().any(|it| it.name == "__cudaRegisterFatBinary"))
    }
}

/// What the ranges leave of `0..length`.
fn gaps(mut ranges: Vec<Range<usize>>, length: usize) -> Vec<Range<usize>> {
    ranges.push(length..length);
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut gaps, mut end) = (Vec::new(), 0);
    for range in ranges {
        if end < range.start.min(length) {
            gaps.push(end..range.start.min(length));
        }
        end = end.max(range.end);
    }
    gaps
}

/// Where `code` has all the `fixed` parts of `wanted`.
fn find(code: &[u8], wanted: &[u8], fixed: &[Range<usize>]) -> Option<usize> {
    let longest = fixed.iter().max_by_key(|part| part.len())?;
    let starts = memmem::find_iter(code, &wanted[longest.clone()]).filter_map(|at| at.checked_sub(longest.start));
    starts.into_iter().find(|&start| {
        let candidate = code.get(start..start + wanted.len());
        candidate.is_some_and(|candidate| fixed.iter().all(|part| candidate[part.clone()] == wanted[part.clone()]))
    })
}

/// Reads the constant in the body of `cudaRuntimeGetVersion`: `if (out) { *out = VERSION; return 0; }`.
fn release_in(code: &[u8]) -> Option<(u32, u32)> {
    const TEST_AND_STORE: &[u8] = b"\x48\x85\xff\x74\x0b\xc7\x07";
    const RETURN_ZERO: &[u8] = b"\x31\xc0\xc3";
    memmem::find_iter(code, TEST_AND_STORE).find_map(|at| {
        let (number, rest) = code[at + TEST_AND_STORE.len()..].split_first_chunk()?;
        let number = u32::from_le_bytes(*number);
        let is_version = rest.starts_with(RETURN_ZERO) && (9000..100_000).contains(&number) && number % 10 == 0;
        is_version.then_some((number / 1000, number % 1000 / 10))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_relocated_bytes_may_differ() {
        let fixed = gaps(vec![6..8, 2..4, 3..5], 10);
        assert_eq!(fixed, [0..2, 5..6, 8..10]);
        assert_eq!(find(b"..ab___f__iX.ab___f__ij", b"abcdefghij", &fixed), Some(13));
        assert_eq!(find(b"ij.ab___f__i", b"abcdefghij", &fixed), None);
    }
}
