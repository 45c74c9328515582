//! Reads the DWARF that a `-G` build keeps as data directives. Its addresses are names of labels and variables, and
//! a register's number spells the register's name.

use gimli::{
    AttributeValue, DwTag, EndianSlice, LittleEndian, Operation, RawLocListEntry, RawRngListEntry, constants::*,
};
use ptx::{DebugUnit, FileId, Section};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Deeper entries are left out, so that code which walks the tree can recurse.
const MAX_DEPTH: usize = 200;
/// Damaged entries may all name one long list.
const MAX_RANGES: usize = 1 << 22;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
/// From one label to another.
pub(crate) type Span = (Arc<str>, Arc<str>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Location {
    Register(String),
    /// An offset from a symbol. Without one, from the function's local frame.
    Symbol(Option<Arc<str>>, i64),
    /// An offset from the address that is kept at a location.
    Behind(Box<Location>, i64),
    Constant(Vec<u8>),
    /// Parts of a value, with their sizes.
    Pieces(Vec<(Location, u64)>),
    Nowhere,
}

/// The attributes that a debugger needs. References are indexes into [`Unit::entries`].
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub tag: Option<DwTag>,
    pub name: Option<Arc<str>>,
    pub linkage_name: Option<Arc<str>>,
    pub ty: Option<usize>,
    /// The entry that it is an instance or the definition of.
    pub origin: Option<usize>,
    pub size: Option<u64>,
    pub encoding: Option<gimli::DwAte>,
    /// A member's offset in its structure.
    pub offset: Option<u64>,
    pub bit_size: Option<u64>,
    /// Counted from the highest bit.
    pub bit_offset: Option<u64>,
    /// The length of an array's dimension.
    pub count: Option<u64>,
    pub is_declaration: bool,
    pub spans: Vec<Span>,
    /// Each location holds within its span, or everywhere if it has none.
    pub locations: Vec<(Option<Span>, Location)>,
    pub call_file: Option<FileId>,
    pub call_line: u32,
    pub children: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Unit {
    pub entries: Vec<Entry>,
    /// Why some of the DWARF is missing from `entries`.
    pub omission: Option<String>,
}

impl Entry {
    pub fn is(&self, tag: DwTag) -> bool {
        self.tag == Some(tag)
    }

    pub fn constant(&self) -> Option<i64> {
        let Some((_, Location::Constant(bytes))) = self.locations.first() else { return None };
        bytes.first_chunk().map(|bytes| i64::from_le_bytes(*bytes))
    }
}

impl Unit {
    /// Keeps what comes before any damage.
    pub fn read(source: &DebugUnit) -> Unit {
        let mut reading =
            Reading { source, names: Vec::new(), entries: Vec::new(), offsets: Vec::new(), ranges: 0, omission: None };
        let sections: FxHashMap<_, _> = source.sections.iter().map(|it| (&*it.name, reading.relocate(it))).collect();
        let section = |id: gimli::SectionId| {
            gimli::Result::Ok(Reader::new(sections.get(id.name()).map_or(&[], Vec::as_slice), LittleEndian))
        };
        if let Err(error) = gimli::Dwarf::load(section).and_then(|dwarf| reading.units(&dwarf)) {
            reading.omission.get_or_insert(format!("it is damaged ({error})"));
        }
        let Reading { mut entries, offsets, omission, .. } = reading;
        debug_assert_eq!(entries.len(), offsets.len());
        for reference in entries.iter_mut().flat_map(|entry| [&mut entry.ty, &mut entry.origin]) {
            *reference = reference.and_then(|offset| offsets.binary_search(&offset).ok());
        }
        Unit { entries, omission }
    }

    pub fn children(&self, index: usize) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries[index].children.iter().map(|&child| (child, &self.entries[child]))
    }

    /// An attribute of the entry, or else of the entry that it is an instance of.
    pub fn inherited<'a, T>(&'a self, index: usize, get: impl Fn(&'a Entry) -> Option<T>) -> Option<T> {
        let origins = std::iter::successors(Some(index), |&index| self.entries[index].origin);
        origins.take(4).find_map(|index| get(&self.entries[index]))
    }
}

struct Reading<'a> {
    source: &'a DebugUnit,
    /// An address is one more than an index into these, above 32 bits that hold an offset.
    names: Vec<Arc<str>>,
    entries: Vec<Entry>,
    offsets: Vec<usize>,
    ranges: usize,
    omission: Option<String>,
}

impl Reading<'_> {
    fn relocate(&mut self, section: &Section) -> Vec<u8> {
        let labels = self.source.sections.iter().flat_map(|section| &section.labels);
        let labels: FxHashMap<_, _> = labels.map(|(name, offset)| (&**name, *offset as i64)).collect();
        let mut bytes = section.bytes.clone();
        for reference in &section.references {
            let minus = reference.minus.as_ref().and_then(|name| labels.get(&**name)).unwrap_or(&0);
            let value = match labels.get(&*reference.name) {
                Some(offset) => reference.addend.wrapping_add(offset - minus),
                // The line table is made from `.loc`, not stored.
                None if reference.name.starts_with(".debug") => reference.addend,
                None => {
                    self.names.push(reference.name.as_str().into());
                    (self.names.len() as i64) << 32 | reference.addend & 0xffff_ffff
                }
            };
            let place = bytes.iter_mut().skip(reference.offset).take(reference.size.into());
            for (byte, value) in place.zip(value.to_le_bytes()) {
                *byte = value;
            }
        }
        bytes
    }

    fn name(&self, address: u64) -> Option<Arc<str>> {
        self.names.get((address >> 32).checked_sub(1)? as usize).cloned()
    }

    fn span(&mut self, begin: u64, end: u64) -> gimli::Result<Option<Span>> {
        self.ranges += 1;
        if self.ranges > MAX_RANGES {
            self.omission = Some(format!("it has more than {MAX_RANGES} ranges of addresses"));
            return Err(gimli::Error::TooManyIterations);
        }
        Ok(self.name(begin).zip(self.name(end)))
    }

    fn units(&mut self, dwarf: &gimli::Dwarf<Reader<'_>>) -> gimli::Result<()> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let abbreviations = dwarf.abbreviations(&header)?;
            let mut parents: Vec<usize> = Vec::new();
            let mut cursor = header.entries(&abbreviations);
            while let Some(found) = cursor.next_dfs()? {
                let Ok(depth) = usize::try_from(found.depth()) else { continue };
                if depth >= MAX_DEPTH {
                    self.omission.get_or_insert_with(|| format!("it has entries nested more than {MAX_DEPTH} deep"));
                    continue;
                }
                let mut entry = Entry { tag: Some(found.tag()), ..Entry::default() };
                for attribute in found.attrs() {
                    self.attribute(dwarf, &header, attribute, &mut entry)?;
                }
                if let [Some(AttributeValue::Addr(low)), Some(AttributeValue::Addr(high))] =
                    [DW_AT_low_pc, DW_AT_high_pc].map(|name| found.attr_value(name))
                {
                    entry.spans.extend(self.span(low, high)?);
                }
                let index = self.entries.len();
                parents.truncate(depth);
                if let Some(&parent) = parents.last() {
                    self.entries[parent].children.push(index);
                }
                parents.push(index);
                self.offsets.push(found.offset().to_unit_section_offset(&header).0);
                self.entries.push(entry);
            }
        }
        Ok(())
    }

    fn attribute(
        &mut self,
        dwarf: &gimli::Dwarf<Reader<'_>>,
        header: &gimli::UnitHeader<Reader<'_>>,
        attribute: &gimli::Attribute<Reader<'_>>,
        entry: &mut Entry,
    ) -> gimli::Result<()> {
        let (value, raw, encoding) = (attribute.value(), attribute.raw_value(), header.encoding());
        let number = raw.udata_value().or(raw.offset_value().map(|offset| offset as u64));
        let text = || Some(value.string_value(&dwarf.debug_str)?.to_string_lossy().into());
        let reference = || match value {
            AttributeValue::UnitRef(offset) => offset.0.checked_add(header.offset().0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        };
        let location = || value.exprloc_value().map(|it| self.location(it, encoding).unwrap_or(Location::Nowhere));
        #[expect(non_upper_case_globals, reason = "gimli keeps the standard's names")]
        match attribute.name() {
            DW_AT_name => entry.name = text(),
            DW_AT_linkage_name | DW_AT_MIPS_linkage_name => entry.linkage_name = text(),
            DW_AT_type => entry.ty = reference(),
            DW_AT_abstract_origin | DW_AT_specification => entry.origin = reference(),
            DW_AT_byte_size => entry.size = number,
            DW_AT_encoding => entry.encoding = number.map(|code| gimli::DwAte(code as u8)),
            DW_AT_bit_size => entry.bit_size = number,
            DW_AT_bit_offset => entry.bit_offset = number,
            DW_AT_count => entry.count = number,
            DW_AT_upper_bound => entry.count = number.map(|last| last.wrapping_add(1)),
            DW_AT_declaration => entry.is_declaration = true,
            DW_AT_call_line => entry.call_line = number.unwrap_or(0) as u32,
            DW_AT_call_file => {
                entry.call_file = self.source.files.iter().find(|it| Some(it.0.into()) == number).map(|it| it.1)
            }
            DW_AT_data_member_location => {
                entry.offset = match value.exprloc_value().map(|it| it.operations(encoding).next()) {
                    Some(Ok(Some(Operation::PlusConstant { value }))) => Some(value),
                    _ => number,
                }
            }
            DW_AT_const_value => {
                let bytes = match value {
                    AttributeValue::Block(bytes) => Some(bytes.to_vec()),
                    AttributeValue::Sdata(number) => Some(number.to_le_bytes().into()),
                    _ => number.map(|number| number.to_le_bytes().into()),
                };
                entry.locations.extend(bytes.map(|bytes| (None, Location::Constant(bytes))));
            }
            DW_AT_location => match (location(), number) {
                (Some(location), _) => entry.locations.push((None, location)),
                (_, Some(offset)) => {
                    let mut list =
                        dwarf.locations.raw_locations(gimli::LocationListsOffset(offset as usize), encoding)?;
                    while let Some(RawLocListEntry::AddressOrOffsetPair { begin, end, data }) = list.next()? {
                        let location = self.location(data, encoding).unwrap_or(Location::Nowhere);
                        entry.locations.extend(self.span(begin, end)?.map(|span| (Some(span), location)));
                    }
                }
                _ => {}
            },
            DW_AT_ranges => {
                let offset = number.unwrap_or(u64::MAX) as usize;
                let mut list = dwarf.ranges.raw_ranges(gimli::RangeListsOffset(offset), encoding)?;
                while let Some(RawRngListEntry::AddressOrOffsetPair { begin, end }) = list.next()? {
                    entry.spans.extend(self.span(begin, end)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` for what is damaged, or computed in a way that nvcc does not use.
    fn location(&self, expression: gimli::Expression<Reader<'_>>, encoding: gimli::Encoding) -> Option<Location> {
        use gimli::Reader;
        const MAX_OPERATIONS: usize = 256;
        let (mut rest, mut pieces, mut current) = (expression.0, Vec::new(), Location::Nowhere);
        for _ in 0..MAX_OPERATIONS {
            let Some(&code) = rest.first() else {
                return Some(if pieces.is_empty() { current } else { Location::Pieces(pieces) });
            };
            // These numbers are too large for gimli's registers.
            if [DW_OP_regx.0, DW_OP_bregx.0].contains(&code) {
                rest.skip(1).ok()?;
                let spelling = rest.read_uleb128().ok()?.to_be_bytes().into_iter().skip_while(|&byte| byte == 0);
                current = Location::Register(spelling.map(char::from).collect());
                if code == DW_OP_bregx.0 {
                    current = Location::Behind(current.into(), rest.read_sleb128().ok()?);
                }
                continue;
            }
            current = match (Operation::parse(&mut rest, encoding).ok()?, current) {
                (Operation::Address { address }, _) => {
                    Location::Symbol(Some(self.name(address)?), (address as i32).into())
                }
                (Operation::FrameOffset { offset }, _) => Location::Symbol(None, offset),
                (Operation::PlusConstant { value }, Location::Symbol(name, offset)) => {
                    Location::Symbol(name, offset.wrapping_add_unsigned(value))
                }
                (Operation::PlusConstant { value }, Location::Behind(pointer, offset)) => {
                    Location::Behind(pointer, offset.wrapping_add_unsigned(value))
                }
                (Operation::Deref { space: false, .. }, pointer) => Location::Behind(pointer.into(), 0),
                (Operation::UnsignedConstant { value }, _) => Location::Constant(value.to_le_bytes().into()),
                (Operation::SignedConstant { value }, _) => Location::Constant(value.to_le_bytes().into()),
                (Operation::StackValue, Location::Behind(value, 0)) => *value,
                (Operation::StackValue, value @ (Location::Constant(_) | Location::Register(_))) => value,
                (Operation::Nop, current) => current,
                (Operation::Piece { size_in_bits, .. }, piece) => {
                    pieces.push((piece, size_in_bits / 8));
                    Location::Nowhere
                }
                _ => return None,
            };
        }
        None
    }
}
