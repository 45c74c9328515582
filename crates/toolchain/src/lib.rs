//! Finds nvcc, or fetches NVIDIA's wheels of it. Does the same for the archive of the static runtime, by which it
//! finds that runtime's functions in a stripped program.

mod archives;
mod static_runtime;

pub use archives::{archives_beside, fetch_archive, installed_archives};
pub use static_runtime::{Function as RuntimeFunction, StaticRuntime};

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The `nvcc` extra in pyproject.toml lists the same wheels.
const WHEELS: [&str; 6] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-curand==10.4.0.35",
];
const FETCHED_FOLDER: &str = "nvcc-13.0.88";
const NVCC_IN_WHEELS: &str = "nvidia/cu13/bin/nvcc";

#[derive(Clone, Debug)]
pub struct Toolchain {
    pub nvcc: PathBuf,
    /// The CUDA release, such as (13, 0).
    pub version: Option<(u32, u32)>,
}

impl Toolchain {
    /// Looks on PATH, among the wheels installed beside warpgrind, in the cache, and where installers put it.
    pub fn find() -> Option<Toolchain> {
        let fetched = cache_folder().map(|cache| cache.join(FETCHED_FOLDER));
        let wheels = env::current_exe()
            .into_iter()
            .flat_map(|ours| packages_of(&ours))
            .chain(fetched)
            .map(|folder| folder.join(NVCC_IN_WHEELS));
        let mut elsewhere = wheels.chain(homes().map(|home| home.join("bin/nvcc")));
        which::which("nvcc").ok().or_else(|| elsewhere.find(|nvcc| nvcc.is_file())).map(Toolchain::at)
    }

    pub fn fetch() -> io::Result<Toolchain> {
        Toolchain::from_wheels(FETCHED_FOLDER, &WHEELS)
    }

    pub fn from_wheels(name: &str, wheels: &[&str]) -> io::Result<Toolchain> {
        fetch_file(name, wheels, NVCC_IN_WHEELS).map(Toolchain::at)
    }

    /// The one that `find` gives, or else the fetched one. Tests use this, and it panics if there is none.
    pub fn required() -> &'static Toolchain {
        static FOUND: LazyLock<Toolchain> =
            LazyLock::new(|| Toolchain::find().map_or_else(Toolchain::fetch, Ok).expect("nvcc is needed"));
        &FOUND
    }

    /// A program that comes with nvcc, such as `ptxas`.
    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.nvcc.with_file_name(name))
    }

    pub fn at(nvcc: PathBuf) -> Toolchain {
        let version = || {
            let banner = String::from_utf8(Command::new(&nvcc).arg("--version").output().ok()?.stdout).ok()?;
            parse_version(banner.split_once("release ")?.1)
        };
        Toolchain { version: version(), nvcc }
    }

    /// The folder that holds the runtime, if it is one that nvcc does not search by itself.
    pub fn wheel_libraries(&self) -> Option<PathBuf> {
        let folder = self.nvcc.canonicalize().ok()?.parent()?.parent()?.join("lib");
        folder.join("libcudart_static.a").exists().then_some(folder)
    }

    /// Flags that let programs link and find the toolkit's libraries. The wheels lack unversioned names such as
    /// `libcurand.so`, so links with those names are made in `scratch`.
    pub fn link_flags(&self, scratch: &Path) -> io::Result<Vec<OsString>> {
        let Some(folder) = self.wheel_libraries() else { return Ok(Vec::new()) };
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if let Some((stem, _)) = entry.file_name().to_string_lossy().split_once(".so.") {
                let _ = std::os::unix::fs::symlink(entry.path(), scratch.join(format!("{stem}.so")));
            }
        }
        let flag = |prefix: &str, path: &Path| [prefix.as_ref(), path.as_os_str()].into_iter().collect();
        Ok(vec![flag("-L", &folder), flag("-L", scratch), flag("-Xlinker=-rpath,", &folder)])
    }
}

/// The path of a file of the wheels, which are installed into the cache's folder `name` unless it is there.
pub fn fetch_file(name: &str, wheels: &[&str], file: &str) -> io::Result<PathBuf> {
    let cache = cache_folder()?;
    let folder = cache.join(name);
    let lock = File::create(cache.join("fetch.lock"))?;
    lock.lock()?;
    if !folder.join(file).exists() {
        eprintln!("warpgrind: fetching NVIDIA's {} into {}", file.rsplit('/').next().unwrap_or(file), folder.display());
        let draft = cache.join("fetching");
        install_wheels(wheels, &draft)?;
        let _ = fs::remove_dir_all(&folder);
        fs::rename(&draft, &folder)?;
    }
    Ok(folder.join(file))
}

/// Replaces the folder with one that holds these wheels.
fn install_wheels(wheels: &[&str], folder: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(folder);
    let status = Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:"])
        .arg("--target")
        .arg(folder)
        .args(wheels)
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()
        .map_err(|error| io::Error::other(format!("cannot run python3: {error}")))?;
    if status.success() { Ok(()) } else { Err(io::Error::other("pip could not install NVIDIA's wheels")) }
}

/// warpgrind's folder in the user's cache, created if need be.
/// Only its owner can enter it, since code is loaded from there.
pub fn cache_folder() -> io::Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = base.ok_or_else(|| io::Error::other("there is no home folder"))?.join("warpgrind");
    create_private_folder(&folder)?;
    Ok(folder)
}

/// Creates the folder, or closes the one that is there to other users.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::metadata(folder)?;
    if found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} belongs to another user", folder.display())));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// The major and minor numbers that `text` starts with, as in "12.9, V12.9.86".
pub fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.trim_start().split(|letter: char| !letter.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Where installers put a toolkit.
fn homes() -> impl Iterator<Item = PathBuf> {
    ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).chain(["/usr/local/cuda".into()]).map(PathBuf::from)
}

/// pip puts programs in `PREFIX/bin` and the wheels in `PREFIX/lib/pythonX.Y/site-packages`.
fn packages_of(program: &Path) -> Vec<PathBuf> {
    let libraries = program.ancestors().nth(2).and_then(|prefix| fs::read_dir(prefix.join("lib")).ok());
    let pythons = libraries
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_wheel_extra_brings_the_same_toolchain() {
        let project = include_str!("../../../pyproject.toml");
        assert!(super::WHEELS.iter().all(|wheel| project.contains(wheel)));
    }
}
