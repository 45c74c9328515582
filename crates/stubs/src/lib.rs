//! Empty stand-ins for NVIDIA's shared libraries, and the names that those export.
//!
//! A stand-in lets a program load where CUDA is not installed. The preloaded library then redirects its functions
//! exactly as it does those of a real or statically linked runtime.

/// The file names and contents to put in a folder on `LD_LIBRARY_PATH`.
#[cfg(feature = "libraries")]
pub fn files() -> Vec<(&'static str, Vec<u8>)> {
    let driver = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));
    let management = include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"));
    vec![
        ("libcudart.so.11.0", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.11.0")).to_vec()),
        ("libcudart.so.12", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.12")).to_vec()),
        ("libcudart.so.13", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.13")).to_vec()),
        ("libcuda.so.1", driver.to_vec()),
        ("libcuda.so", driver.to_vec()),
        ("libnvidia-ml.so.1", management.to_vec()),
        ("libnvidia-ml.so", management.to_vec()),
    ]
}

/// Every function of NVML.
pub fn nvml_functions() -> impl Iterator<Item = &'static str> {
    include_str!("../names/nvml.txt").lines()
}

/// Every function of the Runtime API from CUDA 11.8 to 13.5.
pub fn runtime_functions() -> impl Iterator<Item = &'static str> {
    include_str!("../names/runtime.txt").lines()
}

/// Every function of the Driver API, with the CUDA version (such as 11030) from which `cuGetProcAddress` selects it.
/// Those that are newer than the virtual driver have none.
pub fn driver_functions() -> impl Iterator<Item = (&'static str, Option<u32>)> {
    include_str!("../names/driver.txt").lines().map(|line| match line.split_once(' ') {
        Some((name, since)) => (name, since.parse().ok()),
        None => (line, None),
    })
}
