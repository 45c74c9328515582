//! NVRTC and nvJitLink. With line information switched on, the cubins that they make carry their PTX.

use crate::abi::{In, Text};
use crate::{attach, process, stack};
use rustc_hash::FxBuildHasher;
use std::ffi::{CStr, CString, c_char};
use std::hash::BuildHasher;
use std::path::Path;

type Options = In<*const c_char>;

/// A closed library may depend on the exact names and options that it has chosen, and its lines are of no use to anyone.
fn is_called_by_closed_library() -> bool {
    let caller = stack::capture().0.first().and_then(|&address| attach::object_at(address));
    caller.is_some_and(|object| rules::libraries::is_closed(rules::libraries::name_of(&object.path)))
}

/// The caller's options, and `wanted` unless it has one that asks for the same.
fn with_option(options: Options, count: usize, wanted: &'static CStr, same: &[&str]) -> Vec<*const c_char> {
    let mut all = options.slice(count).unwrap_or_default().to_vec();
    let mut texts = (0..all.len()).filter_map(|index| options.cast::<In<u8>>().at(index).ok()?.text().get().ok());
    if !texts.any(|text| same.contains(&text)) && !is_called_by_closed_library() {
        all.push(wanted.as_ptr());
    }
    all
}

/// Source that is only in memory, or in a temporary file, is copied to the cache so that a report can quote it.
fn lasting_name(source: Text, name: Text) -> Option<CString> {
    let (source, name) = (source.get().ok()?, name.path().unwrap_or(Path::new("")));
    let is_lasting = name.is_file() && name.parent()?.parent() != Some(&std::env::temp_dir());
    // Such headers are looked for beside the source.
    if is_lasting || source.contains("#include \"") || is_called_by_closed_library() {
        return None;
    }
    let cache = process::reporter().settings.cache.as_ref()?;
    let folder = cache.join("sources").join(format!("{:016x}", FxBuildHasher.hash_one(source)));
    let path = folder.join(name.file_name().unwrap_or("kernel.cu".as_ref()));
    std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, source)).ok()?;
    CString::new(path.into_os_string().into_encoded_bytes()).ok()
}

pub mod nvrtc {
    use super::{In, Options, Text, lasting_name, with_option};

    crate::libraries::wrappers! {
        fn nvrtcCreateProgram(program: u64, source: Text, name: Text, count: i32, headers: u64, header_names: u64) {
            let lasting = lasting_name(source, name);
            let name = lasting.as_ref().map_or(name, |name| In::lend(name.as_bytes_with_nul()).text());
            original::nvrtcCreateProgram(program, source, name, count, headers, header_names)
        };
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
