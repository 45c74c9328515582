//! Programs that cannot be run or checked, each with its remedy.

use crate::binary::{self, Binary, Runtime};
use crate::diagnose::fatal_error::{failure, old_runtime};
use crate::{cache, compile, machine};
use findings::{Explanation, Report, UncheckedPart};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

/// The file that a command's first word names.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    let path = Path::new(program);
    if program.as_encoded_bytes().contains(&b'/') {
        path.exists().then(|| path.into())
    } else {
        which::which(program).ok()
    }
}

pub fn missing_input(command: &[OsString]) -> Option<Explanation> {
    let sources = &command[..compile::source_count(command)];
    if !sources.is_empty() {
        let missing = sources.iter().find(|source| !Path::new(source).is_file())?.display();
        let help = "check the path; if it is an argument for the program, put `--` before it";
        return Some(failure(format!("there is no source file `{missing}`"), help));
    }
    let (path, name) = (Path::new(&command[0]), command[0].display());
    if locate(&command[0]).is_some() || binary::is_for_windows(path) {
        return None;
    }
    let help = if path.is_file() {
        format!("it is not on PATH, but in this folder; write `./{name}`")
    } else if path.with_extension("cu").is_file() {
        format!("build it first, or give warpgrind the source: `warpgrind {}`", path.with_extension("cu").display())
    } else {
        "check the name, and that the program has been built; `warpgrind --help` lists the commands".into()
    };
    Some(failure(format!("there is no program `{name}`"), help))
}

pub fn refuse_windows_program(program: &OsStr) -> Result<(), Explanation> {
    if !binary::is_for_windows(&locate(program).unwrap_or_else(|| program.into())) {
        return Ok(());
    }
    let message = format!("`{}` is a Windows program, and warpgrind checks Linux programs", program.display());
    Err(failure(message, binary::WSL_STEPS))
}

pub fn require_gpu() -> Result<(), Explanation> {
    match machine::why_no_gpu() {
        // Some containers have a working driver and none of the usual device files.
        Some(reason) if machine::driver_library().is_none() => Err(failure(
            format!("--backend gpu needs a GPU, but {reason}"),
            "leave the option out to use the virtual GPU",
        )),
        _ => Ok(()),
    }
}

pub fn cannot_start(program: &OsStr, error: &io::Error) -> Explanation {
    let name = program.display();
    let help = match error.kind() {
        _ if Path::new(program).is_dir() => "it is a folder; name the program inside it".into(),
        io::ErrorKind::PermissionDenied => format!("if it is a program, allow that with `chmod +x {name}`"),
        io::ErrorKind::NotFound => {
            "its interpreter is missing; in a script, check the first line and its line ending".into()
        }
        _ => format!("`warpgrind doctor {name}` says what the file is"),
    };
    failure(format!("cannot run `{name}`: {error}"), help)
}

/// Why no process of the run loaded warpgrind's library, if the program should have.
pub fn explain_no_attachment(program: &OsStr, library: &Path, report: &Report) -> Option<Explanation> {
    // The loader exits with 127 when the program's own libraries are missing, and says so itself.
    let has_run = report.program.exit_code.is_some_and(|code| code != 127);
    let path = locate(program).filter(|_| has_run)?;
    let is_loadable = binary::is_script(&path) || Binary::read(&path).is_ok_and(|binary| binary.accepts_preload);
    let message = format!("`{}` did not load warpgrind's library {}", program.display(), library.display());
    is_loadable.then(|| failure(message, format!("it must be a 64-bit program for glibc; {}", cache::LOADING_HELP)))
}

/// No process reported a CUDA call. That must not look like a clean run.
pub fn explain_silence(program: &OsStr, report: &mut Report) {
    let path = locate(program).unwrap_or_else(|| program.into());
    let name = program.display();
    match Binary::read(&path) {
        Ok(Binary { runtime: Runtime::Shared(major), .. }) if major < 11 => {
            report.failures.push(old_runtime(&path, Some(major)).into())
        }
        Ok(binary) if (binary.has_device_code() || binary.runtime != Runtime::None) && !binary.accepts_preload => {
            report.failures.push(
                failure(
                    format!("`{name}` is linked statically or is set-user-ID, so warpgrind cannot attach to it"),
                    "link it without `-static`, and run a copy without the set-user-ID bit",
                )
                .into(),
            )
        }
        _ => report.unchecked.push(UncheckedPart {
            what: format!("program {name}"),
            reason: "no-cuda".into(),
            checks: report.checks.clone(),
            detail: "it made no CUDA call that warpgrind saw".into(),
        }),
    }
}
