//! The libraries that this binary carries, and unpacks into the user's cache.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// Where the libraries for the checked program are.
pub struct Libraries {
    pub preload: PathBuf,
    /// Stand-ins for libcudart and libcuda.
    pub stubs: PathBuf,
}

/// Unpacks the libraries into the cache, or into `scratch` where the cache cannot serve.
pub fn libraries(scratch: &Path) -> io::Result<Libraries> {
    // The loader splits LD_PRELOAD at spaces and colons.
    let cache = toolchain::cache_folder().ok().filter(|folder| !folder.to_string_lossy().contains([' ', ':']));
    match cache.map(|cache| unpack(&cache)) {
        Some(Ok(libraries)) => Ok(libraries),
        _ => unpack(scratch),
    }
}

/// Code is loaded from these files, so nobody else may change them or their folders.
fn unpack(root: &Path) -> io::Result<Libraries> {
    let folder = root.join("lib").join(DIGEST);
    let stubs = folder.join("stubs");
    for folder in [&root.join("lib"), &folder, &stubs] {
        toolchain::create_private_folder(folder)?;
    }
    for (name, bytes) in FILES {
        let path = folder.join(name);
        if !fs::metadata(&path).is_ok_and(|file| file.len() == bytes.len() as u64 && file.mode() & 0o022 == 0) {
            crate::files::replace(&path, bytes, 0o600, None)?;
        }
    }
    Ok(Libraries { preload: folder.join(LIBRARY), stubs })
}
