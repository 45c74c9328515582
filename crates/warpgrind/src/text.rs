//! Reading users' text, and the small pieces of English that messages share.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes)
}

pub fn open(path: &Path) -> io::Result<impl Read + use<>> {
    File::open(path).map(decoded)
}

/// Bytes that are not UTF-8, as in a comment in Latin-1, become U+FFFD.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether a letter can steer a terminal, or reorder the text around it.
pub fn is_steering(letter: char) -> bool {
    let is_directional =
        matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_directional || letter.is_control() && !matches!(letter, '\n' | '\t')
}

/// Sources, names and messages come from the program. This makes them fit to show.
pub fn visible(text: &str) -> String {
    text.replace(is_steering, "\u{fffd}")
}

/// Escapes the letters in JSON that could steer a terminal, which keeps its meaning.
pub fn visible_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if is_steering(letter) {
            escaped += &format!("\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Splits as a shell does. `None` if a quote is not closed.
pub fn shell_words(line: &OsStr) -> Option<Vec<OsString>> {
    Some(shlex::bytes::split(line.as_bytes())?.into_iter().map(OsString::from_vec).collect())
}

/// "1 thread", "2 threads", "3 launches".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// "a", "a and b", "a, b and c".
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// A command as it would be typed into a shell.
pub fn shell_line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}
