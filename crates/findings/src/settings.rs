//! The options that the parent passes down to every checked process.

use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::path::PathBuf;

/// The environment variable that holds [`Settings`] as JSON. Without it the preloaded library does nothing.
pub const SETTINGS_VARIABLE: &str = "WARPGRIND_SETTINGS";

/// The environment variable that turns on the log, as `env_logger` reads it.
pub const LOG_VARIABLE: &str = "WARPGRIND_LOG";

/// The environment variable that holds the name of CTest's test.
pub const TEST_VARIABLE: &str = "WARPGRIND_TEST";

/// The [`ListedTest`]s, as JSON in the channel's folder.
pub const TESTS_FILE: &str = "tests";

/// The device models of the virtual GPU.
pub const MODELS: [&str; 9] = ["h100", "h200", "a100", "t4", "rtx4090", "rtx5090", "940mx", "gtx280", "c1060"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Memory,
    Init,
    Race,
    Sync,
    Hang,
    Api,
    Leak,
    Numeric,
}

impl Check {
    pub const ALL: [Check; 8] =
        [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Hang, Check::Api, Check::Leak, Check::Numeric];

    /// As `--checks` and reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Check::Memory => "memory",
            Check::Init => "init",
            Check::Race => "race",
            Check::Sync => "sync",
            Check::Hang => "hang",
            Check::Api => "api",
            Check::Leak => "leak",
            Check::Numeric => "numeric",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Cpu,
    Gpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The folder through which events reach the parent.
    #[serde(with = "crate::any_path")]
    pub channel: PathBuf,
    /// The parent's descriptor of the channel's file, under /proc. It serves once the program has removed the folder.
    pub channel_link: PathBuf,
    /// A random number, which tells this run's channel from any other file.
    pub run: u64,
    /// The library to preload.
    #[serde(with = "crate::any_path")]
    pub library: PathBuf,
    /// The folder of the stand-ins for libcudart and libcuda.
    #[serde(with = "crate::any_path")]
    pub stubs: PathBuf,
    /// The copies of `libcudart_static.a` by which a stripped runtime may be recognised. Their paths are UTF-8.
    pub runtime_archives: Vec<PathBuf>,
    /// The process that reads the channel. Its child ends when it does.
    #[serde(default)]
    pub parent: u32,
    /// Where rewritten modules may be kept between runs.
    #[serde(with = "crate::any_path::optional")]
    pub cache: Option<PathBuf>,
    pub backend: Backend,
    pub checks: Vec<Check>,
    /// One of [`MODELS`].
    pub model: String,
    pub gpu_count: u32,
    /// By default, the cores that the process may use.
    pub jobs: Option<usize>,
    pub seed: u64,
    pub max_steps: Option<u64>,
    pub kernel_timeout_ms: Option<u64>,
    /// A `regex-lite` pattern, searched for in a kernel's mangled and demangled names.
    pub kernel: Option<String>,
    /// `launch_skip` and `launch_count` count the launches of one process that match `kernel`.
    pub launch_skip: u64,
    pub launch_count: Option<u64>,
    /// The run ends once this many launches have been checked, over all processes.
    pub stop_after: Option<u64>,
    /// The virtual GPU runs a launch even if it exactly repeats an earlier one.
    pub run_repeats: bool,
    /// Without them, every access goes through the plain, exact detectors.
    pub fast_paths: bool,
    /// Processes send [`crate::Event::Stats`].
    pub stats: bool,
    pub keep_going: bool,
    /// On the virtual GPU, autotuners run each of their configurations, and not only one.
    pub all_configs: bool,
    pub profile: bool,
    /// The limit that launches are forecast against, or 0 for none. By default the model decides.
    pub watchdog_ms: Option<u64>,
    pub capture: Option<CaptureRequest>,
    /// A capture that the process runs instead of its own `main`.
    #[serde(with = "crate::any_path::optional")]
    pub replay: Option<PathBuf>,
    /// There is a [`TESTS_FILE`].
    pub lists_tests: bool,
    /// A debugger listens in the channel's folder.
    pub is_debugged: bool,
    /// For tests: the back end for a real GPU runs on the virtual one, and this library serves the Runtime API.
    #[serde(with = "crate::any_path::optional")]
    pub simulated_runtime: Option<PathBuf>,
}

/// How CTest starts one of its tests.
#[derive(Serialize, Deserialize)]
pub struct ListedTest {
    pub name: String,
    pub command: Vec<String>,
    pub folder: PathBuf,
    pub environment: Vec<(String, String)>,
}

/// The highest size cap of a capture.
pub const MAX_CAPTURE_BYTES: u64 = 8 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaptureRequest {
    /// Without a number, the first launch that fails.
    pub launch: Option<u64>,
    /// The most bytes of memory.
    pub cap: u64,
}

impl Settings {
    pub fn has(&self, check: Check) -> bool {
        self.checks.contains(&check)
    }

    /// The paths under which a process may find the channel's file, in the order in which to try them.
    pub fn channel_paths(&self) -> [PathBuf; 2] {
        [self.channel.join(crate::CHANNEL_FILE), self.channel_link.clone()]
    }

    /// The environment variables that are lists with colons, and the item that each must hold in a checked process.
    pub fn list_items(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        let is_virtual = self.backend == Backend::Cpu || self.simulated_runtime.is_some();
        let stubs = if is_virtual { Some(("LD_LIBRARY_PATH", self.stubs.as_ref())) } else { None };
        // AddressSanitizer refuses to start unless it is the first library.
        let sanitizer = ("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
        [("LD_PRELOAD", self.library.as_ref()), sanitizer].into_iter().chain(stubs)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            channel: PathBuf::new(),
            channel_link: PathBuf::new(),
            run: 0,
            library: PathBuf::new(),
            stubs: PathBuf::new(),
            parent: 0,
            cache: None,
            backend: Backend::Cpu,
            checks: Check::ALL.to_vec(),
            model: "h100".into(),
            gpu_count: 1,
            jobs: None,
            seed: 0,
            max_steps: None,
            kernel_timeout_ms: None,
            kernel: None,
            launch_skip: 0,
            launch_count: None,
            stop_after: None,
            run_repeats: false,
            fast_paths: true,
            stats: false,
            keep_going: false,
            all_configs: false,
            profile: false,
            watchdog_ms: None,
            capture: None,
            replay: None,
            lists_tests: false,
            is_debugged: false,
            runtime_archives: Vec::new(),
            simulated_runtime: None,
        }
    }
}
