//! Runs the back end for a real GPU on top of the virtual one, so that it can be tested where there is no GPU.
//!
//! The virtual GPU, with its checks off, serves the Driver API under the usual hooks. A library of the tests serves
//! the Runtime API on top of that.

use super::runtime_api;
use crate::abi;
use crate::attach::{self, ElfFile, Function};
use crate::process::{Process, reporter};
use findings::{Backend, Settings};
use host::Reporter;
use std::ffi::CString;
use std::sync::LazyLock;

/// The virtual GPU's own reporter. It has no channel, so the program hears only of the back end above it.
pub fn silent_reporter() -> &'static Reporter {
    static SILENT: LazyLock<Reporter> = LazyLock::new(|| {
        let settings = Settings {
            backend: Backend::Cpu,
            checks: Vec::new(),
            gpu_count: 2,
            run_repeats: true,
            channel: "/dev/null".into(),
            simulated_runtime: reporter().settings.simulated_runtime.clone(),
            ..Settings::default()
        };
        Reporter::new(settings, &Process)
    });
    &SILENT
}

pub fn is_on() -> bool {
    reporter().settings.simulated_runtime.is_some()
}

pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    if file.name().starts_with("libcuda.so") || file.name().starts_with("libnvidia-ml.so") {
        attach::attach_virtual_gpu(file)?;
        // The virtual GPU keeps no log, takes PTX of any version, has no waits for values and exports no memory, so the
        // tests' library stands in for those.
        let functions = file.functions(&["cuLogs", "cuModuleLoadDataEx", "cuStreamWaitValue32", "cuIpcGetMemHandle"]);
        return attach::redirect(functions.iter().filter_map(|it| Some((it, simulated(it.name)?))).collect());
    }
    crate::libraries::served::attach(file)?;
    if !file.may_define("__cudaRegisterFatBinary") {
        return Ok(());
    }
    let functions = file.functions(&["cuda", "__cuda"]);
    attach::redirect(functions.iter().filter_map(|function| Some((function, replacement(function)?))).collect())
}

fn replacement(function: &Function) -> Option<usize> {
    let refusal = abi::refusal_of(function.name)?;
    match simulated(function.name) {
        None => Some(refusal),
        Some(real) if runtime_api::is_watched(function) => runtime_api::watched(function, real),
        real => real,
    }
}

/// What the tests' library has in place of the function.
fn simulated(name: &str) -> Option<usize> {
    let name = CString::new(format!("simulated_{name}")).ok()?;
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|&address| address != 0)
}
