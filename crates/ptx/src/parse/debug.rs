//! `.file`, `.loc` and `.section`.

use super::body::Context;
use super::{Parser, Result, Token};
use crate::{FileId, Location, LocationId, Section, SectionReference};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Placeholders for the names of inlined functions, by label and offset. The names come at the end of the text.
pub(super) type InlinedNames<'a> = FxHashMap<(&'a str, i64), Arc<str>>;

/// The section `.debug_str`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct DebugStrings {
    bytes: Vec<u8>,
    labels: FxHashMap<String, usize>,
}

impl<'a> Parser<'a> {
    /// A file may be used long before its `.file` directive.
    fn file_id(&mut self, number: u32) -> FileId {
        if let Some((source, _)) = self.outer {
            return source.files.get(&number).copied().unwrap_or(source.unnamed_file);
        }
        *self.file_numbers.entry(number).or_insert_with(|| {
            self.module.files.push(String::new());
            FileId(self.module.files.len() as u32 - 1)
        })
    }

    pub(super) fn file(&mut self) -> Result<()> {
        let number = self.unsigned()?;
        let mut path = unescape(self.string()?);
        if let Token::String(name) = self.token {
            self.advance();
            path = std::path::Path::new(&path).join(unescape(name)).to_string_lossy().into_owned();
        }
        // The time stamp and the size.
        while self.eat(b',') {
            self.integer()?;
        }
        let file = self.file_id(number);
        self.module[file] = path;
        Ok(())
    }

    /// Skips `.nv_intermediate_source_section`, whose blocks quote a compiler's own intermediate code.
    pub(super) fn intermediate_source(&mut self) -> Result<()> {
        self.advance();
        self.expect(b'{')?;
        let mut depth = 1usize;
        while depth > 0 {
            match self.token {
                Token::Punctuation(b'{') => depth += 1,
                Token::Punctuation(b'}') => depth -= 1,
                Token::Directive("source_begin") => self.lexer.skip_past(".source_end"),
                Token::End | Token::Invalid(_) => return self.expected("`}`"),
                _ => {}
            }
            self.advance();
        }
        Ok(())
    }

    pub(super) fn location(&mut self, context: &mut Context<'a>) -> Result<()> {
        let position = self.position()?;
        let (mut function, mut inlined_at) = (None, None);
        while self.eat(b',') {
            match self.name()? {
                "function_name" => function = Some(self.inlined_name()?),
                "inlined_at" => {
                    let call = self.position()?;
                    let known = context.latest_locations.get(&call).copied();
                    inlined_at = Some(known.unwrap_or_else(|| self.intern_location(context, call, None, None)));
                }
                other => return self.error(format!("`.loc` has no attribute `{other}`")),
            }
        }
        context.location = Some(self.intern_location(context, position, function, inlined_at));
        Ok(())
    }

    pub(super) fn position(&mut self) -> Result<[u32; 3]> {
        Ok([self.unsigned()?, self.unsigned()?, self.unsigned()?])
    }

    fn intern_location(
        &mut self,
        context: &mut Context<'a>,
        position: [u32; 3],
        function: Option<Arc<str>>,
        inlined_at: Option<LocationId>,
    ) -> LocationId {
        let [file, line, column] = position;
        let location = Location { file: self.file_id(file), line, column, function, inlined_at };
        match context.latest_locations.get(&position) {
            Some(&latest) if context.function[latest] == location => latest,
            _ => {
                let id = LocationId(context.function.locations.len() as u32);
                context.function.locations.push(location);
                context.latest_locations.insert(position, id);
                id
            }
        }
    }

    fn inlined_name(&mut self) -> Result<Arc<str>> {
        let (label, offset) = (self.section_name()?, self.offset()?);
        Ok(self.inlined_names.entry((label, offset)).or_insert_with(|| format!("{label}+{offset}").into()).clone())
    }

    /// A label, a symbol, or a section without its dot.
    fn section_name(&mut self) -> Result<&'a str> {
        let (Token::Name(name) | Token::Directive(name)) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(name)
    }

    fn referenced_name(&mut self) -> Result<String> {
        let dot = if matches!(self.token, Token::Directive(_)) { "." } else { "" };
        Ok(format!("{dot}{}", self.section_name()?))
    }

    pub(super) fn section(&mut self) -> Result<()> {
        let name = self.referenced_name()?;
        let sections = &mut self.debug_unit.sections;
        let mut section = match sections.iter().rev().take(64).position(|section| section.name == name) {
            Some(from_end) => sections.remove(sections.len() - 1 - from_end),
            None => Section { name, ..Section::default() },
        };
        self.expect(b'{')?;
        while !self.eat(b'}') {
            let size = match self.token {
                Token::Directive("b8") => 1,
                Token::Directive("b16") => 2,
                Token::Directive("b32") => 4,
                Token::Directive("b64") => 8,
                Token::Name(label) => {
                    self.advance();
                    self.expect(b':')?;
                    section.labels.push((label.to_owned(), section.bytes.len()));
                    continue;
                }
                _ => return self.expected("data, a label or `}`"),
            };
            self.advance();
            self.separated(|parser| parser.section_datum(&mut section, size))?;
        }
        self.debug_unit.sections.push(section);
        Ok(())
    }

    fn section_datum(&mut self, section: &mut Section, size: u8) -> Result<()> {
        let mut value = 0;
        if let Token::Name(_) | Token::Directive(_) = self.token {
            let name = self.referenced_name()?;
            let mut minus = None;
            if self.at(b'-') && matches!(self.peek(), Token::Name(_)) {
                self.advance();
                minus = Some(self.referenced_name()?);
            }
            let addend = self.offset()?;
            section.references.push(SectionReference { offset: section.bytes.len(), size, name, minus, addend });
        } else {
            value = self.integer()?;
        }
        section.bytes.extend_from_slice(&value.to_le_bytes()[..size.into()]);
        Ok(())
    }

    /// Stores the sections, and names the inlined functions of the bodies that have been read.
    pub(super) fn finish_debug_information(&mut self) -> DebugStrings {
        let mut unit = std::mem::take(&mut self.debug_unit);
        let mut strings = DebugStrings::default();
        if let Some(section) = unit.sections.iter().find(|section| section.name == ".debug_str") {
            let labels = section.labels.iter().cloned().chain([("debug_str".to_owned(), 0)]).collect();
            strings = DebugStrings { bytes: section.bytes.clone(), labels };
        }
        let locations = self.module.functions.iter_mut().flat_map(|function| &mut function.locations);
        strings.name_inlined_functions(&self.inlined_names, locations);
        if !unit.sections.is_empty() {
            unit.files = self.file_numbers.iter().map(|(&number, &file)| (number, file)).collect();
            unit.files.sort_unstable();
            self.module.debug_units.push(unit);
        }
        strings
    }
}

impl DebugStrings {
    fn at(&self, label: &str, offset: i64) -> Option<Arc<str>> {
        let start = self.labels.get(label)?.checked_add_signed(offset as isize)?;
        let name = std::ffi::CStr::from_bytes_until_nul(self.bytes.get(start..)?).ok()?;
        if name.is_empty() { None } else { Some(name.to_string_lossy().into()) }
    }

    /// Replaces the placeholders in the locations by the names that they stand for.
    pub fn name_inlined_functions<'a>(
        &self,
        placeholders: &InlinedNames<'_>,
        locations: impl Iterator<Item = &'a mut Location>,
    ) {
        let names: FxHashMap<_, _> =
            placeholders.iter().map(|(&(label, offset), placeholder)| (placeholder, self.at(label, offset))).collect();
        for location in locations {
            location.function = location.function.take().and_then(|placeholder| names[&placeholder].clone());
        }
    }
}

/// Undoes the escapes of a path: `\\`, `\"` and three octal digits.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4)
            }
            [b'\\', escaped @ (b'\\' | b'"'), ..] => (escaped, 2),
            [plain, ..] => (plain, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
