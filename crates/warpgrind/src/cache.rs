//! The libraries that this binary carries, and unpacks into the user's cache.

use crate::diagnose::fatal_error::failure;
use crate::{files, newer_functions};
use findings::{Explanation, Settings};
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use tempfile::TempDir;

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

pub const LOADING_HELP: &str =
    "set XDG_CACHE_HOME to a folder of yours from which programs may run, with no space, `:`, `;` or `$` in its path";

/// Unpacks the libraries into the cache, or else into a temporary folder, and tells `settings` where they are. The
/// result keeps that folder.
pub fn provide_libraries(settings: &mut Settings, program: Option<&Path>) -> Result<Option<TempDir>, Explanation> {
    let newer = newer_functions::needed(program, &settings.runtime_archives);
    let mut refusals = Vec::new();
    match toolchain::cache_folder().and_then(|cache| unpack(&cache, &newer, settings)) {
        Ok(()) => return Ok(None),
        Err(error) => refusals.push(format!("the cache: {error}")),
    }
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    for place in [env::temp_dir()].into_iter().chain(session).chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
    {
        match files::scratch_folder_in(&place)
            .and_then(|folder| unpack(folder.path(), &newer, settings).map(|()| folder))
        {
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
fn unpack(root: &Path, newer: &BTreeSet<String>, settings: &mut Settings) -> io::Result<()> {
    // The loader splits its lists at the first three, and expands what follows a dollar sign.
    if root.to_string_lossy().contains([' ', ':', ';', '$']) {
        return Err(io::Error::other("the loader cannot take its path"));
    }
    if statvfs(root)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted `noexec`"));
    }
    let folder = root.join("lib").join(DIGEST);
    let variant = BuildHasherDefault::<DefaultHasher>::new().hash_one(newer);
    let stubs = folder.join(if newer.is_empty() { "stubs".into() } else { format!("stubs-{variant:016x}") });
    for folder in [&root.join("lib"), &folder, &stubs] {
        toolchain::create_private_folder(folder)?;
    }
    for (name, bytes) in FILES {
        let path = name.strip_prefix("stubs/").map_or_else(|| folder.join(name), |name| stubs.join(name));
        if !fs::metadata(&path).is_ok_and(|file| file.len() == bytes.len() as u64 && file.mode() & 0o022 == 0) {
            let is_extended = !newer.is_empty() && name.contains("libcudart");
            let extended = if is_extended { newer_functions::added_to(bytes, newer) } else { None };
            files::replace(&path, &extended.map_or(Cow::Borrowed(*bytes), Cow::Owned), 0o600, None)?;
        }
    }
    (settings.library, settings.stubs) = (folder.join(LIBRARY), stubs);
    Ok(())
}
