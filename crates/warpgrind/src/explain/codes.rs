//! CUDA's error codes, and the statuses of its libraries.

use super::answer::Answer;
use super::kinds;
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

/// The code whose message `text` quotes.
pub fn by_message(text: &str) -> Option<&'static Code> {
    CODES
        .iter()
        .filter(|code| !code.message.is_empty() && text.contains(code.message))
        .max_by_key(|code| code.message.len())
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

    /// Empty if the error's meaning says it all.
    pub fn causes(&self) -> Vec<String> {
        let kinds = self.kinds.iter().filter(|_| self.kinds.len() > 1);
        kinds.map(|&kind| format!("{}: {}", kind.name(), kinds::gist(kind))).collect()
    }

    pub fn answer(&self) -> Answer {
        let mut answer = Answer::new(format!("{} (error {})", self.name(), self.number));
        if self.meaning.is_empty() {
            answer.say("warpgrind knows only the name of this error. driver_types.h in the toolkit describes it.");
            return answer;
        }
        answer.say(self.meaning);
        if self.is_sticky() {
            answer.say("The error is sticky: kernels run asynchronously, so the call that returns it is rarely at fault, and every later call returns it too.");
        }
        answer.causes = self.causes();
        match self.number {
            _ if !self.kinds.is_empty() => answer.suggest(RUN_IT, "names the line; build with -g -lineinfo"),
            600 | 704 | 4 | 214 => {}
            _ => answer.suggest("warpgrind doctor ./app", "compares the program with this machine's driver and GPUs"),
        }
        answer
    }
}

const KERNEL_DIED: &str = "A kernel failed while the library was running. It is usually an earlier kernel of the \
    program, or a buffer that is smaller than the call was told; the library itself is rarely at fault. Under a \
    checker or a debugger, it may also be the display watchdog.";

/// The endings that cuRAND, cuBLAS, cuDNN, cuFFT and cuSPARSE share.
const LIBRARY_STATUSES: [(&str, &str); 15] = [
    ("LAUNCH_FAILURE", KERNEL_DIED),
    ("EXECUTION_FAILED", KERNEL_DIED),
    ("EXEC_FAILED", KERNEL_DIED),
    ("MAPPING_ERROR", KERNEL_DIED),
    ("INTERNAL_ERROR", KERNEL_DIED),
    ("PREEXISTING_FAILURE", "An earlier CUDA error was still pending when the library was called. Find that one."),
    (
        "NOT_INITIALIZED",
        "The handle was never created, or its creation failed: memory ran out, or an earlier kernel had ended the context.",
    ),
    (
        "INITIALIZATION_FAILED",
        "CUDA could not start inside the library: there is no usable GPU, or an earlier kernel had ended the context.",
    ),
    ("ALLOC_FAILED", "The library could not allocate: memory ran out, or an earlier kernel had ended the context."),
    (
        "ALLOCATION_FAILED",
        "The library could not allocate: memory ran out, or an earlier kernel had ended the context.",
    ),
    ("INVALID_VALUE", "An argument was refused, such as a size or a leading dimension."),
    (
        "LENGTH_NOT_MULTIPLE",
        "The count must be even for normal distributions, and a multiple of the dimensions for quasirandom generators.",
    ),
    ("TYPE_ERROR", "The call does not suit this type of generator."),
    ("OUT_OF_RANGE", "An argument is out of range."),
    ("ARCH_MISMATCH", "The library has no code for this GPU, or the GPU lacks the feature."),
];

pub const LIBRARY_PREFIXES: [&str; 6] =
    ["CURAND_STATUS_", "CUBLAS_STATUS_", "CUDNN_STATUS_", "CUSPARSE_STATUS_", "CUSOLVER_STATUS_", "CUFFT_"];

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

pub fn library_status(name: &str) -> Option<Answer> {
    let name = name.to_uppercase();
    let ending = LIBRARY_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    let (_, meaning) = LIBRARY_STATUSES.iter().find(|(known, _)| *known == ending)?;
    let mut answer = Answer::new(name.as_str());
    answer.say(*meaning);
    answer.suggest(RUN_IT, "finds the first fault; build with -g -lineinfo");
    Some(answer)
}
