//! Builds each stand-in with the C compiler that links Rust programs anyway.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=names");
    if env::var_os("CARGO_FEATURE_LIBRARIES").is_some() {
        build("libcudart.so.12", include_str!("names/runtime.txt"));
        build("libcudart.so.13", include_str!("names/runtime.txt"));
        build("libcuda.so.1", include_str!("names/driver.txt"));
    }
}

fn build(library: &str, names: &str) {
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let folder = Path::new(&folder);
    // Each function leaves room for the jump that replaces it, and fails as "unknown error" until then.
    let source: String = names
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(|name| format!("__attribute__((aligned(32))) int {name}(void) {{ return 999; }}\n"))
        .collect();
    fs::write(folder.join("stub.c"), source).expect("OUT_DIR is writable");
    fs::write(folder.join("stub.map"), format!("{library} {{ global: *; }};")).expect("OUT_DIR is writable");
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .current_dir(folder)
        .args(["-shared", "-fPIC", "-s", "-fno-asynchronous-unwind-tables", "-Wl,--version-script=stub.map"])
        .args([&format!("-Wl,-soname,{library}"), "-o", library, "stub.c"])
        .status()
        .expect("a C compiler is on PATH");
    assert!(status.success(), "cannot build {library}");
}
