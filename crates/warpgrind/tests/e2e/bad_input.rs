//! What cannot be checked gets one message with the remedy, and `doctor` says the same beforehand.

use crate::command_line::scenarios;
use crate::harness::*;
use findings::Status;
use object::{Object, ObjectSection};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

#[track_caller]
fn assert_refused(folder: &Path, words: &[&str], code: i32, parts: &[&str]) {
    let run = check(folder, words);
    assert_eq!((run.code, run.report.status, run.report.failures.len()), (code, Status::Failed, 1), "{}", run.stderr);
    assert_has(&run.stderr, parts);
}

fn doctor(program: &Path) -> String {
    finish(warpgrind().arg("doctor").arg(program)).stdout
}

/// Another process writes the file: one that we had open for writing might leak into a concurrent fork, and then
/// could not be executed.
fn write_program(path: &Path, bytes: impl AsRef<[u8]>) {
    let draft = path.with_extension("draft");
    fs::write(&draft, bytes).unwrap();
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    assert!(Command::new("cp").arg(draft).arg(path).status().unwrap().success());
}

#[test]
fn a_missing_program_or_source() {
    let folder = scratch();
    fs::write(folder.path().join("app.cu"), "").unwrap();
    for (name, words) in [("./app", "warpgrind ./app.cu"), ("other.cu", "there is no source file `other.cu`")] {
        let done = finish(warpgrind().current_dir(&folder).arg(name));
        assert_eq!(done.code, 2);
        assert_has(&done.stderr, &["there is no ", words]);
    }
}

#[test]
fn a_windows_program() {
    let folder = scratch();
    fs::write(folder.path().join("app.exe"), b"MZ\x90\0").unwrap();
    assert_refused(folder.path(), &["app.exe"], 87, &["is a Windows program", "wsl --install"]);
}

#[test]
fn a_static_program_with_no_kernels_of_its_own() {
    let folder = scratch();
    fs::write(folder.path().join("main.cpp"), "extern \"C\" void __cudaRegisterFatBinary() {} int main() {}").unwrap();
    assert!(
        Command::new("g++").current_dir(&folder).args(["-static", "-oapp", "main.cpp"]).status().unwrap().success()
    );
    assert_refused(folder.path(), &["./app"], 87, &["is linked statically"]);
}

#[test]
fn a_program_without_ptx() {
    let program = build_plain("programs/scenarios.cu", &["-gencode=arch=compute_90,code=sm_90"]);
    assert_refused(&program.folder, &["./scenarios"], 87, &["has only machine code (sm_90)", "-arch=sm_90"]);
    assert_has(
        &doctor(&program.path),
        &["cannot check it: it has no PTX", "-gpu=lineinfo", "CMAKE_CUDA_ARCHITECTURES=90"],
    );
}

#[test]
fn a_damaged_fatbin() {
    let mut bytes = fs::read(scenarios().path).unwrap();
    let (start, size) =
        object::File::parse(&*bytes).unwrap().section_by_name(".nv_fatbin").unwrap().file_range().unwrap();
    let section = &mut bytes[start as usize..][..size as usize];
    let magic = ptx::FATBIN_MAGIC.to_le_bytes();
    let fatbins: Vec<usize> = (0..section.len()).filter(|&at| section[at..].starts_with(&magic)).collect();
    // The size of each fatbin's first payload.
    fatbins.iter().for_each(|at| section[at + 24..at + 32].fill(0x7f));
    let folder = scratch();
    write_program(&folder.path().join("app"), bytes);
    assert_refused(folder.path(), &["./app"], 87, &["device code is damaged"]);
    assert_has(&doctor(&folder.path().join("app")), &["cannot check it: its device code is damaged"]);
}

#[test]
fn a_runtime_older_than_cuda_11() {
    let folder = scratch();
    fs::write(folder.path().join("main.cpp"), "int main() {}").unwrap();
    let build =
        "g++ -shared -o old.so -Wl,-soname,libcudart.so.10.2 main.cpp && g++ -o app main.cpp -Wl,--no-as-needed old.so";
    assert!(Command::new("sh").current_dir(&folder).args(["-c", build]).status().unwrap().success());
    assert_refused(folder.path(), &["./app"], 87, &["was built with CUDA 10", "CUDA 11 or later"]);
}

#[test]
fn doctor_describes_a_good_program() {
    assert_has(
        &doctor(&scenarios().path),
        &["4 kernels in 1 module", "device lines  yes", "virtual GPU   can check it"],
    );
}

#[test]
fn doctor_lists_what_would_be_refused() {
    let expected = "virtual GPU   stops if the program reaches any of these
  refused       `cudaGraphicsUnregisterResource`
                the instruction `multimem.st.relaxed.sys.b32`, in `broadcast`
  real GPU";
    for flag in ["-cudart=static", "-cudart=shared", "-rdc=true", "-Xlinker=--strip-all"] {
        let program = build_plain("programs/would_be_refused.cu", &["-arch=sm_90", flag]);
        assert_has(&doctor(&program.path), &[expected]);
        program.check(&[], &[]).assert_clean();
    }
}

#[test]
fn doctor_names_what_is_not_served_of_closed_libraries() {
    let folder = scratch();
    let calls = "cublasSgemm_v2(), cublasLtMatmul(), cufftExecC2C(), cusparseCreate(), cusparseSpMV()";
    fs::write(folder.path().join("main.c"), format!("int {calls}; int main() {{ {calls}; }}")).unwrap();
    fs::write(folder.path().join("empty.c"), "").unwrap();
    let build = "for name in nppc curand cublas cublasLt cufft cusparse; do gcc -shared -o lib$name.so.13 empty.c; done \
        && gcc -shared -fPIC -o app main.c -Wl,--no-as-needed lib*";
    assert!(Command::new("sh").current_dir(&folder).args(["-c", build]).status().unwrap().success());
    let expected = "refused       the calls of NPP\n                `cusparseSpMV`\n  real GPU";
    assert_has(&doctor(&folder.path().join("app")), &[expected]);
}

#[test]
fn doctor_finds_a_watchdog_and_an_old_driver() {
    let (program, folder) = (scenarios(), scratch());
    let table = "472.12, GeForce 940MX, 2048 MiB, Enabled, 5.0";
    let script = format!("#!/bin/sh\nif [ $# = 0 ]; then echo '| CUDA Version: 11.4 |'; else echo '{table}'; fi\n");
    write_program(&folder.path().join("nvidia-smi"), script);
    let path = std::env::join_paths([folder.path(), toolchain::Toolchain::required().nvcc.parent().unwrap()]).unwrap();
    let sheet = finish(warpgrind().env("PATH", path).arg("doctor").arg(program.path)).stdout;
    assert_has(
        &sheet,
        &[
            "GeForce 940MX, sm_50",
            "watchdog      yes",
            "the driver supports only CUDA 11.4",
            "PTX is newer than the driver",
        ],
    );
}
