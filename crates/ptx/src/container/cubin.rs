//! Cubins: ELF files of machine code, with NVIDIA's own sections beside it.

use super::line_table::LineTable;
use super::{ContainerError, MAX_BYTES, Result, number, source_lines};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_NOBITS, SHT_SYMTAB, STT_FUNC, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use rustc_hash::FxHashMap;

/// In a symbol's `st_other`.
const SYMBOL_IS_KERNEL: u8 = 0x10;
/// The format of an `.nv.info` record that is followed by data.
const FORMAT_SIZED: u8 = 4;
const ATTRIBUTE_MAX_THREADS: u8 = 0x05;
const ATTRIBUTE_FRAME_SIZE: u8 = 0x11;
const ATTRIBUTE_REGISTER_COUNT: u8 = 0x2f;
const ATTRIBUTE_BARRIERS: u8 = 0x4c;
/// `{kind, offset}` for some instructions.
const ATTRIBUTE_ANNOTATIONS: u8 = 0x55;
const ANNOTATION_SPILL: u64 = 1;
/// From sm_90 on, a kernel's shared section starts with this many bytes that belong to the system.
const RESERVED_SHARED_BYTES: u64 = 1024;
pub(super) const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";

pub struct Cubin<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) sections: SectionTable<'a, FileHeader64<LE>>,
    by_name: FxHashMap<&'a [u8], &'a SectionHeader64<LE>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelResources {
    pub name: String,
    pub registers: u32,
    /// Static shared memory, as `cudaFuncGetAttributes` reports it.
    pub shared_bytes: u64,
    pub frame_bytes: u64,
    pub barriers: u32,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    /// Those that store or reload a spilled register.
    pub spill_instructions: u32,
}

pub(super) fn damaged(problem: impl ToString) -> ContainerError {
    ContainerError::Cubin(problem.to_string())
}

/// Where the last header or section ends.
pub(super) fn size<'a>(read: impl Fn(usize, usize) -> &'a [u8]) -> Result<usize> {
    let header = FileHeader64::<LE>::parse(read(0, size_of::<FileHeader64<LE>>())).map_err(damaged)?;
    let end_of = |offset: u64, size: u64| match offset.saturating_add(size) as usize {
        end if end <= MAX_BYTES => Ok(end),
        end => Err(damaged(format!("a part of it is said to end at byte {end}"))),
    };
    let (table_offset, count) = (header.e_shoff(LE), usize::from(header.e_shnum(LE)));
    let table_size = count * size_of::<SectionHeader64<LE>>();
    let segments_size = u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE));
    let mut end = end_of(table_offset, table_size as u64)?.max(end_of(header.e_phoff(LE), segments_size)?);
    let (table, _) = object::slice_from_bytes::<SectionHeader64<LE>>(read(table_offset as usize, table_size), count)
        .map_err(|()| damaged("its table of sections is cut short"))?;
    // NVIDIA's own section types include further ones with no contents, so only standard types are trusted.
    for section in table.iter().filter(|it| it.sh_type(LE) != SHT_NOBITS && it.sh_type(LE).0 < object::elf::SHT_LOPROC)
    {
        end = end.max(end_of(section.sh_offset(LE), section.sh_size(LE))?);
    }
    Ok(end)
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let sections = FileHeader64::<LE>::parse(bytes).and_then(|it| it.sections(LE, bytes)).map_err(damaged)?;
        let named = |section| Some((sections.section_name(LE, section).ok()?, section));
        Ok(Cubin { bytes, sections, by_name: sections.iter().filter_map(named).collect() })
    }

    /// The contents of a section, or nothing if there is no such section.
    pub(super) fn section(&self, name: &[u8]) -> Result<&'a [u8]> {
        self.by_name.get(name).map_or(Ok(&[]), |section| section.data(LE, self.bytes).map_err(damaged))
    }

    pub fn kernels(&self) -> Result<Vec<KernelResources>> {
        let attributes = self.attributes()?;
        let symbols = self.sections.symbols(LE, self.bytes, SHT_SYMTAB).map_err(damaged)?;
        let has_reserve = symbols.iter().any(|it| symbols.symbol_name(LE, it) == Ok(b".nv.reservedSmem.offset0"));
        let mut kernels = Vec::new();
        for (index, symbol) in symbols.enumerate() {
            if symbol.st_type() != STT_FUNC || symbol.st_other().0 & SYMBOL_IS_KERNEL == 0 || symbol.is_undefined(LE) {
                continue;
            }
            let name = symbols.symbol_name(LE, symbol).map_err(damaged)?;
            let attribute = |kind| attributes.get(&(kind, index.0 as u64)).copied().unwrap_or(0);
            let shared = self.by_name.get(&*[b".nv.shared.", name].concat()).map_or(0, |it| it.sh_size(LE));
            let own = self.records(&[b".nv.info.", name].concat())?;
            let own = |wanted| own.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, data)| *data);
            let annotations = own(ATTRIBUTE_ANNOTATIONS).flat_map(|data| data.chunks(8));
            kernels.push(KernelResources {
                name: String::from_utf8_lossy(name).into_owned(),
                registers: attribute(ATTRIBUTE_REGISTER_COUNT) as u32,
                shared_bytes: if has_reserve { shared.saturating_sub(RESERVED_SHARED_BYTES) } else { shared },
                frame_bytes: attribute(ATTRIBUTE_FRAME_SIZE),
                barriers: own(ATTRIBUTE_BARRIERS).find_map(|data| number(data, 0, 1)).unwrap_or(0) as u32,
                max_threads: own(ATTRIBUTE_MAX_THREADS).next().map(|sizes| {
                    sizes.as_chunks().0.iter().map(|size| u32::from_le_bytes(*size)).fold(1, u32::saturating_mul)
                }),
                spill_instructions: annotations.filter(|it| number(it, 0, 4) == Some(ANNOTATION_SPILL)).count() as u32,
            });
        }
        Ok(kernels)
    }

    /// The `{symbol, value}` records of `.nv.info`, by attribute and symbol.
    fn attributes(&self) -> Result<FxHashMap<(u8, u64), u64>> {
        let keyed = |(attribute, data)| Some(((attribute, number(data, 0, 4)?), number(data, 4, 4)?));
        Ok(self.records(b".nv.info")?.into_iter().filter_map(keyed).collect())
    }

    /// Each record's attribute and data.
    pub(super) fn records(&self, section: &[u8]) -> Result<Vec<(u8, &'a [u8])>> {
        let mut records = Vec::new();
        let mut rest = self.section(section)?;
        while let &[format, attribute, low, high, ref after @ ..] = rest {
            let size = if format == FORMAT_SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
            let (data, after) = after.split_at_checked(size).ok_or_else(|| damaged("`.nv.info` is cut short"))?;
            records.push((attribute, if format == FORMAT_SIZED { data } else { &rest[2..4] }));
            rest = after;
        }
        Ok(records)
    }

    /// The PTX that `-lineinfo` or `-G` left in the cubin, with its source lines put back. A cubin that was linked
    /// from several objects gives the text of their linked modules.
    pub fn embedded_ptx(&self) -> Result<Option<String>> {
        let mut names: Vec<_> = self.by_name.keys().copied().filter(|name| name.starts_with(PTX_SECTION)).collect();
        if names.is_empty() {
            return Ok(None);
        }
        names.sort_unstable();
        let to_ptx = self.line_table(b".nv_debug_line_sass")?;
        let to_source = self.line_table(b".debug_line")?;
        let strings = self.section(b".debug_str")?;
        let mut texts = Vec::new();
        for &name in &names {
            let section = if names.len() > 1 { Some(String::from_utf8_lossy(name)) } else { None };
            texts.push(source_lines::restore(self.section(name)?, section.as_deref(), &to_ptx, &to_source, strings));
        }
        if texts.len() == 1 {
            return Ok(texts.pop());
        }
        let modules = texts.iter().map(|text| crate::parse(text).map_err(damaged)).collect::<Result<_>>()?;
        Ok(Some(crate::link(modules).map_err(damaged)?.to_string()))
    }

    pub(super) fn line_table(&self, name: &[u8]) -> Result<LineTable> {
        // Each sequence starts at the address of a function, which only its relocation tells.
        let mut functions = FxHashMap::default();
        for (prefix, entry_size) in [(&b".rela"[..], 24), (b".rel", 16)] {
            for entry in self.section(&[prefix, name].concat())?.chunks_exact(entry_size) {
                functions.extend(number(entry, 0, 8).zip(number(entry, 12, 4)));
            }
        }
        let unreadable = || damaged(format!("`{}` is no line table", String::from_utf8_lossy(name)));
        LineTable::parse(self.section(name)?, &functions).ok_or_else(unreadable)
    }
}
