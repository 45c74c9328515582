//! The loaded objects, and their symbols.

use findings::LoadedObject;
use memmap2::Mmap;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{NativeEndian, SectionIndex};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

type Header = FileHeader64<NativeEndian>;
pub type Symbols<'a> = SymbolTable<'a, Header>;

/// Visits objects until `visit` returns false.
fn for_each_object(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes its own record, and the pointer that it was given below.
        unsafe { (!(*visit.cast::<Visit>())(&*info)).into() }
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// How many objects have been loaded, and how many unloaded.
pub fn generation() -> [u64; 2] {
    let mut counts = [0; 2];
    for_each_object(|info| {
        counts = [info.dlpi_adds, info.dlpi_subs];
        false
    });
    counts
}

pub fn loaded_objects() -> Vec<LoadedObject> {
    let mut objects = Vec::new();
    for_each_object(|info| {
        // SAFETY: the loader keeps the name and the headers while it is iterating.
        let (name, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let hull = segments
            .map(|it| it.p_vaddr..it.p_vaddr + it.p_memsz)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let name = Path::new(OsStr::from_bytes(name.to_bytes()));
        let path = if objects.is_empty() { std::env::current_exe() } else { std::path::absolute(name) };
        if let (Some(hull), Ok(path), bias) = (hull, path, info.dlpi_addr) {
            objects.push(LoadedObject { path, bias, addresses: bias + hull.start..bias + hull.end });
        }
        true
    });
    objects
}

pub fn object_at(address: u64) -> Option<LoadedObject> {
    loaded_objects().into_iter().find(|object| object.addresses.contains(&address))
}

/// A loaded object's file.
pub struct ElfFile<'a> {
    pub object: &'a LoadedObject,
    pub(super) bytes: Mmap,
}

pub struct Function<'a> {
    pub name: &'a str,
    /// In the process.
    pub address: u64,
    /// The bytes that may be overwritten.
    pub room: u64,
}

impl<'a> ElfFile<'a> {
    pub fn open(object: &'a LoadedObject) -> Option<ElfFile<'a>> {
        let file = std::fs::File::open(&object.path).ok()?;
        // SAFETY: the process runs the code in this file, so it already relies on nobody changing it.
        Some(ElfFile { object, bytes: unsafe { Mmap::map(&file) }.ok()? })
    }

    pub fn name(&self) -> &str {
        self.object.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub(super) fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(&*self.bytes).and_then(|header| header.sections(NativeEndian, &*self.bytes)).unwrap_or_default()
    }

    pub(super) fn table(&self, kind: elf::SectionType) -> Symbols<'_> {
        self.sections().symbols(NativeEndian, &*self.bytes, kind).unwrap_or_default()
    }

    /// All symbols, or the exported ones if the file is stripped.
    fn symbols(&self) -> Symbols<'_> {
        Some(self.table(elf::SHT_SYMTAB))
            .filter(|table| !table.is_empty())
            .unwrap_or_else(|| self.table(elf::SHT_DYNSYM))
    }

    /// A quick look at the names only, which spares nearly all objects a walk through their symbols.
    pub fn may_define(&self, name: &str) -> bool {
        let index: SectionIndex = self.symbols().string_section();
        let names = self.sections().section(index).and_then(|section| section.data(NativeEndian, &*self.bytes));
        names.is_ok_and(|names| memchr::memmem::find(names, name.as_bytes()).is_some())
    }

    /// The address in the process of a symbol that the object exports.
    pub fn exported(&self, name: &str) -> Option<u64> {
        let symbols = self.table(elf::SHT_DYNSYM);
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined(NativeEndian));
        let symbol = defined.find(|symbol| symbols.symbol_name(NativeEndian, symbol) == Ok(name.as_bytes()))?;
        Some(self.object.bias + symbol.st_value(NativeEndian))
    }

    /// A library that is not stripped may have functions of its own whose names start as the public ones do.
    pub fn public_functions(&self, prefix: &str) -> Vec<Function<'_>> {
        let symbols = self.table(elf::SHT_DYNSYM);
        let public: rustc_hash::FxHashSet<_> =
            symbols.iter().flat_map(|it| symbols.symbol_name(NativeEndian, it)).collect();
        self.functions(&[prefix]).into_iter().filter(|function| public.contains(function.name.as_bytes())).collect()
    }

    /// The addresses in the process of a variable, which need not be exported.
    pub fn variable(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let symbols = self.symbols();
        let symbol = symbols.iter().find(|symbol| symbols.symbol_name(NativeEndian, symbol) == Ok(name.as_bytes()))?;
        let start = self.object.bias + symbol.st_value(NativeEndian);
        Some(start..start + symbol.st_size(NativeEndian))
    }

    /// The functions defined here whose names start with one of the prefixes.
    pub fn functions(&self, prefixes: &[&str]) -> Vec<Function<'_>> {
        let symbols = self.symbols();
        let defined =
            || symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(NativeEndian));
        let mut functions = Vec::new();
        for symbol in defined() {
            let name = symbols.symbol_name(NativeEndian, symbol).unwrap_or_default();
            if prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
                && let Ok(name) = str::from_utf8(name)
            {
                let (start, size) = (symbol.st_value(NativeEndian), symbol.st_size(NativeEndian));
                functions.push(Function { name, address: self.object.bias + start, room: size });
            }
        }
        // A short function has the padding up to the next one as well.
        let mut starts: Vec<u64> = defined().map(|symbol| self.object.bias + symbol.st_value(NativeEndian)).collect();
        starts.sort_unstable();
        for function in &mut functions {
            let next = starts.get(starts.partition_point(|&start| start <= function.address));
            function.room = next.map_or(function.room.next_multiple_of(16), |next| next - function.address);
        }
        functions
    }
}
