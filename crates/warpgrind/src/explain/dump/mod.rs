//! Explains a CUDA core dump: the exception, the kernel, the thread, the line and the launch's arguments.

mod arguments;
mod file;
mod threads;

use super::answer::Answer;
use super::codes;
use crate::diagnose::phrases::launch_syntax;
use crate::diagnose::where_is;
use crate::source::{Sources, names};
use crate::text::counted;
use anyhow::{Context, Result, ensure};
use file::{Dump, Kind};
use findings::{Dim3, LaunchShape, SourceFrame};
use ptx::{CodeFrame, Cubin};
use std::fs::File;
use std::path::Path;
use threads::{Grid, Stop};

/// The driver can write a dump in this form.
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const MAX_STOPS: usize = 3;
const MAX_FRAMES: usize = 16;
const ASSERTION: u32 = 12;

const NO_ARGUMENTS: &str = "The arguments are not known, because the dump was made without the constant memory that \
    holds them. To keep it, leave skip_constbank_memory out of CUDA_COREDUMP_GENERATION_FLAGS; it is small. A lightweight \
    dump lacks it too.";

/// `CUDBGException_t`, what it is called, and the error that the program gets for it.
const EXCEPTIONS: [(&[u32], &str, u32); 13] = [
    (&[4, 25, 26, 27, 28], "an illegal instruction", 715),
    (&[5], "an address outside shared or local memory", 700),
    (&[6], "a misaligned address", 716),
    (&[7], "an instruction on the wrong address space", 717),
    (&[8, 23, 24], "a jump to an invalid address", 718),
    (&[9, 33, 35], "a stack overflow", 714),
    (&[10, 14, 30], "an illegal address", 700),
    (&[ASSERTION], "a failed assertion", 710),
    (&[17], "an address outside the cluster's shared memory", 719),
    (&[18, 34], "an access to a block that is not present", 719),
    (&[19], "an overwritten stack", 714),
    (&[29], "an address outside constant memory", 700),
    (&[31], "a misused mbarrier", 719),
];

/// `None` if the file is no core dump.
pub fn explain(path: &Path) -> Result<Option<Vec<Answer>>> {
    // A pipe can be read only once, and cannot be mapped.
    let Some(file) = Some(path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok()) else {
        return Ok(None);
    };
    // SAFETY: the bytes are only read. Were the file shortened meanwhile, this process would end with SIGBUS.
    let Ok(bytes) = (unsafe { memmap2::Mmap::map(&file) }) else { return Ok(None) };
    ensure!(!bytes.starts_with(GZIP_MAGIC), "{} is compressed; unpack it with `gzip -d` first", path.display());
    if !file::is_dump(&bytes) {
        return Ok(None);
    }
    answers(&bytes).map(Some).with_context(|| format!("{} is a damaged CUDA core dump", path.display()))
}

fn answers(bytes: &[u8]) -> Result<Vec<Answer>> {
    let dump = Dump::parse(bytes)?;
    let stops = threads::stops(&dump)?;
    let reader = Reader { dump: &dump, sources: Sources::default() };
    let mut answers = stops.iter().take(MAX_STOPS).map(|stop| reader.answer(stop)).collect::<Result<Vec<_>>>()?;
    if let Some(more @ 1..) = stops.len().checked_sub(MAX_STOPS) {
        answers.push(Answer::new(format!("Fewer threads are at each of {}.", counted(more, "other place"))));
    }
    if answers.is_empty() {
        answers.push(Answer::new("The core dump holds no exception, and no kernel was running."));
    }
    Ok(answers)
}

fn coordinates([x, y, z]: Dim3) -> String {
    format!("({x}, {y}, {z})")
}

fn source_frame(CodeFrame { function, source }: CodeFrame) -> SourceFrame {
    let (file, line) = source.unzip();
    SourceFrame { file, line, function: Some(names::demangle(&function)), ..Default::default() }
}

fn describe_threads(answer: &mut Answer, stop: &Stop) {
    let Some(threads) = &stop.threads else {
        return answer.say("Its threads had exited by the time of the dump, so they cannot be named.");
    };
    let [block, thread] = threads.first.map(coordinates);
    answer.say(match threads.count {
        1 => format!("It is thread {thread} of block {block}."),
        count if ![0, ASSERTION].contains(&stop.exception) => format!(
            "{count} threads ran it, and the GPU does not say which lanes of a warp are at fault. The first is thread \
             {thread} of block {block}."
        ),
        count => format!("{count} threads are there. The first is thread {thread} of block {block}."),
    });
}

struct Reader<'a> {
    dump: &'a Dump<'a>,
    sources: Sources,
}

/// A function, and the cubin that holds it.
struct Code<'a> {
    cubin: Cubin<'a>,
    name: String,
    start: u64,
}

impl<'a> Reader<'a> {
    /// A module that cannot be read matters only if no other has the address.
    fn code_at(&self, device: u32, address: u64) -> Result<Option<Code<'a>>> {
        let search = |section| {
            let context = self.dump.parent(self.dump.owner(section)?)?;
            if self.dump.parent(context)?.index() != device || self.dump.contents(section).is_empty() {
                return Ok(None);
            }
            let cubin = Cubin::parse(self.dump.contents(section))?;
            Ok(cubin.function_at(address)?.map(|(name, start)| Code { cubin, name, start }))
        };
        let mut outcome = Ok(None);
        for result in self.dump.all(Kind::RelocatedCubin).map(search) {
            match result {
                Ok(Some(_)) => return result,
                Ok(None) => {}
                Err(_) => outcome = result,
            }
        }
        outcome
    }

    fn answer(&self, stop: &Stop) -> Result<Answer> {
        let device = stop.device.index();
        let code_at = |address: Option<u64>| address.map_or(Ok(None), |address| self.code_at(device, address));
        let code = code_at(stop.address)?;
        let grid = match &stop.threads {
            Some(threads) => Some(threads.grid),
            None => threads::only_grid(self.dump, device, code.as_ref().map(|code| code.start))?,
        };
        let kernel = code_at(grid.map(Grid::entry).or(stop.address))?;
        let name = kernel.as_ref().map(|kernel| names::demangle(&kernel.name));
        let subject = name.as_ref().map_or("a kernel".into(), |name| format!("`{}`", names::readable(name)));
        let exception = EXCEPTIONS.iter().find(|(numbers, ..)| numbers.contains(&stop.exception));
        let error = exception.and_then(|&(.., error)| codes::by_number(error));
        let mut answer = Answer::new(match (exception, stop.exception) {
            (Some((_, what, _)), _) => format!("Core dump: {what} in {subject}"),
            (None, 0) => format!("Core dump: no exception; {subject} was running"),
            (None, number) => format!("Core dump: exception {number} in {subject}"),
        });

        let frames = self.frames(stop)?;
        self.describe_place(&mut answer, stop, code.as_ref(), &frames);
        describe_threads(&mut answer, stop);
        if let Some(name) = name.filter(|name| names::readable(name) != *name) {
            answer.say(format!("The kernel's full name is `{name}`."));
        }
        if let Some((grid, kernel)) = grid.zip(kernel) {
            let [blocks, block] = grid.shape();
            let shape = LaunchShape { kernel: kernel.name.clone(), grid: blocks, block, dynamic_shared: 0 };
            let model = threads::device_name(self.dump, stop.device).map(|name| format!(" ({name})"));
            answer.say(format!(
                "The launch is {}, on device {device}{}.",
                launch_syntax(&shape),
                model.unwrap_or_default()
            ));
            self.describe_arguments(&mut answer, grid, &kernel)?;
        }
        if let Some(error) = error {
            answer.say(format!("Without a dump, a program sees this as {} (error {}).", error.name(), error.number));
            answer.causes = error.causes();
        }
        answer.suggest(codes::RUN_IT, "says more if the fault can be repeated; the program may be `python app.py` too");
        Ok(answer)
    }

    /// The first thread's, innermost first, from the program's own code on.
    fn frames(&self, stop: &Stop) -> Result<Vec<SourceFrame>> {
        let returns = stop.threads.iter().flat_map(|threads| threads.return_addresses(self.dump));
        let mut frames = Vec::new();
        for address in stop.address.into_iter().chain(returns.map(|after| after.wrapping_sub(1))).take(MAX_FRAMES) {
            if let Some(code) = self.code_at(stop.device.index(), address)? {
                frames.extend(code.cubin.frames_at(address)?.into_iter().map(source_frame));
            }
        }
        let is_library = |frame: &SourceFrame| frame.function.as_deref().is_some_and(|name| name.starts_with("__"));
        frames.drain(..frames.iter().position(|frame| !is_library(frame)).unwrap_or(0));
        frames.truncate(MAX_FRAMES);
        Ok(frames)
    }

    fn describe_place(&self, answer: &mut Answer, stop: &Stop, code: Option<&Code>, frames: &[SourceFrame]) {
        for (depth, frame) in frames.iter().enumerate() {
            let lead = if depth == 0 { "It is in" } else { "That is called from" };
            let function = names::readable(frame.function.as_deref().unwrap_or_default());
            let place = frame.file.as_ref().map(|_| format!(" at {}", where_is(frame))).unwrap_or_default();
            let text = self.sources.line(frame).map_or(".".into(), |line| format!(": {}", line.trim()));
            answer.say(format!("{lead} `{function}`{place}{text}"));
        }
        if !frames.is_empty() && frames.iter().all(|frame| frame.file.is_none()) {
            answer.say("The line is not known, because the kernel was built without -lineinfo.");
        }
        answer.say(match (stop.address, code) {
            (Some(address), Some(code)) => {
                format!("The instruction is at {address:#x}, which is {:#x} into its function.", address - code.start)
            }
            (Some(address), None) => format!("The instruction is at {address:#x}, where the dump has no code."),
            (None, _) => "The GPU did not record the instruction.".into(),
        });
        if stop.address.is_some() && !stop.is_exact && ![0, ASSERTION].contains(&stop.exception) {
            answer.say("That is where the threads stopped. They may have run on a little from the fault.");
        }
    }

    fn describe_arguments(&self, answer: &mut Answer, grid: Grid<'a>, kernel: &Code) -> Result<()> {
        let parameters = kernel.cubin.parameters(&kernel.name)?;
        let Some(last) = parameters.last() else { return Ok(()) };
        let Some(bytes) = grid.arguments(self.dump).filter(|bytes| bytes.len() >= last.bytes.end) else {
            answer.say(NO_ARGUMENTS);
            return Ok(());
        };
        let types = Some(arguments::parameter_types(&kernel.name)).filter(|types| types.len() == parameters.len());
        let header = kernel.cubin.frames_at(kernel.start)?.pop().map(source_frame).unwrap_or_default();
        for (index, parameter) in parameters.into_iter().enumerate() {
            let kind = types.as_ref().map(|types| types[index].as_str());
            let name = self.sources.parameter_name(&header, &names::demangle(&kernel.name), index);
            let declaration: Vec<_> = kind.map(names::readable).into_iter().chain(name).collect();
            let declaration =
                if declaration.is_empty() { String::new() } else { format!(", `{}`,", declaration.join(" ")) };
            let own = bytes.get(parameter.bytes).context("a parameter lies outside the arguments")?;
            let float = if own.len() == 4 { "float" } else { "double" };
            let value = arguments::value(kind.or(Some(float).filter(|_| parameter.is_float)), own);
            answer.say(format!("Argument {}{declaration} is {value}.", index + 1));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use std::cell::Cell;

    #[test]
    fn damaged_dumps_are_answered_or_refused_but_never_crash() {
        let read = |name| std::fs::read(format!("{}/tests/dumps/{name}.core", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let dumps = ["misaligned", "triton"].map(read);
        let edit = (any::<Index>(), 1..=8usize, prop_oneof![select(&[0, 1, 0x7f, 0x80, 0xff][..]), any::<u8>()]);
        let config = Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
        let (refused, cases) = (Cell::new(0), config.cases);
        let outcome =
            TestRunner::new(config).run(&(0..2usize, prop::collection::vec(edit, 1..=40)), |(which, edits)| {
                let mut dump = dumps[which].clone();
                for (place, length, byte) in edits {
                    let start = place.index(dump.len() - length);
                    dump[start..start + length].fill(byte);
                }
                refused.set(refused.get() + u32::from(answers(&dump).is_err()));
                Ok(())
            });
        outcome.unwrap();
        assert!((1..cases).contains(&refused.get()), "{refused:?}");
    }
}
