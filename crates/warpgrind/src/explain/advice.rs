//! What frameworks, libraries and operating systems print, and the advice for it. `messages.txt` gives the format.

use super::answer::Answer;
use aho_corasick::AhoCorasick;
use regex_lite::{Captures, Regex};
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Debug, Default)]
pub struct Entry {
    pub id: &'static str,
    pub title: &'static str,
    /// The log must have a phrase of each list.
    when: Vec<Vec<String>>,
    unless: Vec<String>,
    /// Each must match one of the lines that were kept.
    matching: Vec<&'static str>,
    /// Error numbers, endings of library statuses, and ids of entries that merely follow from this one.
    explains: Vec<&'static str>,
    /// Whether a kernel's fault, if the log has one, is the cause of this.
    pub follows_fault: bool,
    /// Whether it is too vague to be worth saying beside another answer.
    pub is_last_resort: bool,
    /// The other keys, with their values.
    body: Vec<(&'static str, &'static str)>,
}

static MESSAGES: LazyLock<Vec<Entry>> = LazyLock::new(|| parse(include_str!("messages.txt")));
static READERS: LazyLock<Vec<Entry>> = LazyLock::new(|| parse(include_str!("readers.txt")));

static PHRASES: LazyLock<(Vec<&str>, AhoCorasick)> = LazyLock::new(|| {
    let entries = MESSAGES.iter().chain(READERS.iter());
    let phrases: Vec<&str> =
        entries.flat_map(|entry| entry.when.iter().flatten().chain(&entry.unless)).map(String::as_str).collect();
    let searcher = AhoCorasick::new(&phrases).expect("the tables are small");
    (phrases, searcher)
});

/// Drops what pasting changes: the letter case, runs of spaces, and the marks that Markdown eats or adds.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '_' if folded.ends_with('\\') => folded.truncate(folded.len() - 1),
            '_' | '*' | '`' => {}
            ' ' if folded.ends_with(' ') => {}
            _ => folded.push(letter.to_ascii_lowercase()),
        }
    }
    folded
}

fn parse(table: &'static str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some((id, title)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")) {
            entries.push(Entry { id, title, ..Entry::default() });
            continue;
        }
        let entry = entries.last_mut().expect("a table starts with a heading");
        let (key, value) = line.split_once(": ").expect("a line is `key: value`");
        let phrases = value.split(" | ").map(fold);
        match (key, value) {
            ("when", _) => entry.when.push(phrases.collect()),
            ("unless", _) => entry.unless.extend(phrases),
            ("matching", _) => entry.matching.push(value),
            ("only", "alone") => entry.is_last_resort = true,
            ("explains", _) => entry.explains.extend(value.split(' ')),
            ("follows", "fault") => entry.follows_fault = true,
            _ => entry.body.push((key, value)),
        }
    }
    entries
}

/// The phrases that a log has, each with the first line that has it.
#[derive(Debug, Default)]
pub struct Sightings(BTreeMap<&'static str, String>);

impl Sightings {
    pub fn read(&mut self, line: &str, folded: &str) {
        let (phrases, searcher) = &*PHRASES;
        for found in searcher.find_overlapping_iter(folded) {
            self.0.entry(phrases[found.pattern().as_usize()]).or_insert_with(|| line.to_owned());
        }
    }

    fn meet(&self, entry: &Entry) -> bool {
        let has_any = |phrases: &Vec<String>| phrases.iter().any(|phrase| self.0.contains_key(phrase.as_str()));
        entry.when.iter().all(has_any)
            && !has_any(&entry.unless)
            && entry.matching.iter().all(|pattern| self.find(pattern).is_some())
    }

    fn find(&self, pattern: &str) -> Option<Captures<'_>> {
        let pattern = Regex::new(pattern).expect("the table's patterns are tested");
        self.0.values().find_map(|line| pattern.captures(line))
    }

    /// In the table's order.
    pub fn messages(&self) -> Vec<&'static Entry> {
        MESSAGES.iter().filter(|entry| self.meet(entry)).collect()
    }

    pub fn reader(&self) -> Reader {
        Reader(READERS.iter().find(|entry| self.meet(entry)).expect("the last reader has no condition"))
    }

    pub fn answer(&self, entry: &Entry) -> Answer {
        let mut answer = Answer::new(entry.title);
        for (pattern, wording) in entry.values("quote").filter_map(|quote| quote.split_once(" => ")) {
            if let Some(found) = self.find(pattern) {
                let mut statement = String::new();
                found.expand(wording, &mut statement);
                answer.say(statement);
            }
        }
        entry.advise(&mut answer);
        answer
    }
}

impl Entry {
    pub fn explains(&self, what: &str) -> bool {
        self.explains.contains(&what)
    }

    fn values(&self, wanted: &str) -> impl Iterator<Item = &'static str> {
        self.body.iter().filter(move |(key, _)| *key == wanted).map(|&(_, value)| value)
    }

    fn advise(&self, answer: &mut Answer) {
        self.values("say").for_each(|statement| answer.say(statement));
        answer.causes.extend(self.values("cause").map(str::to_owned));
        self.suggest("next", answer);
    }

    fn suggest(&self, key: &str, answer: &mut Answer) {
        for (command, purpose) in self.values(key).filter_map(|step| step.split_once(" => ")) {
            answer.suggest(command, purpose);
        }
    }
}

/// Who pasted the log, as far as it shows: what they run, and whether they can rebuild it.
#[derive(Clone, Copy)]
pub struct Reader(&'static Entry);

impl Default for Reader {
    fn default() -> Reader {
        Sightings::default().reader()
    }
}

impl Reader {
    /// Says how to find the kernel that died.
    pub fn find_fault(self, answer: &mut Answer) {
        self.0.advise(answer);
        self.check(answer);
    }

    /// Says how to check the program, if this reader can.
    pub fn check(self, answer: &mut Answer) {
        self.0.suggest("check", answer);
    }

    /// Whether this reader may have written the kernel.
    pub fn writes_kernels(self) -> bool {
        self.0.values("check").next().is_some()
    }

    pub fn builds_the_program(self) -> bool {
        self.0.values("builds").any(|value| value == "yes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::codes;

    #[test]
    fn the_tables_are_well_formed() {
        for entry in MESSAGES.iter().chain(READERS.iter()) {
            assert!(entry.matching.iter().all(|pattern| Regex::new(pattern).is_ok()), "{}", entry.id);
            for &(key, value) in &entry.body {
                let is_valid = match key {
                    "say" | "cause" => value.ends_with('.'),
                    "next" | "check" => value.contains(" => "),
                    "quote" => value.split_once(" => ").is_some_and(|(pattern, _)| Regex::new(pattern).is_ok()),
                    _ => (key, value) == ("builds", "yes"),
                };
                assert!(is_valid, "{}: {key}: {value}", entry.id);
            }
        }
        for (index, entry) in MESSAGES.iter().enumerate() {
            assert!(!entry.when.is_empty(), "{}", entry.id);
            for &what in &entry.explains {
                let is_known = what.parse().ok().and_then(codes::by_number).is_some()
                    || codes::status_named(&format!("CUFFT_{what}")).is_some()
                    || MESSAGES[index + 1..].iter().any(|later| later.id == what);
                assert!(is_known, "{} explains {what}", entry.id);
            }
        }
    }

    #[test]
    fn folding_undoes_markdown() {
        for pasted in ["CUDA_ERROR  __x__", r"CUDA\_ERROR \_\_x\_\_", "`CUDAERROR` **x**"] {
            assert_eq!(fold(pasted), "cudaerror x");
        }
    }
}
