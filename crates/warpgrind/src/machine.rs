//! What can be learnt about this machine's GPUs without loading the driver.

use std::env;
use std::path::{Path, PathBuf};

const WSL_DRIVER: &str = "/usr/lib/wsl/lib/libcuda.so.1";

pub fn is_wsl() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/osrelease")
        .is_ok_and(|release| release.to_lowercase().contains("microsoft"))
}

/// Why programs here have no GPU, or `None` if they have one.
pub fn why_no_gpu() -> Option<&'static str> {
    let exists = |path: &str| Path::new(path).exists();
    let present = exists("/dev/nvidiactl") || exists("/dev/nvhost-gpu") || exists("/dev/dxg") && exists(WSL_DRIVER);
    if !present {
        return Some("no NVIDIA GPU was found");
    }
    let hidden = env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| list.is_empty() || list.starts_with('-'));
    hidden.then_some("CUDA_VISIBLE_DEVICES hides every GPU")
}

/// The driver's library, in the places where the loader usually finds it.
pub fn driver_library() -> Option<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let usual = [multiarch.as_str(), "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib", "/usr/local/nvidia/lib64"];
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&chosen)
        .chain(usual.map(PathBuf::from))
        .map(|folder| folder.join("libcuda.so.1"))
        .find(|path| path.exists())
}
