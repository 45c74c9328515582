//! Fatbins: a list of PTX texts and cubins, each for one architecture and perhaps compressed.

use super::{ContainerError, Cubin, MAX_BYTES, Result, number, text};
use std::borrow::Cow;
use std::io::Read;

/// Starts the structure that nvcc's host code registers, which points to a fatbin.
pub const WRAPPER_MAGIC: u32 = 0x4662_43b1;
pub const FATBIN_MAGIC: u32 = 0xba55_ed50;
pub(super) const HEADER_BYTES: usize = 16;

const ENTRY_HEADER_BYTES: usize = 64;
/// The kind of an entry that `nvcc --concat` makes of several, to compress them together.
const KIND_GROUP: u64 = 0x100;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// `sm_90a` and its kin, which run on that architecture alone.
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
/// `sm_100f` and its kin, which run on the later architectures of one major number.
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;
/// One byte of an LZ4 block gives at most this many.
const LZ4_MAX_RATIO: usize = 255;

#[derive(Clone, Debug)]
pub struct Fatbin<'a> {
    entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// Such as the input of link-time optimisation.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub kind: EntryKind,
    pub sm: u32,
    flags: u64,
    payload: &'a [u8],
    unpacked_size: usize,
    /// For a member of a group, its offset and size in the unpacked payload.
    part: Option<(usize, usize)>,
}

impl EntryKind {
    fn of(header: &[u8]) -> EntryKind {
        match number(header, 0, 2) {
            Some(1) => EntryKind::Ptx,
            Some(2) => EntryKind::Cubin,
            _ => EntryKind::Other,
        }
    }
}

/// The header ends after its strings, the source's name and the compiler's options. Each has an offset and a length.
fn member_header_size(header: &[u8]) -> Option<usize> {
    let end_of_string = |field| Some(number(header, field, 4)? + number(header, field + 4, 4)? + 1);
    let options = match number(header, 20, 4)? {
        0 => 0,
        field => end_of_string(field as usize)?,
    };
    Some((end_of_string(32)?.max(options) as usize).max(ENTRY_HEADER_BYTES).next_multiple_of(8))
}

fn damaged(problem: impl Into<String>) -> ContainerError {
    ContainerError::Fatbin(problem.into())
}

/// The size of the whole fatbin, from its header.
pub(super) fn size(header: &[u8]) -> Result<usize> {
    if number(header, 0, 4) != Some(FATBIN_MAGIC.into()) {
        return Err(damaged("it does not start with a fatbin's magic number"));
    }
    let sizes = number(header, 6, 2).zip(number(header, 8, 8));
    let (header_size, size) = sizes.ok_or_else(|| damaged("its header is cut short"))?;
    if header_size < HEADER_BYTES as u64 || size > MAX_BYTES as u64 {
        return Err(damaged(format!("its header gives the sizes {header_size} and {size}")));
    }
    Ok((header_size + size) as usize)
}

impl<'a> Fatbin<'a> {
    /// Lists the entries, and unpacks none. Bytes after the fatbin's end are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let size = size(bytes)?;
        let start = number(bytes, 6, 2).unwrap_or_default() as usize;
        let too_short = || damaged(format!("it should have {size} bytes, but has {}", bytes.len()));
        let mut rest = bytes.get(start..size).ok_or_else(too_short)?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let misfit = || damaged(format!("entry {} does not fit into it", entries.len()));
            let (entry, after) = Entry::parse(rest).ok_or_else(misfit)?;
            if number(rest, 0, 2) == Some(KIND_GROUP) {
                let header = &rest[..rest.len() - after.len()];
                entries.extend(entry.members(header).ok_or_else(misfit)?);
            } else {
                entries.push(entry);
            }
            rest = after;
        }
        Ok(Fatbin { entries })
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    /// The entries whose PTX may be run for `sm`, the best first.
    ///
    /// `compiled_from` is the architecture of the PTX behind the machine code that really runs, if any does. Other PTX
    /// would have another `__CUDA_ARCH__`, and host code such as CUB's is tuned to that one. Without it, any will do.
    pub fn sources(&self, sm: u32, compiled_from: Option<u32>) -> Vec<&Entry<'a>> {
        let (mut sources, running) = (self.ranked(EntryKind::Ptx, sm), self.best_cubin(sm));
        match (compiled_from, running) {
            (Some(source), Some(cubin)) => {
                sources.retain(|entry| entry.sm == source && (entry.is_specific() || !cubin.is_specific()));
                sources.push(cubin);
            }
            (Some(_), None) => sources.retain(|entry| entry.runs_on(sm)),
            (None, _) => {
                sources.extend(self.ranked(EntryKind::Cubin, sm));
                sources.sort_by_key(|entry| entry.sm > sm);
            }
        }
        sources
    }

    /// The cubin that the driver would run on `sm`.
    pub fn best_cubin(&self, sm: u32) -> Option<&Entry<'a>> {
        self.ranked(EntryKind::Cubin, sm).first().copied().filter(|entry| entry.runs_on(sm))
    }

    /// The entries of one kind: those that run on `sm` first, and then by their distance from it.
    pub fn ranked(&self, kind: EntryKind, sm: u32) -> Vec<&Entry<'a>> {
        let mut entries: Vec<_> = self.entries.iter().filter(|entry| entry.kind == kind).collect();
        entries.sort_by_key(|entry| (!entry.runs_on(sm), entry.sm > sm, entry.sm.abs_diff(sm), !entry.is_specific()));
        entries
    }
}

impl<'a> Entry<'a> {
    /// Returns the entry and the bytes after it.
    fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (header, rest) = bytes.split_at_checked(number(bytes, 4, 4)? as usize)?;
        let header = header.get(..ENTRY_HEADER_BYTES)?;
        let (mut payload, rest) = rest.split_at_checked(number(header, 8, 8)? as usize)?;
        let flags = number(header, 40, 8)?;
        if flags & (FLAG_LZ4 | FLAG_ZSTD) != 0 {
            payload = payload.get(..number(header, 16, 4)? as usize)?;
        }
        let kind = EntryKind::of(header);
        let (sm, unpacked_size) = (number(header, 28, 4)? as u32, number(header, 56, 8)? as usize);
        Some((Entry { kind, sm, flags, payload, unpacked_size, part: None }, rest))
    }

    /// A group's header goes on with a count and a size, and then with its members' headers. Those have the member's
    /// offset where another entry has the size of its header.
    fn members(&self, group: &[u8]) -> Option<Vec<Self>> {
        let (count, size) = (number(group, ENTRY_HEADER_BYTES, 4)?, number(group, ENTRY_HEADER_BYTES + 4, 4)?);
        let mut table = group.get(ENTRY_HEADER_BYTES..)?.get(8..size as usize)?;
        let mut members = Vec::new();
        for _ in 0..count {
            let flags = number(table, 40, 8)? & !(FLAG_LZ4 | FLAG_ZSTD) | self.flags & (FLAG_LZ4 | FLAG_ZSTD);
            let part = Some((number(table, 4, 4)? as usize, number(table, 8, 8)? as usize));
            members.push(Entry { kind: EntryKind::of(table), sm: number(table, 28, 4)? as u32, flags, part, ..*self });
            table = table.get(member_header_size(table)?..)?;
        }
        Some(members)
    }

    /// Whether it is for `sm_90a` or its kin.
    pub fn is_specific(&self) -> bool {
        self.flags & FLAG_ARCHITECTURE_SPECIFIC != 0
    }

    /// Whether the driver would accept this entry for a device of architecture `sm`.
    pub fn runs_on(&self, sm: u32) -> bool {
        match self.kind {
            EntryKind::Other => false,
            _ if self.is_specific() => self.sm == sm,
            EntryKind::Ptx if self.flags & FLAG_FAMILY_SPECIFIC == 0 => self.sm <= sm,
            EntryKind::Ptx | EntryKind::Cubin => self.sm <= sm && self.sm / 10 == sm / 10,
        }
    }

    /// The unpacked text or cubin.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>> {
        let payload = self.unpacked_payload()?;
        let Some((offset, size)) = self.part else { return Ok(payload) };
        match payload.get(offset..).and_then(|rest| rest.get(..size)) {
            Some(part) => Ok(Cow::Owned(part.to_vec())),
            None => Err(damaged(format!("its entry for sm_{} lies outside its group", self.sm))),
        }
    }

    fn unpacked_payload(&self) -> Result<Cow<'a, [u8]>> {
        let (sm, size) = (self.sm, self.unpacked_size);
        let unreadable = |why: &dyn std::fmt::Display| damaged(format!("its entry for sm_{sm} does not unpack: {why}"));
        let is_lz4 = self.flags & FLAG_LZ4 != 0;
        if !is_lz4 && self.flags & FLAG_ZSTD == 0 {
            return Ok(Cow::Borrowed(self.payload));
        }
        if size > MAX_BYTES || (is_lz4 && size > self.payload.len() * LZ4_MAX_RATIO) {
            return Err(unreadable(&format_args!("it claims to hold {size} bytes")));
        }
        let unpacked = if is_lz4 {
            lz4_flex::block::decompress(self.payload, size).map_err(|error| unreadable(&error))?
        } else {
            let decoder = ruzstd::decoding::StreamingDecoder::new(self.payload).map_err(|error| unreadable(&error))?;
            let mut unpacked = Vec::new();
            decoder.take(size as u64 + 1).read_to_end(&mut unpacked).map_err(|error| unreadable(&error))?;
            unpacked
        };
        if unpacked.len() != size {
            return Err(unreadable(&format_args!("it does not have the {size} bytes that it claims")));
        }
        Ok(Cow::Owned(unpacked))
    }

    /// The entry's text, or the PTX that its cubin embeds.
    pub fn ptx(&self) -> Result<Option<String>> {
        match self.kind {
            EntryKind::Ptx => Ok(Some(text(&self.contents()?))),
            EntryKind::Cubin => Cubin::parse(&self.contents()?)?.embedded_ptx(),
            EntryKind::Other => Ok(None),
        }
    }
}
