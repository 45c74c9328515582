//! A CUDA call that a kernel makes, and that fails.

use super::scene::{KernelScene, Worded};
use super::{Draft, launch_config};
use crate::source::expression::Focus;
use findings::{DeviceMisuse, ErrorCode, Kind};

pub fn describe(at: &KernelScene, call: &str, code: &ErrorCode, misuse: &DeviceMisuse) -> Draft {
    let (label, help) = match misuse {
        DeviceMisuse::LaunchConfig { launch, limit } => {
            let (reason, label, help) = launch_config::explain(launch, limit);
            let message = format!("{} does not run: {reason}", at.dialect().launch_syntax(launch));
            let draft = Draft::new(Kind::LaunchConfig, message, at.blamed(Focus::Launch).labelled(label));
            return draft.places(at.launched()).note(at.which_threads()).help(help);
        }
        DeviceMisuse::BadArgument(name) => (format!("`{name}` is not valid"), "check that argument".into()),
        DeviceMisuse::MissingFlag(flag) => {
            (format!("in device code, the flags must be `{flag}`"), format!("pass `{flag}`"))
        }
        DeviceMisuse::NotAKernel => (
            "the address is not that of a kernel in this module".into(),
            "take the kernel's address in device code; one that the host took is not valid here".into(),
        ),
        DeviceMisuse::ForeignHandle => (
            "this grid has not created the stream or event, or has destroyed it".into(),
            "create it in the grid that uses it; a handle from the host or from another grid is not valid".into(),
        ),
        DeviceMisuse::StreamWithoutEvents => (
            "`cudaStreamTailLaunch` and `cudaStreamFireAndForget` take no events".into(),
            "use a stream from `cudaStreamCreateWithFlags`".into(),
        ),
        DeviceMisuse::ForeignCondition => (
            "the handle is not a condition of a graph that runs this kernel".into(),
            "pass a handle from `cudaGraphConditionalHandleCreate`, and launch the kernel in that graph".into(),
        ),
    };
    let (what, focus) = match call {
        "cudaLaunchDevice" | "cudaGetParameterBuffer" => ("a launch".into(), Focus::Launch),
        _ => (format!("`{call}`"), Focus::Call(call)),
    };
    let message = format!("{what} in `{}` fails with {}", at.kernel(), code.name);
    Draft::new(Kind::ApiError, message, at.blamed(focus).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
}
