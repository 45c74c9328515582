//! Builds CUDA programs and runs warpgrind on them.
//!
//! ```text
//! let run = build("programs/streams.cu", &["-O2"]).check(&["--checks", "race"], &["scenario"]);
//! assert_eq!(run.kinds(), ["stream-race"]);
//! ```

use findings::Report;
use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;
use toolchain::Toolchain;

pub const WARPGRIND: &str = env!("CARGO_BIN_EXE_warpgrind");

/// A path below `tests/`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// Whether a test can drive `tool`. Under `.ci/run` a missing one is a failure.
pub fn installed(tool: &str) -> bool {
    let found = which::which(tool).is_ok();
    assert!(found || env::var_os("WARPGRIND_TEST_ALL").is_none(), "{tool} is not installed");
    found
}

/// The folder of a Python package, or a module's file, if it is installed. Under `.ci/run` a missing one is a failure.
pub fn python_package(name: &str) -> Option<String> {
    let find = format!("import importlib.util as u; spec = u.find_spec({name:?})");
    let script = find + "; print((spec.submodule_search_locations or [spec.origin])[0], end='')";
    let found = finish(Command::new("python3").args(["-c", &script]));
    assert!(found.code == 0 || env::var_os("WARPGRIND_TEST_ALL").is_none(), "{name} is not installed");
    (found.code == 0).then_some(found.stdout)
}

/// A built program. It lies in `folder`, beside a copy of its source, so reports name the source without a path.
pub struct Program {
    pub path: PathBuf,
    pub folder: PathBuf,
}

/// Builds a source below `tests/` with `-g -lineinfo` and `flags`.
pub fn build(source: &str, flags: &[&str]) -> Program {
    build_plain(source, &[&["-g", "-lineinfo"], flags].concat())
}

/// Builds with only `flags`. Results are kept in the user's cache, by the source, the headers beside it that it
/// names, the flags and the compiler.
pub fn build_plain(source: &str, flags: &[&str]) -> Program {
    build_with(Toolchain::required(), source, flags)
}

/// Builds the batch that a generator in `random` writes for `count` seeds from `first` on.
pub fn build_random(generator: &str, first: u32, count: u32, flags: &[&str]) -> Program {
    let seeds = [first, count].map(|number| number.to_string());
    let generated = finish(Command::new("python3").arg(fixture("random").join(generator)).args(seeds));
    assert_eq!(generated.code, 0, "{}", generated.stderr);
    let folder = scratch();
    let source = folder.path().join("random.cu");
    fs::write(&source, generated.stdout).unwrap();
    build_plain(source.to_str().unwrap(), &[&["-arch=compute_90", "-code=compute_90"], flags].concat())
}

pub fn build_with(toolchain: &Toolchain, source: &str, flags: &[&str]) -> Program {
    let source = fixture(source);
    let text = fs::read_to_string(&source).unwrap();
    let headers = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
    let names = [source.file_name().unwrap().to_str().unwrap()].into_iter().chain(headers);
    let files: Vec<_> = names.map(|name| (name, fs::read(source.with_file_name(name)).unwrap())).collect();
    let mut hasher = DefaultHasher::new();
    (&files, flags, &toolchain.nvcc, toolchain.version).hash(&mut hasher);
    let folder = toolchain::cache_folder().unwrap().join("tests").join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let folder = folder.canonicalize().unwrap();
    let path = folder.join(source.file_stem().unwrap());

    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !path.exists() {
        for (file, bytes) in files.iter().map(|(name, bytes)| (folder.join(name), bytes)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
        }
        let mut nvcc = Command::new(&toolchain.nvcc);
        nvcc.current_dir(&folder).args(["-w", "-o", "draft"]).arg(files[0].0).args(flags);
        let output = nvcc.args(toolchain.link_flags(&folder).unwrap()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(folder.join("draft"), &path).unwrap();
    }
    Program { path, folder }
}

/// The binary, on the virtual GPU unless `--backend` says otherwise.
pub fn warpgrind() -> Command {
    let mut command = Command::new(WARPGRIND);
    command.env("WARPGRIND_OPTIONS", "--backend cpu").env("NO_COLOR", "1").stdin(Stdio::null());
    command
}

/// The binary, with the back end for a real GPU on a simulated one.
pub fn warpgrind_on_gpu() -> Command {
    let runtime =
        build_plain("simulated_gpu/runtime.cpp", &["-shared", "-Xcompiler=-fPIC", "-cudart=none", &driver_flag()]);
    let mut tool = warpgrind();
    tool.env("WARPGRIND_OPTIONS", "--backend gpu").env("WARPGRIND_SIMULATED_GPU", runtime.path);
    tool
}

impl Program {
    /// Runs it under warpgrind.
    pub fn check(&self, options: &[&str], arguments: &[&str]) -> Run {
        check(&self.folder, &[options, &[&self.command()], arguments].concat())
    }

    /// The same with the back end for a real GPU, on a simulated one.
    pub fn check_on_gpu(&self, options: &[&str], arguments: &[&str]) -> Run {
        check_with(warpgrind_on_gpu(), &self.folder, &[options, &[&self.command()], arguments].concat())
    }

    fn command(&self) -> String {
        format!("./{}", self.path.file_name().unwrap().display())
    }
}

/// Links against the stand-in for the driver, since none need be installed.
pub fn driver_flag() -> String {
    let stub = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libcuda.so");
    let (_, bytes) = stubs::files().into_iter().find(|(name, _)| *name == "libcuda.so").unwrap();
    static WRITTEN: std::sync::Once = std::sync::Once::new();
    WRITTEN.call_once(|| fs::write(&stub, bytes).unwrap());
    format!("-Xlinker={}", stub.display())
}

/// Runs `warpgrind --json FILE WORDS...` in `folder`.
pub fn check(folder: &Path, words: &[&str]) -> Run {
    check_with(warpgrind(), folder, words)
}

fn check_with(mut tool: Command, folder: &Path, words: &[&str]) -> Run {
    let scratch = scratch();
    let json = scratch.path().join("report.json");
    let done = finish(tool.current_dir(folder).arg("--json").arg(&json).args(words));
    assert!(json.exists(), "no report:\n{}", done.stderr);
    Run { report: read_report(&json), code: done.code, stdout: done.stdout, stderr: done.stderr }
}

pub fn read_report(path: &Path) -> Report {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[derive(Debug)]
pub struct Finished {
    /// The exit code, or the signal's number negated.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Finished {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Finished { code: output.status.code().unwrap_or_else(|| -output.status.signal().unwrap()), stdout, stderr }
    }
}

pub fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

#[derive(Debug)]
pub struct Run {
    /// The exit code, or the signal's number negated.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: Report,
}

impl Run {
    pub fn kinds(&self) -> Vec<&'static str> {
        self.report.findings.iter().map(|finding| finding.kind.name()).collect()
    }

    /// No finding, exit code 0, and the program's last word is "ok".
    #[track_caller]
    pub fn assert_clean(&self) {
        let passed = self.code == 0 && self.kinds().is_empty() && self.stdout.split_whitespace().last() == Some("ok");
        assert!(passed, "exit code {}\n{}{}", self.code, self.stdout, self.stderr);
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// Compares `text` with a file below `tests/`, addresses aside. `SNAPSHOTS=overwrite` writes the file instead.
#[track_caller]
pub fn assert_blessed(path: &str, text: &str) {
    let Toolchain { nvcc, version } = Toolchain::required();
    // Other compilers give other register counts and frame sizes.
    if *version != Some((13, 0)) {
        let problem = format!("{path} is compared only with nvcc 13.0, and {} is not that", nvcc.display());
        assert!(env::var_os("WARPGRIND_TEST_ALL").is_none(), "{problem}");
        return eprintln!("{problem}");
    }
    let text = regex_lite::Regex::new("0x[0-9a-f]{9,}").unwrap().replace_all(text, "ADDRESS");
    snapbox::assert_data_eq!(&*text, snapbox::Data::read_from(&fixture(path), None).raw());
}
