//! CUDA's error codes, and the statuses of its libraries.

use super::advice::{Reader, fold};
use super::answer::Answer;
use super::kinds;
use aho_corasick::{AhoCorasick, MatchKind};
use findings::Kind;
use std::sync::LazyLock;

pub const RUN_IT: &str = "warpgrind ./app";

#[derive(Debug, PartialEq)]
pub struct Code {
    pub number: u32,
    /// Its number before CUDA 10.1, if that differed.
    pub old_number: Option<u32>,
    stem: &'static str,
    driver_stem: &'static str,
    message: &'static str,
    /// What can cause it, the likeliest first.
    pub kinds: Vec<Kind>,
    meaning: &'static str,
}

static CODES: LazyLock<Vec<Code>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut cells = line.split('\t');
        let mut next = || cells.next().unwrap_or_default();
        Some(Code {
            number: next().parse().ok()?,
            old_number: next().parse().ok(),
            stem: next(),
            driver_stem: next(),
            message: next(),
            kinds: next().split(' ').filter_map(Kind::named).collect(),
            meaning: next(),
        })
    };
    include_str!("codes.tsv").lines().filter_map(row).collect()
});

pub fn by_number(number: u32) -> Option<&'static Code> {
    CODES.iter().find(|code| code.number == number)
}

pub fn by_old_number(number: u32) -> Option<&'static Code> {
    CODES.iter().find(|code| code.old_number == Some(number))
}

/// Takes the names of the runtime and of the driver, in any case.
pub fn by_name(name: &str) -> Option<&'static Code> {
    let squeezed = |name: &str| name.replace('_', "").to_lowercase();
    let name = squeezed(name);
    let stem = name.strip_prefix("cudaerror").filter(|stem| !stem.is_empty())?;
    CODES.iter().find(|code| code.stem.eq_ignore_ascii_case(stem) || squeezed(code.driver_stem) == stem)
}

#[derive(Clone, Debug)]
pub enum Mention {
    Code(&'static Code),
    /// By words that other programs print too, such as "out of memory".
    Vague(&'static Code),
    Status(Status),
}

static MENTIONS: LazyLock<(Vec<Mention>, AhoCorasick)> = LazyLock::new(|| {
    /// A shorter message of the driver's, such as "file not found", could be about anything.
    const TELLING_LENGTH: usize = 25;
    let mut known: Vec<(String, Mention)> = Vec::new();
    for code in CODES.iter() {
        for stem in [code.stem, code.driver_stem].into_iter().filter(|stem| !stem.is_empty()) {
            known.push((format!("cudaError{stem}"), Mention::Code(code)));
        }
        known.extend(code.message.split_terminator('|').map(|message| match message.strip_prefix('?') {
            Some(message) => (message.into(), Mention::Vague(code)),
            None => (message.into(), Mention::Code(code)),
        }));
    }
    for (code, _, message) in rules::Code::all(rules::Api::Runtime) {
        if let Some(code) = by_number(code.0).filter(|code| code.message.is_empty() && message.len() >= TELLING_LENGTH)
        {
            known.push((message.into(), Mention::Vague(code)));
        }
    }
    known.extend(statuses().map(|status| (status.name(), Mention::Status(status))));
    let searcher = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(known.iter().map(|(words, _)| fold(words)))
        .expect("the tables are small");
    (known.into_iter().map(|(_, mention)| mention).collect(), searcher)
});

/// Every name and message in a folded line, from left to right.
pub fn mentions(folded: &str) -> impl Iterator<Item = &'static Mention> {
    let (mentions, searcher) = &*MENTIONS;
    searcher.find_iter(folded).map(|found| &mentions[found.pattern().as_usize()])
}

pub fn runtime_name(number: u32) -> Option<String> {
    by_number(number).map(Code::name)
}

impl Code {
    pub fn name(&self) -> String {
        format!("cudaError{}", self.stem)
    }

    /// Whether it comes from a fault in a kernel, and so is returned by every later call.
    pub fn is_sticky(&self) -> bool {
        matches!(self.number, 700 | 702 | 710 | 714..=719)
    }

    pub fn is_common(&self) -> bool {
        !self.meaning.is_empty()
    }

    /// Empty if the error's meaning says it all.
    pub fn causes(&self) -> Vec<String> {
        let kinds = self.kinds.iter().filter(|_| self.kinds.len() > 1);
        kinds.map(|&kind| format!("{}: {}", kind.name(), kinds::gist(kind))).collect()
    }

    pub fn answer(&self, reader: Reader) -> Answer {
        let mut answer = Answer::new(format!("{} (error {})", self.name(), self.number));
        if !self.is_common() {
            let mut described = rules::Code::all(rules::Api::Runtime);
            if let Some((.., message)) = described.find(|(code, ..)| code.0 == self.number) {
                answer.say(format!("Its message is \"{message}\"."));
            }
            answer.say("warpgrind knows no more of this error. driver_types.h in the toolkit describes it.");
            return answer;
        }
        answer.say(self.meaning);
        if reader.writes_kernels() {
            answer.causes = self.causes();
            if self.kinds.contains(&Kind::SharedRace) {
                answer.say(kinds::RACE_REMEDY);
            }
        }
        match self.number {
            _ if self.is_sticky() => {
                answer.say("The error is sticky: the call that returns it is rarely at fault, and every later call returns it too.");
                reader.find_fault(&mut answer);
            }
            _ if !self.kinds.is_empty() => reader.check(&mut answer),
            600 | 704 | 4 | 214 => {}
            _ if reader.builds_the_program() => {
                answer.suggest("warpgrind doctor ./app", "compares the program with this machine's driver and GPUs");
            }
            _ => answer.suggest("warpgrind doctor", "shows this machine's driver and GPUs"),
        }
        answer
    }
}

/// A status of cuBLAS, cuDNN or another library.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    prefix: &'static str,
    pub ending: &'static str,
    /// Whether a kernel that died earlier can cause it.
    after_fault: bool,
    meaning: &'static str,
}

fn statuses() -> impl Iterator<Item = Status> {
    const PREFIXES: [&str; 6] =
        ["CURAND_STATUS_", "CUBLAS_STATUS_", "CUDNN_STATUS_", "CUSPARSE_STATUS_", "CUSOLVER_STATUS_", "CUFFT_"];
    let rows = include_str!("statuses.tsv").lines().skip(1);
    let rows = rows.filter_map(|line| <[&str; 3]>::try_from(line.split('\t').collect::<Vec<_>>()).ok());
    rows.flat_map(|[endings, died, meaning]| {
        endings.split(' ').flat_map(move |ending| {
            PREFIXES.map(|prefix| Status { prefix, ending, after_fault: died == "yes", meaning })
        })
    })
}

pub fn status_named(name: &str) -> Option<Status> {
    statuses().find(|status| status.name().eq_ignore_ascii_case(name))
}

impl Status {
    pub fn name(&self) -> String {
        [self.prefix, self.ending].concat()
    }

    pub fn answer(&self, reader: Reader) -> Answer {
        let mut answer = Answer::new(self.name());
        answer.say(self.meaning);
        if self.after_fault {
            reader.find_fault(&mut answer);
        } else {
            reader.check(&mut answer);
        }
        answer
    }
}

/// cuRAND's numbers, which programs often print bare.
pub fn curand_name(number: u32) -> Option<&'static str> {
    Some(match number {
        101 => "CURAND_STATUS_NOT_INITIALIZED",
        102 => "CURAND_STATUS_ALLOCATION_FAILED",
        105 => "CURAND_STATUS_LENGTH_NOT_MULTIPLE",
        201 => "CURAND_STATUS_LAUNCH_FAILURE",
        202 => "CURAND_STATUS_PREEXISTING_FAILURE",
        203 => "CURAND_STATUS_INITIALIZATION_FAILED",
        204 => "CURAND_STATUS_ARCH_MISMATCH",
        _ => return None,
    })
}
