//! Reads a log as a stream and keeps a bounded digest of it.
//!
//! Everything is searched for inside the line, so timestamps, ranks and quote marks before it do not matter.

use super::advice::{Sightings, fold};
use super::codes::{self, Code, Mention, Status};
use super::xid;
use crate::lists::push_new;
use regex_lite::Regex;
use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// A longer line is read in pieces.
const MAX_LINE: u64 = 16 * 1024;
/// How many different faults, errors and so on are kept, so that a log of any length takes bounded memory.
const MAX_KEPT: usize = 100;
const MAX_FRAMES: usize = 32;

/// How a checker's report of a fault starts, and the kind that it is.
const HEADLINES: [(&str, &str); 14] = [
    ("Invalid __", "out-of-bounds"),
    ("Out-of-range Shared or Local Address", "out-of-bounds"),
    ("Out Of Range Shared or Local Address", "out-of-bounds"),
    ("Misaligned Shared or Local Address", "misaligned"),
    ("Uninitialized __", "uninitialized-read"),
    ("Host API memory access error", "uninitialized-read"),
    ("Race reported", "shared-race"),
    ("hazard detected", "shared-race"),
    ("Barrier error", "barrier-divergence"),
    ("Malloc/Free error", "invalid-free"),
    ("Stack overflow", "stack-overflow"),
    ("Use-after-free", "use-after-free"),
    ("Illegal instruction", "warp-mask"),
    ("Trace/breakpoint trap", "assert"),
];

const PROFILER_ERRORS: [&str; 2] = ["LaunchFailed", "UnknownError"];

#[derive(Debug, Default)]
pub struct Digest {
    pub faults: Vec<Fault>,
    pub errors: Vec<ErrorSeen>,
    pub statuses: Vec<Status>,
    pub sightings: Sightings,
    pub assertions: Vec<Assertion>,
    pub xids: Vec<Xid>,
    pub leaks: u64,
    pub leaked_bytes: u64,
    pub stated_errors: Option<u64>,
    pub profiled_kernel: Option<String>,
    pub profiler_error: Option<String>,
    pub under_checker: bool,
    pub on_windows: bool,
    pub from_fortran: bool,
    pub grid_launch_failed: bool,
    /// The checker's report that is being read.
    open: Option<Fault>,
}

/// All of a checker's reports with one headline and one place.
#[derive(Clone, Debug, Default)]
pub struct Fault {
    pub headline: String,
    pub kind: &'static str,
    pub kernel: Option<String>,
    pub place: Option<String>,
    pub other_place: Option<String>,
    pub count: u64,
    pub threads: Option<[RangeInclusive<u32>; 3]>,
    pub blocks: Option<[RangeInclusive<u32>; 3]>,
    pub address: Option<u64>,
    /// The distance in bytes, "after" or "before", and the size of the nearest allocation.
    pub nearest: Option<(u64, String, String)>,
    pub host_frames: Vec<String>,
}

#[derive(Debug)]
pub struct ErrorSeen {
    pub code: &'static Code,
    /// The number that the log gives, which may be of the old numbering.
    pub number: Option<u32>,
    pub calls: Vec<String>,
    /// Whether it first came before any fault in a kernel.
    pub came_first: bool,
    pub count: u64,
}

#[derive(Debug, PartialEq)]
pub struct Assertion {
    pub expression: String,
    pub place: String,
}

#[derive(Debug)]
pub struct Xid {
    pub number: u32,
    pub count: u64,
    pub program: Option<String>,
    pub exception: Option<(&'static str, &'static str)>,
    /// Whether a line had the form of old drivers, with only numbers after the Xid.
    pub old_form: bool,
}

pub fn scan(mut log: impl BufRead) -> io::Result<Digest> {
    let mut digest = Digest::default();
    let mut bytes = Vec::new();
    while log.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? > 0 {
        for line in String::from_utf8_lossy(&bytes).split('\r') {
            // Terminals add colour codes, and web pages no-break spaces.
            if line.contains(['\x1b', '\u{a0}']) {
                digest.read(crate::output::terminal::plain(&line.replace('\u{a0}', " ")).trim_end());
            } else {
                digest.read(line.trim_end());
            }
        }
        bytes.clear();
    }
    digest.close_fault();
    Ok(digest)
}

fn after<'a>(line: &'a str, marker: &str) -> Option<&'a str> {
    // `contains` is much the faster of the two, and most lines lack most markers.
    if !line.contains(marker) {
        return None;
    }
    Some(line.split_once(marker)?.1)
}

fn word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next().unwrap_or_default()
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.chars()
        .take_while(|letter| letter.is_ascii_digit() || *letter == ',')
        .filter(char::is_ascii_digit)
        .collect::<String>()
        .parse()
        .ok()
}

fn triple(text: &str) -> Option<[RangeInclusive<u32>; 3]> {
    let indices: Option<Vec<u32>> = text.split_once(')')?.0.split(',').map(|index| index.trim().parse().ok()).collect();
    Some(<[u32; 3]>::try_from(indices?).ok()?.map(|index| index..=index))
}

fn widen(known: &mut Option<[RangeInclusive<u32>; 3]>, new: Option<[RangeInclusive<u32>; 3]>) {
    for (known, new) in known.iter_mut().flatten().zip(new.into_iter().flatten()) {
        *known = *known.start().min(new.start())..=*known.end().max(new.end());
    }
}

/// The kernel and the source line in `kernel(int *)+0x90 in a.cu:14`, `0x90 in a.cu:14:kernel(int *)` or
/// `0x90 in kernel`.
fn kernel_and_place(text: &str) -> (String, Option<String>) {
    let (first, second) = text.split_once(" in ").unwrap_or((text, ""));
    let (kernel, place) = if first.starts_with("0x") {
        let line_end = second
            .match_indices(':')
            .map(|(at, _)| at)
            .find(|&at| second[..at].rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok()));
        line_end.map_or((second, ""), |at| (&second[at + 1..], &second[..at]))
    } else {
        (first.split("+0x").next().unwrap_or(first), second)
    };
    let kernel = crate::source::names::demangle(kernel.split('(').next().unwrap_or(kernel).trim_start_matches("void "));
    (kernel, place.split(" [").next().filter(|place| !place.is_empty()).map(str::to_owned))
}

/// Markdown turns a checker's `__global__` into `global` or `**global**`.
fn with_underscores(line: &str) -> Cow<'_, str> {
    static SPACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(Invalid|Uninitialized) [*_\\]*(global|shared|local|constant)[*_\\]* (read|write|atomic|memory read)",
        )
        .expect("the pattern is valid")
    });
    if line.contains(" of size ") { SPACE.replace(line, "$1 __${2}__ $3") } else { line.into() }
}

/// The error in "CUDA error 700" or "cuda runtime error (59)".
fn numbered_error(folded: &str) -> Option<(&'static Code, u32)> {
    let markers = ["cuda error", "cuda runtime error", "cuda failure", "cudaerror"];
    let number = markers.iter().find_map(|marker| {
        let rest = after(folded, marker)?.trim_start_matches(" code");
        word(rest.trim_start_matches([' ', ':', '=', '(', '#'])).parse().ok()
    })?;
    // A number that had another meaning before CUDA 10.1 counts only if one of the two is likely.
    let codes = [codes::by_number(number), codes::by_old_number(number)];
    match codes.map(|code| code.filter(|code| code.is_common())) {
        [Some(_), Some(_)] => None,
        [new, old] => Some((new.or(old).or(codes[0]).or(codes[1])?, number)),
    }
}

fn keep<T>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_KEPT {
        list.push(item);
    }
}

impl Digest {
    fn read(&mut self, line: &str) {
        let line = &*with_underscores(line);
        let folded = fold(line);
        self.sightings.read(line, &folded);
        self.on_windows =
            self.on_windows || line.contains(".dll") || after(line, ".exe").is_some_and(|rest| word(rest).is_empty());
        // Forums swallow or shorten the nine equals signs, so they are not required.
        let text = after(line, "=====").map_or(line, |rest| rest.trim_start_matches(['=', ' ']));
        if self.open.as_mut().is_some_and(|fault| fault.read(text)) || text.is_empty() || text.contains("Host Frame") {
            return;
        }
        let from_checker = text.len() < line.len();
        let headline =
            HEADLINES.iter().find(|(start, _)| (from_checker || start.contains("__")) && text.contains(start));
        if let Some(&(start, kind)) = headline {
            self.close_fault();
            self.under_checker = true;
            self.open = Some(Fault::new(&text[text.find(start).unwrap_or(0)..], kind));
        } else if let Some(bytes) = after(text, "Leaked ").and_then(number::<u64>) {
            self.close_fault();
            self.leaks += 1;
            self.leaked_bytes = self.leaked_bytes.saturating_add(bytes);
        } else if let Some(count) = after(text, "ERROR SUMMARY: ") {
            (self.stated_errors, self.under_checker) = (number(count), true);
        } else if let Some(kernel) = after(line, "==PROF== Profiling \"") {
            self.profiled_kernel = kernel.split('"').next().map(str::to_owned);
        } else if let Some(error) = after(line, "==ERROR== ") {
            if PROFILER_ERRORS.contains(&word(error)) {
                self.profiler_error.get_or_insert_with(|| word(error).to_owned());
            }
        } else if line.contains("Assertion `")
            && let Some((before, rest)) = line.split_once("Assertion `")
        {
            self.read_assertion(before, rest);
        } else {
            self.under_checker |= from_checker && (text == "COMPUTE-SANITIZER" || text == "CUDA-MEMCHECK");
            self.grid_launch_failed = self.grid_launch_failed || line.contains("CUDA grid launch failed");
            self.read_errors(text, &folded);
            self.read_xids(line);
        }
    }

    fn close_fault(&mut self) {
        let Some(fault) = self.open.take() else { return };
        let same = |known: &&mut Fault| {
            (&known.place, &known.kernel, &known.headline) == (&fault.place, &fault.kernel, &fault.headline)
        };
        let Some(known) = self.faults.iter_mut().find(same) else { return keep(&mut self.faults, fault) };
        known.count += 1;
        widen(&mut known.threads, fault.threads);
        widen(&mut known.blocks, fault.blocks);
        known.nearest = known.nearest.take().into_iter().chain(fault.nearest).min();
    }

    /// `Xid (PCI:0000:3b:00): 13, ...` as the kernel logs it, or `Xid 13` as people write it.
    fn read_xids(&mut self, line: &str) {
        static XID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\b(?:Xid|XID)(?: ?(\([^)]*\)):| [Ee]rrors?:?|[:=])? ?(\d+)\b").expect("the pattern is valid")
        });
        if !line.contains("Xid") && !line.contains("XID") {
            return;
        }
        let mut end = line.len();
        let mut found = Vec::new();
        for xid in XID.captures_iter(line).collect::<Vec<_>>().iter().rev() {
            let (Some(whole), Some(digits)) = (xid.get(0), xid.get(2)) else { continue };
            let is_logged = xid.get(1).is_some();
            if let Some(number) = digits.as_str().parse().ok().filter(|&n| is_logged || xid::is_known(n)) {
                found.push((number, &line[digits.end()..end], is_logged));
            }
            end = whole.start();
        }
        for (number, rest, is_logged) in found.into_iter().rev() {
            self.read_xid(number, rest, is_logged);
        }
    }

    fn read_xid(&mut self, number: u32, rest: &str, is_logged: bool) {
        if !self.xids.iter().any(|known| known.number == number) {
            keep(&mut self.xids, Xid { number, count: 0, program: None, exception: None, old_form: false });
        }
        if let Some(known) = self.xids.iter_mut().find(|known| known.number == number) {
            known.count += 1;
            let name =
                after(rest, "name=").and_then(|name| name.split(',').next()).filter(|name| !name.starts_with('<'));
            known.program = known.program.take().or(name.map(str::to_owned));
            known.exception = known.exception.or_else(|| xid::detail(rest));
            known.old_form |= is_logged
                && !rest.is_empty()
                && rest.chars().all(|letter| letter.is_ascii_hexdigit() || " ,".contains(letter));
        }
    }

    /// `FILE:LINE: FUNCTION: block: [0,0,0], thread: [1,0,0] Assertion `EXPRESSION` failed.`
    fn read_assertion(&mut self, before: &str, rest: &str) {
        let place = before.split([' ', '>']).map(|word| word.trim_matches(':')).find(|word| {
            word.rsplit_once(':').is_some_and(|(file, line)| {
                (file.contains(".cu") || file.contains(".h")) && line.parse::<u32>().is_ok()
            })
        });
        let expression = rest.rsplit_once('`').filter(|_| before.contains("thread: ["));
        if let Some((expression, _)) = expression.filter(|_| self.assertions.len() < MAX_KEPT) {
            push_new(
                &mut self.assertions,
                Assertion { expression: expression.into(), place: place.unwrap_or("an unknown line").into() },
            );
        }
    }

    fn read_errors(&mut self, text: &str, folded: &str) {
        let is_cudas = || {
            ["cuda", "optix", "in cuctx", "in cumem", "in custream", "in culaunch", "in cumodule"]
                .iter()
                .any(|sign| folded.contains(sign))
                || ["GPU", "FAILED: "].iter().any(|sign| text.contains(sign))
        };
        let mut found: Vec<&Code> = Vec::new();
        for mention in codes::mentions(folded) {
            match *mention {
                Mention::Status(status) => {
                    push_new(&mut self.statuses, status);
                }
                Mention::Vague(_) if !is_cudas() => {}
                Mention::Code(code) | Mention::Vague(code) => {
                    push_new(&mut found, code);
                }
            }
        }
        let numbered = numbered_error(folded);
        if found.is_empty() {
            found.extend(numbered.map(|(code, _)| code));
        }
        for code in found {
            self.read_error(code, text, numbered.map(|(_, number)| number));
        }
    }

    fn read_error(&mut self, code: &'static Code, text: &str, number: Option<u32>) {
        self.close_fault();
        // The Fortran runtime writes `0: copyout Memcpy (host=..., size=16) FAILED: 700(...)`.
        let fortran_call = after(text, "FAILED: ").and(
            ["copyout Memcpy", "copyin Memcpy", "DEALLOCATE", "ALLOCATE"].into_iter().find(|call| text.contains(call)),
        );
        self.from_fortran |= fortran_call.is_some();
        if !self.errors.iter().any(|known| known.code.number == code.number) {
            let number = ["(error ", "FAILED: ", "code="]
                .iter()
                .find_map(|marker| word(after(text, marker)?).parse().ok())
                .or(number)
                .filter(|&number| number == code.number || Some(number) == code.old_number);
            let came_first = self.faults.is_empty() && self.assertions.is_empty();
            self.errors.push(ErrorSeen { code, number, calls: Vec::new(), came_first, count: 0 });
        }
        if let Some(known) = self.errors.iter_mut().find(|known| known.code.number == code.number) {
            known.count += 1;
            if let Some(call) =
                after(text, "API call to ").map(word).or(fortran_call).filter(|_| known.calls.len() < MAX_KEPT)
            {
                push_new(&mut known.calls, call.to_owned());
            }
        }
    }
}

impl Fault {
    fn new(headline: &str, kind: &'static str) -> Fault {
        let mut fault = Fault { kind, count: 1, ..Fault::default() };
        // Whatever follows "at" differs from report to report.
        let (start, rest) = headline.split_once(" at ").unwrap_or((headline, ""));
        fault.headline =
            if kind == "shared-race" { "Race in shared memory" } else { start.trim_end_matches(['.', ':']) }.into();
        if headline.starts_with("Race reported") {
            fault.read_place(rest);
        }
        fault
    }

    fn read_place(&mut self, text: &str) {
        let (kernel, place) = kernel_and_place(text);
        if self.kernel.is_none() {
            (self.kernel, self.place) = (Some(kernel), place);
        } else {
            self.other_place = self.other_place.take().or(place);
        }
    }

    /// Returns whether the line belongs to this report.
    fn read(&mut self, text: &str) -> bool {
        if let Some(frame) = after(text, "Host Frame:") {
            if self.host_frames.len() < MAX_FRAMES {
                self.host_frames.push(frame.trim().to_owned());
            }
        } else if let Some(thread) = after(text, "by thread (") {
            (self.threads, self.blocks) = (triple(thread), after(thread, "in block (").and_then(triple));
        } else if let Some(address) =
            after(text, "Access to 0x").or_else(|| after(text, "Access at 0x")).or_else(|| after(text, "Address 0x"))
        {
            self.address = u64::from_str_radix(word(address), 16).ok();
            self.kind = if address.contains("misaligned") { "misaligned" } else { self.kind };
        } else if let Some(rest) = after(text, "and is ") {
            let side = ["after", "before"].into_iter().find(|side| rest.contains(side));
            let size = after(rest, "of size ").and_then(|size| size.split(' ').next());
            self.nearest =
                number(rest).zip(side).zip(size).map(|((distance, side), size)| (distance, side.into(), size.into()));
        } else if let Some(place) = after(text, "and Read access at ").or_else(|| after(text, "and Write access at ")) {
            self.read_place(place);
        } else if let Some(place) =
            after(text, "at ").filter(|place| self.kernel.is_none() && place.contains("0x") && !text.contains("Leaked"))
        {
            self.read_place(place);
        } else {
            return text.contains("Saved host backtrace") || text.contains("Device Frame");
        }
        true
    }
}
