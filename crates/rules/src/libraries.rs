//! Which loaded objects are libraries that the user can neither build nor mend.

use std::path::Path;

const PYTORCH: &str = "libtorch";
/// How the names begin of the libraries that PyTorch computes with.
const COMPUTING: [&str; 6] = ["libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse"];
/// Likewise for the rest of NVIDIA's libraries.
const OTHERS: [&str; 10] = [
    "libcudss",
    "libcudensitymat",
    "libcustatevec",
    "libcutensor",
    "libmathdx",
    "libnccl",
    "libnpp",
    "libnvinfer",
    "libnvoptix",
    "libtensorrt",
];
const INSTALLED: [&str; 3] = ["/site-packages/", "/dist-packages/", "/usr/lib/"];

/// `libcublas` for `/lib/libcublas.so.13`.
pub fn name_of(object: &Path) -> &str {
    object.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default()
}

/// Whether it is one of NVIDIA's.
pub fn is_closed(name: &str) -> bool {
    COMPUTING.iter().chain(&OTHERS).any(|start| name.starts_with(start))
}

pub fn is_pytorch(name: &str) -> bool {
    name.starts_with(PYTORCH)
}

/// Whether its kernels serve PyTorch's built-in operations. Those wait for no other stream.
pub fn serves_built_ins(name: &str) -> bool {
    is_pytorch(name) || COMPUTING.iter().any(|start| name.starts_with(start))
}

pub fn is_installed(object: &Path) -> bool {
    let (path, name) = (object.to_string_lossy(), name_of(object));
    is_closed(name) || is_pytorch(name) || INSTALLED.iter().any(|folder| path.contains(folder))
}
