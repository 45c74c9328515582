//! The DWARF 2 line programs of a cubin.
//!
//! They are decoded here and not by gimli, which hides the operands of NVIDIA's opcode for inlining and the offset at
//! which each relocation applies.

use rustc_hash::FxHashMap;

const EXTENDED_END_SEQUENCE: u8 = 1;
const EXTENDED_SET_ADDRESS: u8 = 2;
const EXTENDED_INLINED_CALL: u8 = 0x90;

#[derive(Default)]
pub struct LineTable {
    /// The files of all programs, one after the other.
    pub files: Vec<String>,
    /// The rows of each function, by its symbol, in order of address.
    pub functions: FxHashMap<u64, Vec<Row>>,
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    pub address: u64,
    pub file: Option<usize>,
    pub line: u32,
    /// The earlier row of the call that was inlined here.
    pub caller: Option<usize>,
    /// The offset of the inlined function's name in `.debug_str`.
    pub name: u64,
}

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

struct Header<'a> {
    instruction_bytes: u64,
    line_base: i8,
    line_range: u8,
    /// How many operands each standard opcode has.
    operand_counts: &'a [u8],
    files: std::ops::Range<usize>,
    /// Where this program's part of `.debug_str` starts.
    strings: u64,
}

impl LineTable {
    /// `symbols` gives the symbol of the relocation at each offset.
    pub fn parse(bytes: &[u8], symbols: &FxHashMap<u64, u64>) -> Option<LineTable> {
        let mut table = LineTable::default();
        let mut reader = Reader { bytes, position: 0 };
        while reader.position < bytes.len() {
            let length = reader.fixed(4)? as usize;
            let mut program = Reader { bytes: bytes.get(..reader.position + length)?, position: reader.position };
            reader.position += length;
            let header = table.header(&mut program)?;
            table.run(&mut program, &header, symbols)?;
        }
        Some(table)
    }

    fn header<'a>(&mut self, reader: &mut Reader<'a>) -> Option<Header<'a>> {
        let _version = reader.fixed(2)?;
        let end = reader.fixed(4)? as usize + reader.position;
        let &[instruction_bytes, _is_statement, line_base, line_range, opcode_base] = reader.take(5)?.first_chunk()?;
        let operand_counts = reader.take(usize::from(opcode_base).checked_sub(1)?)?;
        let directories: Vec<_> = std::iter::from_fn(|| reader.string().filter(|it| !it.is_empty())).collect();
        let first_file = self.files.len();
        while let Some(name) = reader.string().filter(|name| !name.is_empty()) {
            let (directory, _time, _size) = (reader.unsigned()?, reader.unsigned()?, reader.unsigned()?);
            let directory = directories.get((directory as usize).wrapping_sub(1)).map_or("", String::as_str);
            self.files.push(std::path::Path::new(directory).join(name).to_string_lossy().into_owned());
        }
        let strings = if reader.position + 4 <= end { reader.fixed(4)? } else { 0 };
        reader.position = end;
        let (instruction_bytes, files) = (instruction_bytes.into(), first_file..self.files.len());
        let header =
            Header { instruction_bytes, line_base: line_base as i8, line_range, operand_counts, files, strings };
        if line_range > 0 { Some(header) } else { None }
    }

    fn run(&mut self, reader: &mut Reader<'_>, header: &Header<'_>, symbols: &FxHashMap<u64, u64>) -> Option<()> {
        let file = |number: u64| header.files.clone().nth((number as usize).checked_sub(1)?);
        let start = Row { file: file(1), line: 1, ..Row::default() };
        let opcode_base = header.operand_counts.len() as u8 + 1;
        let advance = |row: &mut Row, steps: u64| {
            row.address = row.address.wrapping_add(steps.wrapping_mul(header.instruction_bytes));
        };
        let (mut row, mut rows, mut symbol) = (start, Vec::new(), None);
        while let Some(&[opcode]) = reader.take(1) {
            match opcode {
                0 => {
                    let length = reader.unsigned()? as usize;
                    let mut operands = Reader { position: reader.position, bytes: reader.bytes };
                    reader.take(length)?;
                    match operands.fixed(1)? as u8 {
                        EXTENDED_END_SEQUENCE => {
                            self.functions.extend(symbol.take().zip(Some(std::mem::take(&mut rows))));
                            row = start;
                        }
                        EXTENDED_SET_ADDRESS => symbol = symbols.get(&(operands.position as u64)).copied(),
                        EXTENDED_INLINED_CALL => {
                            row.caller = (operands.unsigned()? as usize).checked_sub(1).filter(|&it| it < rows.len());
                            row.name = operands.unsigned()?.wrapping_add(header.strings);
                        }
                        _ => {}
                    }
                }
                special if special >= opcode_base => {
                    let adjusted = special - opcode_base;
                    advance(&mut row, (adjusted / header.line_range).into());
                    let lines = i32::from(header.line_base) + i32::from(adjusted % header.line_range);
                    row.line = row.line.wrapping_add_signed(lines);
                    rows.push(row);
                }
                1 => rows.push(row),
                2 => advance(&mut row, reader.unsigned()?),
                3 => row.line = row.line.wrapping_add_signed(reader.signed()? as i32),
                4 => row.file = file(reader.unsigned()?),
                8 => advance(&mut row, ((255 - opcode_base) / header.line_range).into()),
                9 => row.address = row.address.wrapping_add(reader.fixed(2)?),
                other => {
                    for _ in 0..header.operand_counts[usize::from(other) - 1] {
                        reader.unsigned()?;
                    }
                }
            }
        }
        Some(())
    }
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.position..)?.get(..length)?;
        self.position += length;
        Some(taken)
    }

    fn fixed(&mut self, size: usize) -> Option<u64> {
        super::number(self.take(size)?, 0, size)
    }

    fn string(&mut self) -> Option<String> {
        let length = self.bytes.get(self.position..)?.iter().position(|&byte| byte == 0)?;
        self.take(length + 1).map(super::text)
    }

    /// A LEB128 number and how many bits it had.
    fn variable_length(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.fixed(1)?;
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.variable_length().map(|(value, _)| value)
    }

    fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.variable_length()?;
        let unused = 64u32.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }
}
