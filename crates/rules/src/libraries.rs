//! Which loaded objects are libraries that the user can neither build nor mend.

use std::path::Path;

const PYTORCH: &str = "libtorch";
/// How the names begin of the libraries that PyTorch computes with.
const COMPUTING: [&str; 6] = ["libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse"];
const INSTALLED: [&str; 3] = ["/site-packages/", "/dist-packages/", "/usr/lib/"];

/// How far a library works on the virtual GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It needs no GPU, and works although the driver's private tables are refused to it.
    Compiler,
    /// Its calls are answered without a GPU, but for a few.
    Served,
    /// At most its handles can be made.
    Refused,
}

/// One of NVIDIA's.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    /// How the names of its files start.
    file: &'static str,
    pub name: &'static str,
    pub support: Support,
}

const LIBRARIES: [(&str, &str, Support); 24] = [
    ("libnvrtc", "NVRTC", Support::Compiler),
    ("libnvJitLink", "nvJitLink", Support::Compiler),
    ("libnvvm", "NVVM", Support::Compiler),
    ("libnvfatbin", "nvFatbin", Support::Compiler),
    ("libcurand", "cuRAND", Support::Served),
    ("libcublas", "cuBLAS", Support::Served),
    ("libcufft", "cuFFT", Support::Served),
    ("libcudnn", "cuDNN", Support::Refused),
    ("libcusparse", "cuSPARSE", Support::Refused),
    ("libcusolver", "cuSOLVER", Support::Refused),
    ("libcutensor", "cuTENSOR", Support::Refused),
    ("libcufile", "cuFile", Support::Refused),
    ("libnpp", "NPP", Support::Refused),
    ("libnvjpeg", "nvJPEG", Support::Refused),
    ("libcupti", "CUPTI", Support::Refused),
    ("libnccl", "NCCL", Support::Refused),
    ("libnvshmem", "NVSHMEM", Support::Refused),
    ("libcudss", "cuDSS", Support::Refused),
    ("libcudensitymat", "cuDensityMat", Support::Refused),
    ("libcustatevec", "cuStateVec", Support::Refused),
    ("libmathdx", "MathDx", Support::Refused),
    ("libnvoptix", "OptiX", Support::Refused),
    ("libtensorrt", "TensorRT", Support::Refused),
    ("libnvinfer", "TensorRT", Support::Refused),
];

impl Library {
    pub fn of_file(name: &str) -> Option<Library> {
        let mut all = LIBRARIES.into_iter().map(|(file, name, support)| Library { file, name, support });
        all.find(|library| name.starts_with(library.file))
    }
}

/// `libcublas` for `/lib/libcublas.so.13`.
pub fn name_of(object: &Path) -> &str {
    object.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default()
}

/// Whether it is one of NVIDIA's that work on a GPU.
pub fn is_closed(name: &str) -> bool {
    Library::of_file(name).is_some_and(|library| library.support != Support::Compiler)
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

/// Asking what a library supports is a probe. Any other failure of its calls loses work or a setting.
pub fn is_failure_an_error(call: &str) -> bool {
    !["MatmulAlgo", "GetAttribute", "GetSize", "Estimate"].iter().any(|part| call.contains(part))
}
