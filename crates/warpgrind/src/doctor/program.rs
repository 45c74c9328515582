//! What a program holds, which back ends can check it, and the flags that would mend each lack.

use super::driver::Driver;
use super::stripped::StrippedRuntime;
use super::{Sheet, refusals};
use crate::binary::{Binary, Runtime, WSL_STEPS};
use crate::diagnose::fatal_error::{KEEP_SYMBOLS, fetch_runtime_help};
use crate::machine;
use crate::text::{counted, listed};
use anyhow::Result;
use std::collections::BTreeSet;
use std::path::PathBuf;

pub struct Program {
    pub path: PathBuf,
    pub binary: Binary,
    pub stripped: Option<StrippedRuntime>,
}

impl Program {
    pub fn examine(path: PathBuf, may_fetch: bool) -> Result<Program> {
        let binary = Binary::read(&path)?;
        let is_stripped = binary.runtime == Runtime::StaticStripped;
        let stripped = if is_stripped { Some(StrippedRuntime::identify(&path, may_fetch)?) } else { None };
        Ok(Program { path, binary, stripped })
    }
}

pub fn describe(program: &Program, driver: Option<&Driver>, sheet: &mut Sheet) {
    let binary = &program.binary;
    let release = program.stripped.as_ref().and_then(|runtime| runtime.release);
    sheet.fact("format", if binary.for_windows { "Windows" } else { "Linux" });
    if binary.for_windows {
        sheet.remedy(format!("warpgrind checks Linux programs; {WSL_STEPS}"));
    } else {
        describe_runtime(program, sheet);
    }
    describe_code(binary, driver, sheet);

    let code = &binary.code;
    let either = if binary.for_windows {
        Some("it is a Windows program")
    } else if !binary.accepts_preload {
        Some("it is linked statically or is set-user-ID")
    } else if code.damage.is_some() {
        Some("its device code is damaged")
    } else if code.modules > 0 && code.modules_with_ptx == 0 {
        Some("it has no PTX")
    } else if matches!(binary.runtime, Runtime::Shared(..11)) {
        Some("its runtime is too old")
    } else {
        None
    };
    let stripped = match &program.stripped {
        _ if release.is_some_and(|(major, _)| major < 11) => Some("its runtime is too old"),
        Some(StrippedRuntime { source: None, .. }) => Some("its stripped runtime is not recognised"),
        _ => None,
    };
    let able = match code.modules {
        0 => "depends on the code that it loads",
        modules if code.modules_with_ptx < modules => "can check the kernels that have PTX",
        _ => "can check it",
    };
    let cannot = |why| format!("cannot check it: {why}");
    if let Some(why) = either.or(stripped) {
        sheet.fact("virtual GPU", cannot(why));
    } else {
        let refusals = refusals::find(program);
        let has_refusals = refusals.as_ref().is_ok_and(|lines| !lines.is_empty());
        sheet.fact("virtual GPU", if has_refusals { "stops if the program reaches any of these" } else { able });
        refusals::describe(&refusals, sheet);
    }
    sheet.fact("real GPU", either.or(machine::why_no_gpu()).map_or(able.into(), cannot));
}

fn describe_runtime(program: &Program, sheet: &mut Sheet) {
    let binary = &program.binary;
    match binary.runtime {
        Runtime::None => sheet.fact("runtime", "none of its own"),
        Runtime::Static => sheet.fact("runtime", "static, with symbols"),
        Runtime::StaticStripped => {
            let runtime = program.stripped.as_ref();
            let release = runtime.and_then(|it| it.release).map(|(major, minor)| format!(", CUDA {major}.{minor}"));
            sheet.fact("runtime", format!("static and stripped{}", release.unwrap_or_default()));
            if let Some((archive, _)) = runtime.and_then(|it| it.source.as_ref()) {
                sheet.fact("its archive", archive.display().to_string());
            } else {
                sheet.fact("its archive", "not found");
                sheet.remedy(fetch_runtime_help(&program.path));
                sheet.remedy(KEEP_SYMBOLS);
            }
        }
        Runtime::Shared(major) => {
            sheet.fact("runtime", format!("shared, CUDA {major}"));
            if major < 11 {
                sheet.remedy("rebuild it with CUDA 11 or later");
            }
        }
    }
    sheet.fact("host lines", if binary.has_host_lines { "yes" } else { "no; reports name host functions only" });
    if !binary.has_host_lines {
        sheet.remedy("nvcc or nvfortran `-g`, CMake `-DCMAKE_BUILD_TYPE=RelWithDebInfo`");
    }
}

fn describe_code(binary: &Binary, driver: Option<&Driver>, sheet: &mut Sheet) {
    let code = &binary.code;
    if let Some(damage) = &code.damage {
        sheet.fact("device code", format!("damaged: {damage}"));
        return sheet.remedy("rebuild the program, or copy it again");
    }
    if code.modules == 0 {
        return sheet.fact("device code", "none; it may load libraries or compile kernels as it runs");
    }
    let names =
        |prefix: &str, numbers: &BTreeSet<u32>| listed(numbers.iter().map(|number| format!("{prefix}_{number}")));
    let share = |count: usize, none: &str, all: String| match count {
        0 => none.to_owned(),
        _ if count < code.modules => format!("in {count} of {}", counted(code.modules, "module")),
        _ => all,
    };
    let language = if binary.is_fortran { ", from Fortran" } else { "" };
    sheet.fact(
        "device code",
        format!("{} in {}{language}", counted(code.kernels, "kernel"), counted(code.modules, "module")),
    );
    sheet.fact("machine code", if code.cubins.is_empty() { "none".into() } else { names("sm", &code.cubins) });
    let ptx =
        if code.ptx.is_empty() { "kept in the cubins' line information".into() } else { names("compute", &code.ptx) };
    sheet.fact("PTX", share(code.modules_with_ptx, "none", ptx));
    if code.modules_with_ptx < code.modules {
        let number = code.cubins.last().unwrap_or(&90);
        sheet.remedy(format!("nvcc `-arch=sm_{number}`, nvfortran `-gpu=cc{number}`, CMake `-DCMAKE_CUDA_ARCHITECTURES={number}` (without `-real`)"));
    }
    sheet.fact(
        "device lines",
        share(code.modules_with_lines, "no; reports name the kernel and the PTX line only", "yes".into()),
    );
    if code.modules_with_lines < code.modules {
        sheet.remedy("nvcc `-lineinfo`, nvfortran `-gpu=lineinfo`, CMake `-DCMAKE_CUDA_FLAGS=-lineinfo`");
    }

    let Some(driver) = driver else { return };
    for device in driver.gpus.iter().filter_map(|gpu| gpu.architecture).collect::<BTreeSet<_>>() {
        let has_cubin = code.cubins.iter().any(|&built| built / 10 == device / 10 && built <= device);
        if !has_cubin && code.ptx.first().is_none_or(|&oldest| oldest > device) {
            sheet.fact("mismatch", format!("no code in it runs on this machine's sm_{device} (error 209)"));
            sheet.remedy(format!(
                "nvcc `-arch=sm_{device}`, nvfortran `-gpu=cc{device}`, CMake `-DCMAKE_CUDA_ARCHITECTURES={device}`"
            ));
        }
    }
    if code.newest_ptx_version.zip(driver.cuda).is_some_and(|(version, cuda)| version > ptx::newest_version(cuda)) {
        sheet.fact("mismatch", "its PTX is newer than the driver, so only its machine code can run (error 222)");
        sheet.remedy("a kernel that needs the newer PTX goes unchecked; update the driver, or use an older toolkit");
    }
}
