//! The format of a CUDA core dump, which the toolkit's `cudacoredump.h` describes.
//!
//! It is an ELF file whose sections are tables: of devices, grids, multiprocessors, blocks, warps and lanes. A section's
//! `sh_link` and `sh_info` name the table and the row that it belongs to. Later drivers add fields to the ends of rows.

use anyhow::{Context, Result, anyhow, ensure};
use findings::Dim3;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_STRTAB, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use std::collections::HashMap;

const ELF_TYPE_CORE: [u8; 2] = [4, 0];
const ELF_MACHINE_CUDA: [u8; 2] = [0xbe, 0];
const FIRST_USER_TYPE: u32 = 0x8000_0000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    RelocatedCubin = 7,
    Backtrace = 8,
    Multiprocessors = 11,
    Grids = 12,
    Lanes = 15,
    Parameters = 18,
}

type Section = SectionHeader64<LE>;

pub struct Dump<'a> {
    bytes: &'a [u8],
    sections: &'a [Section],
    /// The sections that are looked up from their rows, by kind, table and row.
    children: HashMap<(u32, u32, u32), usize>,
}

/// One row of a table.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: usize,
    index: u32,
    bytes: &'a [u8],
}

/// `start` is the beginning of a file.
pub fn is_dump(start: &[u8]) -> bool {
    start.starts_with(&object::elf::ELFMAG) && start.get(16..20) == Some(&[ELF_TYPE_CORE, ELF_MACHINE_CUDA].concat())
}

fn kind_of(section: &Section) -> u32 {
    section.sh_type(LE).0.wrapping_sub(FIRST_USER_TYPE)
}

impl Row<'_> {
    /// Zero for a field that the dump's driver did not have.
    pub fn word(&self, offset: usize) -> u32 {
        self.bytes.get(offset..).and_then(|rest| rest.first_chunk()).map_or(0, |word| u32::from_le_bytes(*word))
    }

    pub fn long(&self, offset: usize) -> u64 {
        u64::from(self.word(offset)) | u64::from(self.word(offset + 4)) << 32
    }

    pub fn triple(&self, offset: usize) -> Dim3 {
        [0, 4, 8].map(|field| self.word(offset + field))
    }

    pub fn index(&self) -> u32 {
        self.index
    }
}

impl<'a> Dump<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Dump<'a>> {
        const CUT_SHORT: &str = "it is cut short; the driver gave up, the disk was full, or the process ended too soon";
        let sections = FileHeader64::<LE>::parse(bytes).and_then(|header| header.section_headers(LE, bytes));
        let sections = sections.ok().filter(|sections| !sections.is_empty()).context(CUT_SHORT)?;
        let mut children = HashMap::new();
        for (index, section) in sections.iter().enumerate().skip(1) {
            ensure!(section.data(LE, bytes).is_ok(), CUT_SHORT);
            if [Kind::Backtrace, Kind::Parameters].iter().any(|&it| it as u32 == kind_of(section)) {
                children.insert((kind_of(section), section.sh_link(LE), section.sh_info(LE)), index);
            }
        }
        Ok(Dump { bytes, sections, children })
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = usize> + use<'a> {
        self.sections.iter().enumerate().filter(move |(_, it)| kind_of(it) == kind as u32).map(|(index, _)| index)
    }

    pub fn contents(&self, section: usize) -> &'a [u8] {
        self.sections.get(section).and_then(|it| it.data(LE, self.bytes).ok()).unwrap_or_default()
    }

    pub fn rows(&self, table: usize) -> impl Iterator<Item = Row<'a>> + use<'a> {
        let size = self.sections.get(table).map_or(0, |section| section.sh_entsize(LE)) as usize;
        // No table has rows smaller than an address.
        let rows = if size < 8 { [].chunks_exact(1) } else { self.contents(table).chunks_exact(size) };
        rows.zip(0..).map(move |(bytes, index)| Row { table, index, bytes })
    }

    /// The row that a section belongs to.
    pub fn owner(&self, section: usize) -> Result<Row<'a>> {
        let (table, index) = (self.sections[section].sh_link(LE) as usize, self.sections[section].sh_info(LE));
        let size = self.sections.get(table).map_or(0, |table| table.sh_entsize(LE)) as usize;
        let bytes = size.checked_mul(index as usize).and_then(|start| self.contents(table).get(start..)?.get(..size));
        let bytes = bytes.filter(|bytes| !bytes.is_empty());
        Ok(Row { table, index, bytes: bytes.ok_or_else(|| anyhow!("its section {section} belongs to no table"))? })
    }

    pub fn parent(&self, row: Row) -> Result<Row<'a>> {
        self.owner(row.table)
    }

    pub fn child(&self, row: Row, kind: Kind) -> Option<usize> {
        self.children.get(&(kind as u32, row.table as u32, row.index)).copied()
    }

    pub fn string(&self, offset: u64) -> Option<String> {
        let header = FileHeader64::<LE>::parse(self.bytes).ok()?;
        let names = header.shstrndx(LE, self.bytes).ok()? as usize;
        let is_strings = |&index: &usize| self.sections[index].sh_type(LE) == SHT_STRTAB && index != names;
        let strings = self.contents((0..self.sections.len()).find(is_strings)?);
        Some(std::ffi::CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?.to_string_lossy().into())
    }
}
