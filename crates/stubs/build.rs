//! Builds each stand-in with the C compiler that links Rust programs anyway.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=names");
    if env::var_os("CARGO_FEATURE_LIBRARIES").is_some() {
        build("libcudart.so.11.0", include_str!("names/runtime.txt"), 11080);
        build("libcudart.so.12", include_str!("names/runtime.txt"), 12090);
        build("libcudart.so.13", include_str!("names/runtime.txt"), 13000);
        build("libcuda.so.1", include_str!("names/driver.txt"), 13000);
        build("libnvidia-ml.so.1", include_str!("names/nvml.txt"), 13000);
    }
}

fn build(library: &str, names: &str, version: u32) {
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let folder = Path::new(&folder);
    // Each function leaves room for the jump that replaces it, and fails as "unknown error" until then.
    let define = |name| {
        let rest = match name {
            // Every runtime answers this by itself.
            "cudaRuntimeGetVersion" => format!("(int *version) {{ return version ? *version = {version}, 0 : 1; }}"),
            _ => "(void) { return 999; }".into(),
        };
        format!("__attribute__((aligned(32))) int {name}{rest}\n")
    };
    // Room for the names of functions that are newer than these.
    let spare_count = if library.starts_with("libcudart") { 256 } else { 0 };
    let spares: Vec<_> = (0..spare_count).map(|number| format!("spare_{number:090}")).collect();
    let names = names.lines().filter_map(|line| line.split(' ').next()).chain(spares.iter().map(String::as_str));
    let source: String = names.map(define).collect();
    fs::write(folder.join("stub.c"), source).expect("OUT_DIR is writable");
    // The runtime's symbols have its file's name as their version. NVML's have none.
    let symbol_version = if library.starts_with("libcuda") { library } else { "" };
    fs::write(folder.join("stub.map"), format!("{symbol_version} {{ global: *; }};")).expect("OUT_DIR is writable");
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .current_dir(folder)
        .args(["-shared", "-fPIC", "-s", "-fno-asynchronous-unwind-tables", "-Wl,--version-script=stub.map"])
        // Unlike GNU's table, this one does not fix the order of the symbols, so they can be renamed.
        .args(if spares.is_empty() { None } else { Some("-Wl,--hash-style=sysv") })
        .args([&format!("-Wl,-soname,{library}"), "-o", library, "stub.c"])
        .status()
        .expect("a C compiler is on PATH");
    assert!(status.success(), "cannot build {library}");
}
