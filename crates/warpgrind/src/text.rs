//! Reading users' text, and the small pieces of English that messages share.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes)
}

pub fn open(path: &Path) -> io::Result<impl Read + use<>> {
    File::open(path).map(decoded)
}

pub fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(open(path)?)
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

/// The path relative to the working directory, if it lies below it.
pub fn short_path(path: &str) -> String {
    let relative = std::env::current_dir().ok().and_then(|here| Path::new(path).strip_prefix(here).ok());
    relative.map_or_else(|| path.to_owned(), |relative| relative.to_string_lossy().into_owned())
}

pub fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
