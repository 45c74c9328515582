//! A CUDA call that was refused, and why.

use super::Draft;
use super::dialect::Framework;
use super::scene::{CallScene, Worded};
use crate::source::expression::Focus;
use crate::source::names;
use crate::text::counted;
use findings::{AccessKind, ApiMisuse, HandleKind, HostStack, Kind, Role};

pub fn describe(at: &CallScene, misuse: &ApiMisuse) -> Draft {
    let call = at.call();
    let failed = |reason: String| Draft::new(Kind::ApiError, format!("`{call}` {reason}"), at.blamed());
    let earlier = |stack: &HostStack, function, title: &str| {
        at.scene.host(Role::Call, stack, Focus::Call(function)).titled(title)
    };
    match misuse {
        ApiMisuse::Unexplained => failed("fails".into()),
        ApiMisuse::BadArgument { parameter } => failed(format!("is given an invalid `{parameter}`")),
        ApiMisuse::OverlappingResult { parameter } => failed(format!("writes `{parameter}` over a factor, or over another result of its batch"))
            .help("a product cannot be computed in place; give each result memory of its own".to_owned()),
        ApiMisuse::NoLaunchConfiguration => Draft::new(Kind::ApiError, "a kernel is called without `<<<...>>>`, so it does not run".to_owned(), at.blamed())
            .help("a pointer to a kernel needs a grid and a block too, as in `pointer<<<grid, block>>>(...)`".to_owned()),
        ApiMisuse::BadHandle { kind, destroyed: Some(stack) } => {
            failed(format!("is given {} that was destroyed", handle(*kind))).places([earlier(stack, "Destroy", "it was destroyed here")])
        }
        ApiMisuse::BadHandle { kind, destroyed: None } => failed(format!("is given {} that does not exist", handle(*kind))),
        ApiMisuse::NotASymbol { holds: Some(variable), .. } => {
            let variable = names::variable(variable);
            failed(format!("is given the address of `{variable}` instead of the variable")).help(format!("write `{variable}`, not `&{variable}`"))
        }
        ApiMisuse::NotASymbol { holds: None, .. } => failed("is given something that is no device variable".into())
            .help("pass a `__device__` or `__constant__` variable itself, without `&` or quotes; for `cudaMalloc` memory use `cudaMemcpy`".to_owned()),
        ApiMisuse::NotDeviceMemory { access, address, variable, reversed_fits } => {
            let side = if *access == AccessKind::Read { "source" } else { "destination" };
            if *address == 0 {
                return failed(format!("is given a null {side}")).help("check that it was allocated, and that the allocation succeeded".to_owned());
            }
            let help = match variable.as_deref().map(names::variable) {
                Some(variable) => Some(format!(
                    "on the host, `{variable}` is only a stand-in; use `cudaMemcpyToSymbol`, `cudaMemcpyFromSymbol` or `cudaGetSymbolAddress`"
                )),
                None if *reversed_fits => Some("the opposite direction would be valid; the destination comes first, then the source".into()),
                None => None,
            };
            failed(format!("is given a {side} that is not device memory")).help(help)
        }
        ApiMisuse::NoAccessGranted { access } => {
            let side = if *access == AccessKind::Read { "source" } else { "destination" };
            failed(format!("is given a {side} that is mapped but not accessible")).help("call `cuMemSetAccess` after `cuMemMap`".to_owned())
        }
        ApiMisuse::UnsetCondition => failed("has added a conditional node whose condition is undefined when it runs".into())
            .help("pass `cudaGraphCondAssignDefault` for its handle, or call `cudaGraphSetConditional` in a kernel before it".to_owned()),
        ApiMisuse::PitchTooSmall { pitch, width } => failed(format!("is given rows of {width} bytes with a pitch of {pitch}"))
            .help("both are in bytes, and the pitch must be at least the width".to_owned()),
        ApiMisuse::OutOfMemory { requested, free } => {
            let negative = format!("as a signed number the size is {}; look for an overflowed `int`", *requested as i64);
            failed(format!("asks for {}, but only {free} are free", counted(*requested, "byte")))
                .help((*requested > i64::MAX as u64).then_some(negative))
        }
        ApiMisuse::NoSuchDevice { device, count } => failed(format!("asks for device {device}, but the program sees {}", counted(*count, "device")))
            .help("devices are numbered from 0; --gpu-count sets how many virtual GPUs there are".to_owned()),
        ApiMisuse::DuringCapture { began } => failed("is not allowed while a stream is being captured".into())
            .places([earlier(began, "Capture", "the capture began here")])
            .help(outside_capture(at.framework()).to_owned()),
        ApiMisuse::DependentCopies { writer, other } => failed(format!("has copy {writer} write bytes that copy {other} uses too"))
            .help("the copies of one batch run in any order; put them in separate calls".to_owned()),
        ApiMisuse::TensorMap(rule) => super::tensor_map::refused(at, rule),
        ApiMisuse::AfterFork => failed("is called in a process that was forked after CUDA had started".into())
            .help("fork before the first CUDA call, or start the child with `exec` (in Python, the `spawn` method)".to_owned()),
    }
}

fn outside_capture(framework: Option<Framework>) -> &'static str {
    match framework {
        Some(Framework::PyTorch) => "move this line out of the `torch.cuda.graph` block",
        Some(Framework::CuPy) => "move this line before `begin_capture()` or after `end_capture()`",
        _ => "move the call before `cudaStreamBeginCapture` or after `cudaStreamEndCapture`",
    }
}

fn handle(kind: HandleKind) -> &'static str {
    match kind {
        HandleKind::Stream => "a stream",
        HandleKind::Event => "an event",
        HandleKind::Function => "a kernel",
        HandleKind::Module => "a module",
        HandleKind::Context => "a context",
        HandleKind::Graph => "a graph",
        HandleKind::GraphNode => "a graph node",
        HandleKind::GraphExec => "an executable graph",
        HandleKind::MemoryPool => "a memory pool",
        HandleKind::Array => "an array",
        HandleKind::Texture => "a texture",
    }
}
