//! The libraries that this binary carries, and unpacks into the user's cache.

use crate::diagnose::fatal_error::failure;
use crate::files;
use findings::{Explanation, Settings};
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use tempfile::TempDir;

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

pub const LOADING_HELP: &str =
    "set XDG_CACHE_HOME to a folder of yours from which programs may run, with no space, `:`, `;` or `$` in its path";

/// Unpacks the libraries into the cache, or else into a temporary folder, and tells `settings` where they are. The
/// result keeps that folder.
pub fn provide_libraries(settings: &mut Settings) -> Result<Option<TempDir>, Explanation> {
    let mut refusals = Vec::new();
    match toolchain::cache_folder().and_then(|cache| unpack(&cache, settings)) {
        Ok(()) => return Ok(None),
        Err(error) => refusals.push(format!("the cache: {error}")),
    }
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    for place in [env::temp_dir()].into_iter().chain(session).chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
    {
        match files::scratch_folder_in(&place).and_then(|folder| unpack(folder.path(), settings).map(|()| folder)) {
            Ok(folder) => return Ok(Some(folder)),
            Err(error) => crate::lists::push_new(&mut refusals, format!("{}: {error}", place.display())),
        }
    }
    Err(Explanation {
        notes: refusals,
        ..failure("there is no folder from which warpgrind's library can be loaded", LOADING_HELP)
    })
}

/// Code is loaded from these files, so nobody else may change them or their folders.
fn unpack(root: &Path, settings: &mut Settings) -> io::Result<()> {
    // The loader splits its lists at the first three, and expands what follows a dollar sign.
    if root.to_string_lossy().contains([' ', ':', ';', '$']) {
        return Err(io::Error::other("the loader cannot take its path"));
    }
    if statvfs(root)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted `noexec`"));
    }
    let folder = root.join("lib").join(DIGEST);
    let stubs = folder.join("stubs");
    for folder in [&root.join("lib"), &folder, &stubs] {
        toolchain::create_private_folder(folder)?;
    }
    for (name, bytes) in FILES {
        let path = folder.join(name);
        if !fs::metadata(&path).is_ok_and(|file| file.len() == bytes.len() as u64 && file.mode() & 0o022 == 0) {
            files::replace(&path, bytes, 0o600, None)?;
        }
    }
    (settings.library, settings.stubs) = (folder.join(LIBRARY), stubs);
    Ok(())
}
