//! Calls that need more stack than a thread has.

use super::Draft;
use super::dialect::Framework;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use crate::source::names::last_name;
use findings::Kind;

pub fn describe(at: &KernelScene, limit: u64, needed: u64, depth: u32) -> Draft {
    let function = at.blamed(Focus::Statement).frame.function.unwrap_or_default();
    let label = format!("at call depth {depth} the stack needs {needed} bytes; a thread has {limit}");
    let message = format!("{} the stack in `{}`", at.threads_do("overflow"), last_name(&function));
    let call = match at.dialect().framework {
        Some(Framework::CuPy) => "cupy.cuda.runtime.deviceSetLimit(cupy.cuda.runtime.cudaLimitStackSize, bytes)",
        Some(Framework::Numba) => "cuda.bindings.driver.cuCtxSetLimit(CUlimit.CU_LIMIT_STACK_SIZE, bytes)",
        _ => "cudaDeviceSetLimit(cudaLimitStackSize, bytes)",
    };
    Draft::new(Kind::StackOverflow, message, at.blamed(Focus::Call(last_name(&function))).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(format!("raise the limit with `{call}` before the launch, or bound the depth"))
}
