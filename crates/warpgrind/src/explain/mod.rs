//! `warpgrind explain`: error codes, kinds of finding and pasted logs.

mod advice;
mod answer;
pub mod codes;
mod conclude;
mod dump;
pub mod kinds;
mod offsets;
mod scan;
mod xid;

use crate::options::ExplainOptions;
use crate::text;
use crate::verdict::Exit;
use advice::Reader;
use answer::Answer;
use anyhow::{Context, Result};
use findings::Kind;
use offsets::Resolver;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::Path;

const NOTHING_RECOGNISED: Exit = Exit::Code(1);

pub fn explain(options: &ExplainOptions) -> Result<Exit> {
    let words = options.subject.join(" ".as_ref());
    let subject = words.display().to_string();
    if let Some(kind) = Kind::named(&subject.to_lowercase()) {
        io::stdout().write_all(kinds::page(kind).as_bytes())?;
        return Ok(Exit::Code(0));
    }
    let resolver = Resolver::new(options.binary.as_deref())?;
    let read = |log: &mut dyn Read| scan::scan(BufReader::new(log)).map(|digest| conclude::answers(&digest, &resolver));
    let path = Path::new(&words);
    let (answers, source) = match by_code(&subject) {
        answers if !answers.is_empty() => (answers, String::new()),
        _ if subject == "-" => {
            if io::stdin().is_terminal() {
                eprintln!("Paste the log, then press Ctrl-D.");
            }
            (read(&mut text::decoded(io::stdin()))?, "the input".into())
        }
        _ if path.exists() => {
            let log = || {
                text::open(path).and_then(|mut log| read(&mut log)).with_context(|| format!("cannot read {subject}"))
            };
            (dump::explain(path)?.map_or_else(log, Ok)?, subject)
        }
        _ => (read(&mut subject.as_bytes())?, format!("`{subject}`, and there is no such file")),
    };
    if answers.is_empty() {
        println!("warpgrind recognises nothing in {}.", text::visible(&source));
        println!(
            "It knows CUDA's error numbers, names and messages, `xid N`, the logs of NVIDIA's tools and of frameworks, and these kinds:"
        );
        println!("{}.", text::listed(Kind::ALL.iter().map(|kind| kind.name())));
        return Ok(NOTHING_RECOGNISED);
    }
    let answers: Vec<String> = answers.iter().map(Answer::to_string).collect();
    io::stdout().write_all(text::visible(&answers.join("\n")).as_bytes())?;
    Ok(Exit::Code(0))
}

/// The meanings of a number or a name. A bare number may have several.
fn by_code(subject: &str) -> Vec<Answer> {
    let reader = Reader::default();
    let lower = subject.to_lowercase();
    let number = |prefix: &str| lower.strip_prefix(prefix)?.trim_matches([' ', ':']).parse::<u32>().ok();
    if let Some(number) = number("xid") {
        return vec![xid::answer(number, None, reader)];
    }
    let Some(number) = number("").or_else(|| number("error")).or_else(|| number("cuda error")) else {
        return codes::by_name(subject)
            .map(|code| code.answer(reader))
            .or_else(|| codes::status_named(subject).map(|status| status.answer(reader)))
            .into_iter()
            .collect();
    };
    let success = (number == 0).then(|| Answer::new("cudaSuccess (0): the call succeeded"));
    let old = codes::by_old_number(number).map(|code| {
        let mut answer = code.answer(reader);
        answer.say(format!("This is what {number} meant before CUDA 10.1."));
        answer
    });
    let curand = codes::curand_name(number).and_then(codes::status_named).map(|status| {
        let mut answer = status.answer(reader);
        answer.say(format!("This is what {number} means if a cuRAND call returned it."));
        answer
    });
    [success, codes::by_number(number).map(|code| code.answer(reader)), old, curand].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use std::cell::Cell;

    #[test]
    fn damaged_logs_are_answered_or_not_but_never_crash() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|ending| ending == "txt"));
        paths.sort();
        let logs: Vec<Vec<u8>> = paths.iter().map(|path| std::fs::read(path).unwrap()).collect();

        const ODDITIES: &[&str] =
            &["99999999999999999999999", "0xffffffffffffffff", "4294967295", "é", "\n", "(", ")", "\0", "-", ""];
        let oddity = select(ODDITIES).prop_map(|text| text.as_bytes().to_vec());
        let excerpt = (select(logs.clone()), any::<Index>(), 0..200usize)
            .prop_map(|(log, start, length)| log[start.index(log.len())..].iter().copied().take(length).collect());
        let edit = (any::<Index>(), 0..6usize, prop_oneof![2 => oddity, 1 => excerpt]);
        let damage = (select(logs), prop::collection::vec(edit, 1..=12));

        let config = Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() };
        let (resolver, answered, cases) = (Resolver::new(None).unwrap(), Cell::new(0), config.cases);
        let outcome = TestRunner::new(config).run(&damage, |(mut log, edits)| {
            log.truncate(1500);
            for (place, removed, inserted) in edits {
                let start = place.index(log.len() + 1);
                log.splice(start..log.len().min(start + removed), inserted);
            }
            let digest = scan::scan(BufReader::new(text::decoded(&log[..]))).unwrap();
            answered.set(answered.get() + u32::from(!conclude::answers(&digest, &resolver).is_empty()));
            Ok(())
        });
        outcome.unwrap();
        assert!(answered.get() > cases / 2, "{answered:?}");
    }
}
