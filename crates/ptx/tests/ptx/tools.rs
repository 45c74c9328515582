//! Runs nvcc and ptxas.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use toolchain::Toolchain;
use warpgrind_ptx::{Function, Module};

pub const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
pub const DIALECTS: &str = include_str!("data/dialects.ptx");
pub static FEATURES: LazyLock<String> = LazyLock::new(|| compile("-lineinfo"));
pub static FEATURES_CUBIN: LazyLock<Vec<u8>> = LazyLock::new(|| assemble(&FEATURES, &["-lineinfo"]).0);

/// A path that no other test uses.
pub fn scratch(extension: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ptx-{}.{extension}", NEXT.fetch_add(1, Ordering::Relaxed)))
}

/// Returns what the tool wrote to standard error.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{command:?}: {messages}");
    messages
}

pub fn compile(flag: &str) -> String {
    let output = scratch("ptx");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ptx/data/features.cu");
    run(Toolchain::required().tool("nvcc").args(["-arch=sm_90", "-ptx", flag, source, "-o"]).arg(&output));
    std::fs::read_to_string(output).unwrap()
}

/// The cubin, and ptxas's account of it.
pub fn assemble(text: &str, flags: &[&str]) -> (Vec<u8>, String) {
    let (input, output) = (scratch("ptx"), scratch("cubin"));
    std::fs::write(&input, text).unwrap();
    let architecture = if text.contains("sm_90a") { "-arch=sm_90a" } else { "-arch=sm_90" };
    let account = run(Toolchain::required()
        .tool("ptxas")
        .args([architecture, "-v"])
        .args(flags)
        .arg(input)
        .arg("-o")
        .arg(&output));
    (std::fs::read(output).unwrap(), account)
}

/// A fatbin with the features as PTX and as a cubin.
pub fn fatbin(flags: &[&str]) -> Vec<u8> {
    let (ptx, cubin, output) = (scratch("ptx"), scratch("cubin"), scratch("fatbin"));
    std::fs::write(&ptx, &*FEATURES).unwrap();
    std::fs::write(&cubin, &*FEATURES_CUBIN).unwrap();
    run(Toolchain::required()
        .tool("fatbinary")
        .args(flags)
        .arg(format!("--create={}", output.display()))
        .arg(format!("--image3=kind=elf,sm=90,file={}", cubin.display()))
        .arg(format!("--image3=kind=ptx,sm=90,file={}", ptx.display())));
    std::fs::read(output).unwrap()
}

pub const PLAIN: &[&str] = &["--compress=false"];
pub const LZ4: &[&str] = &["--compress-all", "--compress-mode=speed"];
pub const ZSTD: &[&str] = &["--compress-all", "--compress-mode=size"];

pub fn function<'a>(module: &'a Module, name: &str) -> &'a Function {
    &module[module.function_named(name).unwrap()]
}

/// The function and the line of each frame of the first global load in the kernel `inlined`.
pub fn frames_of_inlined_load(module: &Module) -> Vec<(String, u32)> {
    let kernel = function(module, "inlined");
    let load = kernel.instructions().find(|it| it.mnemonic() == "ld.global.u32").unwrap();
    let frames = module.frames(kernel, load.location.unwrap());
    frames
        .inspect(|it| assert!(it.file.ends_with("data/features.cu")))
        .map(|it| (it.function.into(), it.line))
        .collect()
}

pub fn marked_frames() -> Vec<(String, u32)> {
    let line =
        |mark| include_str!("data/features.cu").lines().position(|line| line.ends_with(mark)).unwrap() as u32 + 1;
    vec![
        ("_Z5innerPKi".into(), line("INNER")),
        ("_Z5outerPKi".into(), line("OUTER")),
        ("inlined".into(), line("KERNEL")),
    ]
}
