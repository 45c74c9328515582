//! Finds or fetches `libcudart_static.a`, the archive of the static runtime.

use crate::{StaticRuntime, cache_folder, homes, install_wheels, packages_of, parse_version};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

const ARCHIVE: &str = "libcudart_static.a";
/// The cache's folder of fetched archives.
const FETCHED: &str = "runtimes";
/// Where the wheels of CUDA 13 and of 12 have it.
const IN_WHEELS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_runtime/lib"];
/// Where NVIDIA's installers, conda and Debian have it.
const IN_TOOLKITS: [&str; 4] = ["lib64", "lib", "targets/x86_64-linux/lib", "lib/x86_64-linux-gnu"];

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn archives_below(root: &Path, folders: &[&str]) -> Vec<PathBuf> {
    folders.iter().filter_map(|folder| root.join(folder).join(ARCHIVE).canonicalize().ok()).collect()
}

/// Those of the toolkits, of the wheels of warpgrind's and of the current Python's environment, and of the cache.
pub fn installed_archives() -> Vec<PathBuf> {
    let nvcc = which::which("nvcc").ok().and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.into()));
    let toolkits = nvcc.into_iter().chain(homes()).chain(children("/usr/local".as_ref()));
    let programs = env::current_exe().into_iter().chain(which::which("python3"));
    let cache = cache_folder().into_iter().flat_map(|cache| children(&cache).chain(children(&cache.join(FETCHED))));
    let wheels = programs.flat_map(|program| packages_of(&program)).chain(cache);
    let mut archives = Vec::new();
    let in_toolkits = toolkits.flat_map(|root| archives_below(&root, &IN_TOOLKITS));
    for archive in in_toolkits.chain(wheels.flat_map(|root| archives_below(&root, &IN_WHEELS))) {
        if !archives.contains(&archive) {
            archives.push(archive);
        }
    }
    archives
}

/// Those of the wheels that are installed together with a library.
pub fn archives_beside(library: &Path) -> Vec<PathBuf> {
    library.ancestors().skip(1).flat_map(|folder| archives_below(folder, &IN_WHEELS)).collect()
}

/// Fetches the wheels of the runtime's release, the latest first, and keeps the archive that the runtime came from.
pub fn fetch_archive(runtime: &StaticRuntime) -> io::Result<()> {
    let (major, minor) = runtime.release.ok_or_else(|| io::Error::other("the runtime's version cannot be told"))?;
    let package = if major < 13 { format!("nvidia-cuda-runtime-cu{major}") } else { "nvidia-cuda-runtime".into() };
    let cache = cache_folder()?;
    let lock = File::create(cache.join("fetch.lock"))?;
    lock.lock()?;
    let (draft, mut wanted) = (cache.join("fetching"), format!("{package}=={major}.{minor}.*"));
    let not_found = || io::Error::other(format!("pip got no wheel of {package} {major}.{minor} with this runtime"));
    loop {
        install_wheels(&[&wanted], &draft).map_err(|_| not_found())?;
        let version = children(&draft).find_map(|path| wheel_version(&path)).ok_or_else(not_found)?;
        let archive = archives_below(&draft, &IN_WHEELS).pop().filter(|it| runtime.functions_from(it).is_some());
        if let Some(archive) = &archive {
            let folder = cache.join(FETCHED).join(&version).join(IN_WHEELS[usize::from(major < 13)]);
            fs::create_dir_all(&folder)?;
            fs::rename(archive, folder.join(ARCHIVE))?;
        }
        fs::remove_dir_all(&draft)?;
        let other = format!(",!={version}");
        if archive.is_some() {
            return Ok(());
        } else if wanted.ends_with(&other) {
            return Err(not_found());
        }
        wanted += &other;
    }
}

/// From a folder such as `nvidia_cuda_runtime-13.0.96.dist-info`.
fn wheel_version(folder: &Path) -> Option<String> {
    let version = folder.file_name()?.to_str()?.strip_suffix(".dist-info")?.rsplit('-').next()?;
    parse_version(version).map(|_| version.into())
}
