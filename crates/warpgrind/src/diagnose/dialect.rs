//! Whose words a finding uses: those of the kernel's language, and those of the framework that the script calls.

use super::phrases::{self, extent, volume};
use super::scene::Scene;
use crate::source::{names, python};
use crate::text::counted;
use findings::{DevicePlace, HostStack, LaunchShape, ThreadSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Also any language that is not known.
    Cuda,
    Triton,
    Numba,
    TileLang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    PyTorch,
    CuPy,
    Numba,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub language: Language,
    pub framework: Option<Framework>,
}

/// What the paths of each framework's shared objects have in them. Where several are loaded, the first one leads.
const MARKS: [(Framework, &str); 3] =
    [(Framework::PyTorch, "/torch/lib/"), (Framework::CuPy, "/cupy"), (Framework::Numba, "/numba")];

impl Scene<'_> {
    /// The paths of the objects that `stack` runs through, innermost first.
    fn binaries(&self, stack: &HostStack) -> Vec<String> {
        let object = |address| self.addresses.objects.iter().find(|object| object.addresses.contains(address));
        stack.0.iter().filter_map(object).map(|object| object.path.display().to_string()).collect()
    }

    /// The framework through which a script made a call.
    pub fn framework(&self, stack: &HostStack) -> Option<Framework> {
        if !stack.0.iter().any(|address| self.addresses.script_frames.contains_key(address)) {
            return None;
        }
        let is_loaded = |mark| self.addresses.objects.iter().any(|object| object.path.to_string_lossy().contains(mark));
        let marked = |path: &String| match MARKS.iter().find(|(_, mark)| path.contains(mark)) {
            Some(&(framework, _)) => Some(framework),
            // Numba calls the driver through NVIDIA's bindings.
            None => (path.contains("/cuda/bindings/") && is_loaded("/numba")).then_some(Framework::Numba),
        };
        let loaded = || MARKS.iter().find(|(_, mark)| is_loaded(mark)).map(|&(framework, _)| framework);
        self.binaries(stack).iter().find_map(marked).or_else(loaded)
    }

    /// The nearest decorator above a line of a script.
    fn decorator(&self, file: &str, line: u32) -> Option<String> {
        self.sources.lines(file).iter().take(line as usize).rfind(|line| line.trim_start().starts_with('@')).cloned()
    }

    /// `kernel` is mangled, `stack` is its launch, and `place` is any of its instructions.
    pub fn dialect(&self, kernel: &str, stack: &HostStack, place: Option<&DevicePlace>) -> Dialect {
        let body = place.and_then(|place| place.frames.last());
        let file = body.and_then(|body| body.file.as_deref()).unwrap_or_default();
        let launched_by = |mark| self.binaries(stack).iter().any(|path| path.contains(mark));
        let language = match body {
            _ if names::is_numbas(kernel) => Language::Numba,
            Some(body) if python::is_script(file) => match self.decorator(file, body.line) {
                Some(line) if line.contains("@T.") || line.contains("tilelang") => Language::TileLang,
                _ if self.sources.lines(file).iter().any(|line| line.contains("triton")) => Language::Triton,
                _ => Language::Cuda,
            },
            None if launched_by("/warpgrind/triton/") => Language::Triton,
            _ if launched_by("/tilelang/") => Language::TileLang,
            _ => Language::Cuda,
        };
        let framework = if language == Language::Numba { Some(Framework::Numba) } else { self.framework(stack) };
        Dialect { language, framework }
    }
}

impl Dialect {
    /// The launch as the user writes it.
    pub fn launch_syntax(self, shape: &LaunchShape) -> String {
        let kernel = names::readable(&names::demangle(&shape.kernel));
        let (grid, block, shared) = (extent(shape.grid), extent(shape.block), shape.dynamic_shared);
        let tuple = |extent: String| if extent.starts_with('(') { extent } else { format!("({extent},)") };
        match (self.language, self.framework) {
            (Language::Triton, _) => format!("{kernel}[{}]", tuple(grid)),
            (Language::Numba, _) if shared > 0 => {
                format!("{}[{grid}, {block}, stream, {shared}]", names::last_name(&kernel))
            }
            (Language::Numba, _) => format!("{}[{grid}, {block}]", names::last_name(&kernel)),
            (Language::TileLang, _) => format!("T.Kernel({}, threads={block})", grid.trim_matches(['(', ')'])),
            (Language::Cuda, Some(Framework::CuPy)) => {
                let shared = if shared > 0 { format!(", shared_mem={shared}") } else { String::new() };
                format!("{kernel}({}, {}, ...{shared})", tuple(grid), tuple(block))
            }
            (Language::Cuda, _) => phrases::launch_syntax(shape),
        }
    }

    /// "128 threads". Triton's users deal in programs, and never see a thread.
    pub fn launch_size(self, shape: &LaunchShape) -> String {
        match self.language {
            Language::Triton => counted(volume(shape.grid), "program"),
            _ => counted(volume(shape.grid).saturating_mul(volume(shape.block)), "thread"),
        }
    }

    /// "31 threads read", "1 program reads". `verb` is in the plural.
    pub fn threads_do(self, set: &ThreadSet, verb: &str) -> String {
        if self.language != Language::Triton || set.block_count == 0 {
            return phrases::threads_do(set, verb);
        }
        let least = if set.has_more_blocks { "at least " } else { "" };
        format!("{least}{} {verb}{}", counted(set.block_count, "program"), if set.block_count == 1 { "s" } else { "" })
    }

    pub fn barrier(self) -> &'static str {
        match self.language {
            Language::Cuda => "`__syncthreads()`",
            Language::Triton => "`tl.debug_barrier()`",
            Language::Numba => "`cuda.syncthreads()`",
            Language::TileLang => "`T.sync_threads()`",
        }
    }

    /// Completes "give so many bytes ...". Triton and TileLang work the size out themselves.
    pub fn dynamic_shared_size(self) -> Option<&'static str> {
        match (self.language, self.framework) {
            (Language::Triton | Language::TileLang, _) => None,
            (Language::Numba, _) => Some("as the fourth value in `kernel[blocks, threads, stream, bytes]`"),
            (Language::Cuda, Some(Framework::CuPy)) => Some("as `shared_mem=`"),
            (Language::Cuda, _) => Some("as the third value in `<<<>>>`"),
        }
    }
}

impl Framework {
    pub fn array_noun(self) -> &'static str {
        if self == Framework::PyTorch { "tensor" } else { "array" }
    }
}
