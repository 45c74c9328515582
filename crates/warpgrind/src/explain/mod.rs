//! `warpgrind explain`: error codes, kinds of finding and pasted logs.

mod answer;
pub mod codes;
mod conclude;
pub mod kinds;
mod offsets;
mod scan;
mod xid;

use crate::options::ExplainOptions;
use crate::text;
use crate::verdict::Exit;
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
        _ if path.exists() => (
            text::open(path).and_then(|mut log| read(&mut log)).with_context(|| format!("cannot read {subject}"))?,
            subject,
        ),
        _ => (read(&mut subject.as_bytes())?, format!("`{subject}`, and there is no such file")),
    };
    if answers.is_empty() {
        println!("warpgrind recognises nothing in {}.", text::visible(&source));
        println!(
            "It knows CUDA's error numbers, names and messages, `xid N`, the logs of NVIDIA's tools, and these kinds:"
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
    let lower = subject.to_lowercase();
    let number = |prefix: &str| lower.strip_prefix(prefix)?.trim_matches([' ', ':']).parse::<u32>().ok();
    if let Some(number) = number("xid") {
        return vec![xid::answer(number, None)];
    }
    let Some(number) = number("").or_else(|| number("error")).or_else(|| number("cuda error")) else {
        return codes::by_name(subject)
            .map(codes::Code::answer)
            .or_else(|| codes::library_status(subject))
            .into_iter()
            .collect();
    };
    let success = (number == 0).then(|| Answer::new("cudaSuccess (0): the call succeeded"));
    let old = codes::by_old_number(number).map(|code| {
        let mut answer = code.answer();
        answer.say(format!("This is what {number} meant before CUDA 10.1."));
        answer
    });
    let curand = codes::curand_name(number).and_then(codes::library_status).map(|mut answer| {
        answer.say(format!("This is what {number} means if a cuRAND call returned it."));
        answer
    });
    [success, codes::by_number(number).map(codes::Code::answer), old, curand].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_logs_are_answered_or_not_but_never_crash() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let logs: Vec<Vec<u8>> = paths.iter().map(|path| std::fs::read(path).unwrap()).collect();
        let oddities =
            ["99999999999999999999999", "0xffffffffffffffff", "4294967295", "é", "\n", "(", ")", "\0", "-", ""];
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % limit
        };
        let (resolver, mut answered) = (Resolver::new(None).unwrap(), 0);
        let rounds = std::env::var("MUTATION_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
        for _ in 0..rounds {
            let mut log: Vec<u8> = logs[below(logs.len())].iter().copied().take(1500).collect();
            for _ in 0..1 + below(12) {
                let (at, other) = (below(log.len() + 1), &logs[below(logs.len())]);
                let from = below(other.len());
                let piece = match below(3) {
                    0 => &other[from..other.len().min(from + below(200))],
                    _ => oddities[below(oddities.len())].as_bytes(),
                };
                log.splice(at..log.len().min(at + below(6)), piece.iter().copied());
            }
            let digest = scan::scan(BufReader::new(text::decoded(&log[..]))).unwrap();
            answered += usize::from(!conclude::answers(&digest, &resolver).is_empty());
        }
        assert!(answered > rounds / 2, "{answered}");
    }
}
