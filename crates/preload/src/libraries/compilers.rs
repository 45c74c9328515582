//! NVRTC and nvJitLink. With line information switched on, the cubins that they make carry their PTX.

use crate::abi::In;
use std::ffi::{CStr, c_char};

type Options = In<*const c_char>;

/// The program's options, and `wanted` unless it has one that asks for the same.
fn with_option(options: Options, count: usize, wanted: &'static CStr, same: &[&str]) -> Vec<*const c_char> {
    let mut all = options.slice(count).unwrap_or_default().to_vec();
    let mut texts = (0..all.len()).filter_map(|index| options.cast::<In<u8>>().at(index).ok()?.text().get().ok());
    if !texts.any(|text| same.contains(&text)) {
        all.push(wanted.as_ptr());
    }
    all
}

pub mod nvrtc {
    use super::{In, Options, with_option};

    crate::libraries::wrappers! {
        fn nvrtcCompileProgram(program: u64, count: i32, options: Options) {
            let same = ["-lineinfo", "--generate-line-info", "-G", "--device-debug"];
            let options = with_option(options, count.max(0) as usize, c"-lineinfo", &same);
            original::nvrtcCompileProgram(program, options.len() as i32, In::lend(&options))
        };
    }
}

pub mod jit_link {
    use super::{In, Options, with_option};

    crate::libraries::wrappers! {
        fn nvJitLinkCreate(handle: u64, count: u32, options: Options) {
            let options = with_option(options, count as usize, c"-lineinfo", &["-lineinfo", "-g"]);
            original::nvJitLinkCreate(handle, options.len() as u32, In::lend(&options))
        };
    }
}
