//! Compiles sources given on the command line.

use crate::diagnose::fatal_error::failure;
use crate::options::CompileOptions;
use findings::{Backend, Explanation, Settings};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use toolchain::Toolchain;

/// Calls that CUDA 13 removed, and their successors.
const OLD_NAMES: [&str; 6] = [
    "-DcudaThreadSynchronize=cudaDeviceSynchronize",
    "-DcudaThreadExit=cudaDeviceReset",
    "-DcudaThreadSetLimit=cudaDeviceSetLimit",
    "-DcudaThreadGetLimit=cudaDeviceGetLimit",
    "-DcudaThreadSetCacheConfig=cudaDeviceSetCacheConfig",
    "-DcudaThreadGetCacheConfig=cudaDeviceGetCacheConfig",
];

fn has_extension(word: &OsStr, extensions: &[&str]) -> bool {
    Path::new(word).extension().is_some_and(|found| extensions.iter().any(|extension| found == *extension))
}

/// How many of the command's first words are files for nvcc.
pub fn source_count(command: &[OsString]) -> usize {
    const SOURCES: [&str; 5] = ["cu", "cpp", "cc", "cxx", "c"];
    if !command.first().is_some_and(|first| has_extension(first, &SOURCES)) {
        return 0;
    }
    command.iter().take_while(|word| has_extension(word, &SOURCES) || has_extension(word, &["o", "a"])).count()
}

/// Builds `sources` into `folder`, with line information for the host and the device.
pub fn build(
    sources: &[OsString],
    options: &CompileOptions,
    settings: &Settings,
    folder: &Path,
) -> Result<PathBuf, Explanation> {
    let toolchain = choose_toolchain(&sources[0], options.fetch_nvcc)?;
    let flags = crate::text::shell_words(&options.nvcc_flags.join(" ".as_ref()));
    let flags = flags.ok_or_else(|| failure("--nvcc-flags has an unclosed quote", "close it"))?;
    let given = |prefixes: &[&str]| {
        flags.iter().any(|flag| prefixes.iter().any(|prefix| flag.as_encoded_bytes().starts_with(prefix.as_bytes())))
    };

    let program = folder.join(Path::new(&sources[0]).file_stem().unwrap_or("program".as_ref()));
    let cannot_run = |error: io::Error| {
        failure(format!("cannot run {}: {error}", toolchain.nvcc.display()), "`warpgrind doctor` checks the toolkit")
    };
    let mut nvcc = Command::new(&toolchain.nvcc);
    // Its intermediate files hold the source too.
    nvcc.env("TMPDIR", folder);
    nvcc.args(["-g", "-Wno-deprecated-gpu-targets"]).args(sources).arg("-o").arg(&program);
    if !given(&["-G", "--device-debug"]) {
        nvcc.arg("-lineinfo");
    }
    if !given(&["-arch", "--gpu-architecture", "-gencode", "--generate-code"]) {
        nvcc.args(architecture(settings).map(|name| format!("-arch={name}")));
    }
    // Kernels may call device functions in another file.
    let several = sources.iter().filter(|source| has_extension(source, &["cu"])).count() > 1;
    if several && !given(&["-rdc", "--relocatable-device-code"]) {
        nvcc.arg("-rdc=true");
    }
    if toolchain.version >= Some((13, 0)) {
        nvcc.args(OLD_NAMES);
    }
    nvcc.args(toolchain.link_flags(folder).map_err(cannot_run)?).args(&flags);
    // Standard input and output belong to the program.
    if nvcc.stdin(Stdio::null()).stdout(io::stderr()).status().map_err(cannot_run)?.success() {
        return Ok(program);
    }
    let help = if which::which("g++").is_ok() {
        "nvcc's messages are above; --nvcc-flags passes include folders, libraries and other flags"
    } else {
        "nvcc needs g++, which is not on PATH; on Debian and Ubuntu, `sudo apt install g++`"
    };
    Err(failure(format!("`{}` did not compile", sources[0].display()), help))
}

fn choose_toolchain(source: &OsStr, may_fetch: bool) -> Result<Toolchain, Explanation> {
    let source = source.display();
    let lack = match Toolchain::find() {
        Some(found) if found.version.is_none_or(|(major, _)| major >= 12) => return Ok(found),
        // It is the first that knows the default model.
        Some(found) if found.version == Some((11, 8)) && !may_fetch => return Ok(found),
        Some(old) => {
            format!("{} is older than CUDA 11.8, so it cannot build `{source}` for warpgrind", old.nvcc.display())
        }
        None => format!("there is no nvcc on PATH to compile `{source}`"),
    };
    if !may_fetch {
        return Err(failure(
            lack,
            format!("`warpgrind --fetch-nvcc {source}` installs NVIDIA's own into your cache; it needs no GPU"),
        ));
    }
    let unfetched = |error| {
        failure(format!("nvcc could not be fetched: {error}"), "this needs python3 with pip, and access to PyPI")
    };
    Toolchain::fetch().map_err(unfetched)
}

/// The device's own architecture, so that register counts are those that the device would see.
fn architecture(settings: &Settings) -> Option<&'static str> {
    match (settings.backend, settings.model.as_str()) {
        (Backend::Gpu, _) => Some("native"),
        (_, "h100" | "h200") => Some("sm_90"),
        (_, "rtx5090") => Some("sm_120"),
        (_, "rtx4090") => Some("sm_89"),
        (_, "a100") => Some("sm_80"),
        (_, "t4") => Some("sm_75"),
        // CUDA 13 cannot build for anything older, so those get nvcc's default.
        _ => None,
    }
}
