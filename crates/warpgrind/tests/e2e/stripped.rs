//! A static runtime without symbols is recognised by the archive that it came from.

use crate::command_line::scenarios;
use crate::harness::*;
use crate::newest_toolkit::NEWEST;
use object::{Object, ObjectSymbol};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn strip(original: &Path, flags: &[&str], copy: PathBuf) -> String {
    assert!(Command::new("strip").args(flags).arg(original).arg("-o").arg(&copy).status().unwrap().success());
    copy.to_str().unwrap().into()
}

fn library() -> Program {
    build("programs/guest.cu", &["-shared", "-Xcompiler=-fPIC"])
}

#[test]
fn an_executable_gets_the_same_findings() {
    let (program, folder) = (scenarios(), scratch());
    let bare = strip(&program.path, &[], folder.path().join("bare"));
    let with_lines = strip(&program.path, &["--keep-section=.debug_*"], folder.path().join("lines"));
    let without_locals = strip(&program.path, &["--discard-all"], folder.path().join("globals"));
    for copy in [&bare, &with_lines, &without_locals] {
        check(&program.folder, &[copy, "clean"]).assert_clean();
        assert_eq!(check(&program.folder, &[copy, "overrun"]).kinds(), ["out-of-bounds"]);
    }
    let lines = |run: Run| -> Vec<_> {
        run.report.findings[0].explanation.locations.iter().map(|location| location.frame.line).collect()
    };
    assert_eq!(lines(check(&program.folder, &[&with_lines, "overrun"])), lines(program.check(&[], &["overrun"])));
    assert_has(&finish(warpgrind().args(["doctor", &bare])).stdout, &["static and stripped", "GPU   can check it"]);
}

#[test]
fn a_library_can_be_loaded_twice() {
    let folder = scratch();
    let stripped = strip(&library().path, &[], folder.path().join("module.so"));
    let run = build("programs/guest.cu", &[]).check(&[], &["loaded_twice", &stripped]);
    run.assert_clean();
    assert_eq!(run.report.launches.checked, 2);
}

/// A stripped copy whose runtime differs from every archive in one bit.
fn with_unknown_runtime(original: &Path, copy: PathBuf) -> String {
    let mut bytes = fs::read(original).unwrap();
    // Code lies at the offset that is its address.
    let function = object::File::parse(&*bytes).unwrap().symbol_by_name("cudaGraphClone").unwrap().address();
    bytes[function as usize] ^= 1;
    let draft = copy.with_extension("draft");
    fs::write(&draft, bytes).unwrap();
    strip(&draft, &[], copy)
}

#[test]
fn an_unknown_runtime_stops_the_program_only_if_it_is_called() {
    let (guest, folder) = (build("programs/guest.cu", &[]), scratch());
    let idle = build("programs/scenarios.cu", &["-shared", "-Xcompiler=-fPIC"]);
    let idle = with_unknown_runtime(&idle.path, folder.path().join("idle.so"));
    check(&guest.folder, &["env", &format!("LD_PRELOAD={idle}"), "./guest", "compute"]).assert_clean();

    let called = with_unknown_runtime(&library().path, folder.path().join("called.so"));
    let run = guest.check(&[], &["loaded_twice", &called]);
    assert_eq!(run.code, 87, "{}", run.stderr);
    assert_has(&run.stderr, &["static CUDA runtime and no symbols", "doctor --fetch-runtime", "-cudart shared"]);
    assert_has(&finish(warpgrind().args(["doctor", &called])).stdout, &["its stripped runtime is not recognised"]);
}

#[test]
fn another_version_is_fetched_on_request() {
    let folder = scratch();
    let program = strip(&build_with(&NEWEST, "programs/new_function.cpp", &[]).path, &[], folder.path().join("app"));
    let with_empty_cache = |words: &[&str]| finish(warpgrind().env("XDG_CACHE_HOME", folder.path()).args(words));
    let fetched = with_empty_cache(&["doctor", "--fetch-runtime", &program]);
    assert_eq!(fetched.code, 0, "{}", fetched.stderr);
    assert_has(&fetched.stdout, &["static and stripped, CUDA 13.5", "libcudart_static.a"]);
    let run = with_empty_cache(&[&program]);
    assert_eq!((run.code, &*run.stdout), (0, "ok\n"), "{}", run.stderr);
}
