//! Why warpgrind could not do its job, with the remedy. None of these is a verdict on the program.

use super::scene::{Scene, Worded};
use crate::lists::{fold_by_key, unique};
use crate::paths::short_path;
use crate::source::expression::Focus;
use crate::source::names;
use crate::text::listed;
use findings::{Explanation, Failure, FatalError, HostStack, Role, SourceFrame};
use std::path::Path;

const ON_A_GPU: &str =
    "this is a limit of the virtual GPU, not a bug in the program; on a machine with a GPU, use --backend gpu";

pub fn failure(message: impl Into<String>, help: impl Into<String>) -> Explanation {
    Explanation { message: message.into(), help: vec![help.into()], ..Default::default() }
}

fn shown(path: &Path) -> String {
    short_path(&path.to_string_lossy())
}

pub fn old_runtime(object: &Path, major: Option<u32>) -> Explanation {
    let version = major.map_or("a CUDA runtime older than 11".into(), |major| format!("CUDA {major}"));
    failure(
        format!("`{}` was built with {version}, and warpgrind needs CUDA 11 or later", shown(object)),
        "rebuild it with a newer nvcc; `warpgrind --fetch-nvcc SOURCE.cu` fetches one and does that",
    )
}

pub const KEEP_SYMBOLS: &str = "or use a copy that is not stripped (no `strip` or `-s`), or link it with nvcc \
    `-cudart shared`, CMake `-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared`";

pub fn fetch_runtime_help(object: &Path) -> String {
    let command =
        crate::text::shell_line(&["warpgrind".into(), "doctor".into(), "--fetch-runtime".into(), shown(object)]);
    format!("`{command}` fetches that version into your cache")
}

fn stripped_runtime(object: &Path) -> Explanation {
    let message = format!(
        "`{}` has a static CUDA runtime and no symbols, and no libcudart_static.a of that version was found",
        shown(object)
    );
    Explanation { message, help: vec![fetch_runtime_help(object), KEEP_SYMBOLS.into()], ..Default::default() }
}

/// One failure for each message, with its first place and all of its tests.
pub fn fold(failures: Vec<Failure>) -> Vec<Failure> {
    let folded = fold_by_key(failures, |it| it.explanation.message.clone(), |sum, next| sum.tests.extend(next.tests));
    folded.into_iter().map(|failure| Failure { tests: unique(failure.tests), ..failure }).collect()
}

/// For a failure after which the program went on.
pub fn describe_refusal(scene: Scene, fatal: &FatalError, stack: &HostStack) -> Explanation {
    let note = match fatal {
        FatalError::ClosedLibrary { .. } | FatalError::StrippedRuntime { .. } => {
            "the call failed, as later calls of that library may, and the program went on"
        }
        FatalError::UnsupportedInstruction { .. } => "the launch failed with error 801, and the program went on",
        _ => "the call failed, and the program went on",
    };
    let mut explanation = describe(scene, fatal, stack);
    explanation.notes.push(note.into());
    explanation
}

pub fn describe(scene: Scene, fatal: &FatalError, stack: &HostStack) -> Explanation {
    let mut explanation = match fatal {
        FatalError::UnsupportedCall { name, detail: None } => failure(format!("`{name}` is not supported"), ON_A_GPU),
        FatalError::UnsupportedCall { name, detail: Some(detail) } => {
            failure(format!("this use of `{name}` is not supported: {detail}"), ON_A_GPU)
        }
        FatalError::UnsupportedInstruction { what, place, launch } => {
            let blamed =
                scene.device(Role::Access, place, Focus::Statement).labelled(format!("`{}`", place.instruction.trim()));
            let locations = vec![blamed, scene.launched_here(launch)];
            let explanation = failure(format!("the virtual GPU cannot run {what}"), ON_A_GPU);
            return Explanation { locations, ..explanation };
        }
        FatalError::ClosedLibrary { library, call } => {
            failure(format!("`{call}` belongs to {library}, which works only on a real GPU"), ON_A_GPU)
        }
        FatalError::NoPtx { kernel, architectures } => {
            let subject = kernel
                .as_deref()
                .map_or("the program".into(), |name| format!("`{}`", names::readable(&names::demangle(name))));
            let built_for = listed(architectures.iter().map(|number| format!("sm_{number}")));
            let built_for = if built_for.is_empty() { built_for } else { format!(" ({built_for})") };
            let number = architectures.iter().max().unwrap_or(&90);
            let help = if subject.starts_with("`at::") {
                "PyTorch launches this kernel by itself, so the CPU cannot stand in; with a GPU, use --backend gpu"
                    .into()
            } else {
                format!(
                    "build with `-arch=sm_{number}`, which embeds both; in CMake, write `{number}` rather than `{number}-real`"
                )
            };
            failure(format!("{subject} has only machine code{built_for}, and warpgrind needs PTX"), help)
        }
        FatalError::DamagedFatbin { detail } => {
            failure(format!("the program's device code is damaged: {detail}"), "rebuild the program, or copy it again")
        }
        FatalError::BadPtx { detail } => failure(
            format!("the program's PTX cannot be loaded: {detail}"),
            "if NVIDIA's ptxas accepts this PTX, it is a bug in warpgrind; please report it",
        ),
        FatalError::NoAddressSpace => failure(
            "the virtual GPU cannot reserve its addresses",
            "it needs 16 GiB of them or more, though not of memory; lift the limit with `ulimit -v unlimited`",
        ),
        FatalError::BadCapture { detail } => {
            failure(format!("the capture cannot be replayed: {detail}"), "capture the launch again")
        }
        FatalError::StrippedRuntime { object } => stripped_runtime(object),
        FatalError::OldRuntime { object, major } => old_runtime(object, *major),
        FatalError::Internal { detail } => failure(
            format!("internal fault: {detail}"),
            "this is a bug in warpgrind, not in the program; please report it with the command that you ran",
        ),
    };
    let call = match fatal {
        FatalError::NoPtx { kernel: Some(kernel), .. } => scene.launch_site(stack, kernel),
        FatalError::UnsupportedCall { name: call, .. } | FatalError::ClosedLibrary { call, .. } => {
            scene.host(Role::Call, stack, Focus::Call(call))
        }
        _ => return explanation,
    };
    if call.frame != SourceFrame::default() {
        explanation.locations.push(call);
    }
    explanation
}
