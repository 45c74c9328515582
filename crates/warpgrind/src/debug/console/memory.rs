//! `x`, `printf` and `echo`, which format raw numbers and bytes themselves.

use super::Console;
use crate::debug::core::unexpected;
use anyhow::{Context, Result, bail, ensure};
use inspect::protocol::{Answer, Class, Question, Scalar};
use inspect::{general_float, number_text, quoted};

const MAX_STRING: u64 = 200;
const MAX_ITEMS: u64 = 1 << 16;

/// What `x` goes on with.
pub(super) struct Examining {
    next: Option<u64>,
    count: u64,
    letter: char,
    size: u8,
}

impl Default for Examining {
    fn default() -> Examining {
        Examining { next: None, count: 1, letter: 'x', size: 4 }
    }
}

/// The text with C's escapes carried out, up to `end`, and what follows that.
fn unescaped(text: &str, end: Option<char>) -> (String, Option<&str>) {
    let (mut plain, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => plain.extend(
                letters
                    .next()
                    .map(|it| [('n', '\n'), ('t', '\t')].iter().find(|pair| pair.0 == it).map_or(it, |pair| pair.1)),
            ),
            _ if Some(letter) == end => return (plain, Some(letters.as_str())),
            _ => plain.push(letter),
        }
    }
    (plain, None)
}

impl Console {
    fn read(&mut self, address: u64, length: u64) -> Result<Vec<u8>> {
        if let Answer::Bytes(bytes) = self.core.ask(self.frame, Question::Read { address, length })? {
            Ok(bytes)
        } else {
            Err(unexpected())
        }
    }

    fn address(&mut self, expression: &str) -> Result<u64> {
        if let Answer::Integer(address) = self.core.ask(self.frame, Question::Address(expression.into()))? {
            Ok(address)
        } else {
            Err(unexpected())
        }
    }

    fn string(&mut self, address: u64) -> Result<Vec<u8>> {
        let bytes = self.read(address, MAX_STRING)?;
        ensure!(!bytes.is_empty(), "Cannot access memory at address {address:#x}");
        Ok(bytes.into_iter().take_while(|&byte| byte != 0).collect())
    }

    pub(super) fn examine(&mut self, text: &str) -> Result<()> {
        let (format, expression) = match text.strip_prefix('/') {
            Some(rest) => rest.split_at(rest.find(|it: char| !it.is_alphanumeric()).unwrap_or(rest.len())),
            None => ("", text),
        };
        let (digits, letters) = format.split_at(format.find(char::is_alphabetic).unwrap_or(format.len()));
        let (count, expression) =
            (if text.is_empty() { self.examining.count } else { super::running::count(digits)? }, expression.trim());
        ensure!(letters.chars().all(|it| "xduotzcafsibhwg".contains(it)), "Undefined output format \"{letters}\".");
        ensure!(count <= MAX_ITEMS, "At most {MAX_ITEMS} items can be examined at once.");
        let letter = letters.chars().find(|it| !"bhwg".contains(*it)).unwrap_or(self.examining.letter);
        if letter == 'i' {
            return self.show_instructions(Some(count as usize));
        }
        let size = match (letters.chars().find_map(|it| "bhwg".find(it)), letter) {
            (Some(power), _) => 1 << power,
            (_, 'c' | 's') => 1,
            (_, 'a') => 8,
            (_, 'f') if !expression.is_empty() => {
                let ty = self
                    .core
                    .ask_text(self.frame, Question::Type { expression: expression.into(), is_expanded: true })?;
                [("double", 8), ("half", 2)].into_iter().find(|(name, _)| ty.contains(name)).map_or(4, |(_, size)| size)
            }
            _ if matches!(self.examining.letter, 'c' | 's') => 4,
            _ => self.examining.size,
        };
        let address = match expression {
            "" => self.examining.next.context("Argument required (starting display address).")?,
            _ => self.address(expression)?,
        };
        self.examining = Examining { next: Some(address), count, letter, size };
        if letter == 's' { (0..count).try_for_each(|_| self.examine_string()) } else { self.examine_numbers(address) }
    }

    fn examine_string(&mut self) -> Result<()> {
        let address = self.examining.next.unwrap_or(0);
        let bytes = self.string(address)?;
        self.say(format!("{address:#x}:\t{}", quoted(&bytes)));
        self.examining.next = Some(address + (bytes.len() as u64 + 1).min(MAX_STRING));
        Ok(())
    }

    fn examine_numbers(&mut self, address: u64) -> Result<()> {
        let Examining { count, letter, size, .. } = self.examining;
        let mut bytes = self.read(address, count * u64::from(size))?;
        bytes.truncate(bytes.len() - bytes.len() % usize::from(size));
        let scalar = Scalar { class: if letter == 'f' && size > 1 { Class::Float } else { Class::Signed }, size };
        let item =
            |bytes: &[u8]| number_text(scalar, scalar.read(bytes), Some(if letter == 'x' { 'z' } else { letter }));
        let row_bytes = if size == 1 { 8 } else { 16 };
        for (index, row) in bytes.chunks(row_bytes).enumerate() {
            let items: Vec<_> = row.chunks(size.into()).map(item).collect();
            self.say(format!("{:#x}:\t{}", address + (index * row_bytes) as u64, items.join("\t")));
        }
        let end = address + bytes.len() as u64;
        ensure!(bytes.len() as u64 == count * u64::from(size), "Cannot access memory at address {end:#x}");
        self.examining.next = Some(end);
        Ok(())
    }

    pub(super) fn echo(&mut self, text: &str) -> Result<()> {
        self.write(&unescaped(text.trim_matches('"'), None).0);
        Ok(())
    }

    pub(super) fn printf(&mut self, text: &str) -> Result<()> {
        let (format, rest) = unescaped(text.trim().strip_prefix('"').context("Bad format string")?, Some('"'));
        let mut arguments =
            split_arguments(rest.context("Bad format string, non-terminated '\"'")?).into_iter().skip(1);
        let (mut printed, mut rest) = (String::new(), &*format);
        while let Some((before, after)) = rest.split_once('%') {
            let end = after
                .find(|it: char| !"-+ #0123456789.lhzjtL".contains(it))
                .context("Incomplete format specifier at end of format string")?;
            let (flags, letter) =
                (after[..end].trim_end_matches(char::is_alphabetic), after[end..].chars().next().unwrap_or('%'));
            printed += before;
            printed += &match letter {
                '%' => "%".into(),
                _ => {
                    let argument = arguments.next().context("Bad format string: too few arguments")?;
                    self.converted(flags, after[..end].contains(['l', 'z', 'j']), letter, argument)?
                }
            };
            rest = &after[end + letter.len_utf8()..];
        }
        ensure!(arguments.next().is_none(), "Wrong number of arguments for specified format-string");
        self.write(&(printed + rest));
        Ok(())
    }

    fn converted(&mut self, flags: &str, is_long: bool, letter: char, expression: &str) -> Result<String> {
        let (width, precision) = flags
            .split_once('.')
            .map_or((flags, None), |(width, digits)| (width, Some(digits.parse::<u8>().unwrap_or(0).into())));
        let (signs, width) = width.split_at(width.find(|it: char| ('1'..='9').contains(&it)).unwrap_or(width.len()));
        let (integer, float) = match self.core.ask(self.frame, Question::Number(expression.into()))? {
            Answer::Integer(value) => (value, value as i64 as f64),
            Answer::Float(bits) => (f64::from_bits(bits) as i64 as u64, f64::from_bits(bits)),
            _ => return Err(unexpected()),
        };
        let (unsigned, digits) = (if is_long { integer } else { integer & 0xffff_ffff }, precision.unwrap_or(6));
        let text = match letter {
            'd' | 'i' => (if is_long { integer as i64 } else { (integer as i32).into() }).to_string(),
            'u' => unsigned.to_string(),
            'x' => format!("{}{unsigned:x}", if signs.contains('#') { "0x" } else { "" }),
            'X' => format!("{unsigned:X}"),
            'o' => format!("{unsigned:o}"),
            'p' => format!("{integer:#x}"),
            'c' => char::from(integer as u8).into(),
            's' => String::from_utf8_lossy(&self.string(integer)?).into(),
            'f' | 'e' | 'g' if letter == 'g' || !float.is_finite() => general_float(float, digits),
            'f' => format!("{float:.digits$}"),
            'e' => {
                let text = format!("{float:.digits$e}");
                let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
                format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
            }
            _ => bail!("Unrecognized format specifier '{letter}' in printf"),
        };
        let (sign, text) =
            text.strip_prefix('-').map_or((if signs.contains('+') { "+" } else { "" }, &*text), |rest| ("-", rest));
        let room = usize::from(width.parse::<u8>().unwrap_or(0)).saturating_sub(sign.len() + text.chars().count());
        Ok(match (signs.contains('-'), signs.contains('0')) {
            (true, _) => format!("{sign}{text}{}", " ".repeat(room)),
            (_, true) => format!("{sign}{}{text}", "0".repeat(room)),
            _ => format!("{}{sign}{text}", " ".repeat(room)),
        })
    }
}

/// At the commas outside brackets.
fn split_arguments(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        letter == ',' && depth == 0
    };
    text.split(is_separator).collect()
}
