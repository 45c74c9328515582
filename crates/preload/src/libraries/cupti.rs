//! NVIDIA's profiling library, which PyTorch's profiler starts. It is refused like any closed library.

use crate::abi::Out;
use crate::attach::{self, ElfFile};
use std::ffi::c_char;

const INVALID_PARAMETER: u32 = 1;

/// Once refused, CUPTI asks itself for the error's text, which tries to start it again, without end.
pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    let functions = file.functions(&["cuptiGetResultString"]);
    attach::redirect(functions.iter().map(|function| (function, result_string as *const () as usize)).collect())
}

extern "C" fn result_string(status: u32, text: Out<*const c_char>) -> u32 {
    let words = if status == 0 { c"CUPTI_SUCCESS" } else { c"CUPTI is not supported on warpgrind's virtual GPU" };
    text.set(words.as_ptr()).map_or(INVALID_PARAMETER, |()| 0)
}
