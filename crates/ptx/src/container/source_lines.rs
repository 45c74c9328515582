//! Puts `.loc` directives back into the PTX that a cubin embeds.
//!
//! ptxas blanks those lines, but keeps two tables: from machine code to PTX lines, and from machine code to source
//! lines. Joining them gives a source line for every instruction that left machine code. Columns are lost.

use super::line_table::{LineTable, Row};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fmt::Write;

/// Bounds the text that a damaged table can produce.
pub(super) const MAX_INLINING_DEPTH: usize = 64;

/// The text keeps its line numbers. `section` names it, if the cubin has several.
pub fn restore(
    stored: &[u8],
    section: Option<&str>,
    to_ptx: &LineTable,
    to_source: &LineTable,
    strings: &[u8],
) -> String {
    let origins = origins(section, to_ptx, to_source);
    let stored = String::from_utf8_lossy(stored);
    let lines: Vec<_> = stored.split('\0').collect();
    let mut text = String::with_capacity(stored.len() * 2);
    let mut names = BTreeSet::new();
    let mut previous = None;
    let (mut in_statement, mut in_section) = (false, false);
    for (index, &line) in lines.iter().enumerate() {
        // The sections' data is blanked too, so what is left of them is of no use.
        in_section |= line.starts_with(".section");
        if in_section {
            in_section = !line.ends_with('}');
            text.push('\n');
            continue;
        }
        // A call spans several lines, and may be known by any of them.
        if !in_statement && starts_instruction(line) {
            let length = lines[index..].iter().take(300).position(|line| line.contains(';')).unwrap_or(0);
            let origin = (index..=index + length).find_map(|index| origins.get(&(index as u32 + 1)));
            if let Some(&(rows, row)) = origin
                && previous.replace(&raw const rows[row]) != Some(&raw const rows[row])
            {
                write_location(&mut text, rows, row, &mut names);
            }
            in_statement = true;
        }
        in_statement &= !line.contains(';');
        text.push_str(&if line.starts_with(".target") { line.replace(", debug", "") } else { line.to_owned() });
        text.push('\n');
    }
    for (number, path) in (1..).zip(&to_source.files) {
        let _ = writeln!(text, ".file {number} \"{}\"", crate::print::escape(path));
    }
    let names =
        names.into_iter().map(|offset| (offset, super::text(strings.get(offset as usize..).unwrap_or_default())));
    let _ = crate::print::inlined_names(&mut text, names);
    text
}

/// For each PTX line, the source rows of its function and its own row among them.
fn origins<'a>(
    section: Option<&str>,
    to_ptx: &LineTable,
    to_source: &'a LineTable,
) -> FxHashMap<u32, (&'a [Row], usize)> {
    let mut origins = FxHashMap::default();
    for (symbol, ptx_rows) in &to_ptx.functions {
        let Some(rows) = to_source.functions.get(symbol) else { continue };
        for (index, ptx_row) in ptx_rows.iter().enumerate() {
            let is_ours =
                section.is_none_or(|name| ptx_row.file.is_some_and(|file| to_ptx.files[file].ends_with(name)));
            let has_code = ptx_rows.get(index + 1).is_none_or(|next| next.address > ptx_row.address);
            let row = rows.partition_point(|row| row.address <= ptx_row.address).checked_sub(1);
            if let Some(row) = row.filter(|_| is_ours && has_code) {
                origins.entry(ptx_row.line).or_insert((rows.as_slice(), row));
            }
        }
    }
    origins
}

fn starts_instruction(line: &str) -> bool {
    line.starts_with(|first: char| first == '@' || first.is_ascii_lowercase()) && !line.ends_with(':')
}

/// Writes the row and the calls that it was inlined through, outermost first, all on the current line.
fn write_location(text: &mut String, rows: &[Row], innermost: usize, names: &mut BTreeSet<u64>) {
    let chain = std::iter::successors(Some(&rows[innermost]), |row| row.caller.map(|caller| &rows[caller]));
    let chain: Vec<_> = chain.take(MAX_INLINING_DEPTH).filter_map(|row| Some((row.file? + 1, row))).collect();
    let mut call = None;
    for (file, row) in chain.into_iter().rev() {
        let _ = write!(text, ".loc {file} {} 0", row.line);
        if let Some((file, line)) = call.replace((file, row.line)) {
            names.insert(row.name);
            let _ = write!(text, ", function_name $inlined{}, inlined_at {file} {line} 0", row.name);
        }
        text.push(' ');
    }
}
