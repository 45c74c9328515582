//! A cubin whose symbols have their addresses on the device, as a core dump holds it.

use super::cubin::{Cubin, PTX_SECTION, damaged};
use super::source_lines::MAX_INLINING_DEPTH;
use super::{Result, number, text};
use object::LittleEndian as LE;
use object::elf::{SHT_SYMTAB, STT_FUNC};
use object::read::elf::Sym;
use std::ops::Range;

/// `{_, index, offset, size}` of a parameter. The first keeps the size in its highest 14 bits.
const ATTRIBUTE_PARAMETER: u8 = 0x17;
const ATTRIBUTE_LARGE_PARAMETER: u8 = 0x45;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeFrame {
    /// Mangled.
    pub function: String,
    /// The file and the line, if the cubin has a line table.
    pub source: Option<(String, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelParameter {
    /// Among the arguments.
    pub bytes: Range<usize>,
    /// Known only from the PTX that a cubin with a line table holds.
    pub is_float: bool,
}

struct Function {
    symbol: u64,
    name: String,
    code: Range<u64>,
}

impl Cubin<'_> {
    /// The functions that hold the address, the smallest first. Those that a kernel calls may lie inside it.
    fn functions_at(&self, address: u64) -> Result<Vec<Function>> {
        let symbols = self.sections.symbols(LE, self.bytes, SHT_SYMTAB).map_err(damaged)?;
        let mut functions = Vec::new();
        for (index, symbol) in symbols.enumerate() {
            let code = symbol.st_value(LE)..symbol.st_value(LE).saturating_add(symbol.st_size(LE));
            // A function that was never needed is not loaded, and keeps the address 0.
            if symbol.st_type() == STT_FUNC && code.start != 0 && code.contains(&address) {
                let name = text(symbols.symbol_name(LE, symbol).map_err(damaged)?);
                functions.push(Function { symbol: index.0 as u64, name, code });
            }
        }
        functions.sort_by_key(|function| function.code.end - function.code.start);
        Ok(functions)
    }

    /// The name and the first address of the outermost function that holds the address.
    pub fn function_at(&self, address: u64) -> Result<Option<(String, u64)>> {
        Ok(self.functions_at(address)?.pop().map(|function| (function.name, function.code.start)))
    }

    /// The instruction's function and those that it was inlined into, innermost first. Empty if it is not here.
    pub fn frames_at(&self, address: u64) -> Result<Vec<CodeFrame>> {
        let functions = self.functions_at(address)?;
        let Some(innermost) = functions.first() else { return Ok(Vec::new()) };
        // A kernel's own copy of a function is called `$KERNEL$FUNCTION`.
        let name = innermost.name.rsplit('$').next().unwrap_or_default();
        let (table, strings) = (self.line_table(b".debug_line")?, self.section(b".debug_str")?);
        let found = functions.iter().find_map(|function| {
            let rows = table.functions.get(&function.symbol)?;
            let row = rows.partition_point(|row| row.address <= address - function.code.start).checked_sub(1)?;
            Some((rows, &rows[row]))
        });
        let Some((rows, row)) = found else { return Ok(vec![CodeFrame { function: name.into(), source: None }]) };
        let chain = std::iter::successors(Some(row), |row| row.caller.map(|caller| &rows[caller]));
        let frames = chain.take(MAX_INLINING_DEPTH).map(|row| CodeFrame {
            function: row.caller.map_or(name.into(), |_| text(strings.get(row.name as usize..).unwrap_or_default())),
            source: row.file.map(|file| (table.files[file].clone(), row.line)),
        });
        Ok(frames.collect())
    }

    pub fn parameters(&self, kernel: &str) -> Result<Vec<KernelParameter>> {
        let parameter = |(attribute, data): (u8, &[u8])| {
            let size = match attribute {
                ATTRIBUTE_PARAMETER => number(data, 8, 4)? >> 18,
                ATTRIBUTE_LARGE_PARAMETER => number(data, 8, 2)?,
                _ => return None,
            };
            let offset = number(data, 6, 2)?;
            Some(offset as usize..(offset + size) as usize)
        };
        let records = self.records(format!(".nv.info.{kernel}").as_bytes())?;
        let mut parameters: Vec<_> = records.into_iter().filter_map(parameter).collect();
        parameters.sort_by_key(|bytes| bytes.start);
        let ptx = String::from_utf8_lossy(self.section(PTX_SECTION)?);
        let prefix = format!("{kernel}_param_");
        let float = |line: &str| {
            let name = line.strip_prefix(".param .f32 ").or(line.strip_prefix(".param .f64 "))?;
            name.strip_prefix(&prefix)?.trim_end_matches(',').parse().ok()
        };
        let floats: Vec<usize> = ptx.split('\0').filter_map(float).collect();
        let described = |(index, bytes)| KernelParameter { bytes, is_float: floats.contains(&index) };
        Ok(parameters.into_iter().enumerate().map(described).collect())
    }
}
