//! The paths in reports and in debug information, which are text even where the file's name is not.

use crate::text::visible;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// What stands for bytes that are not UTF-8: in nvcc's output, and in ours.
const PLACEHOLDERS: [char; 2] = ['?', '\u{fffd}'];

fn legible_parts(name: &OsStr) -> Vec<String> {
    name.to_string_lossy().split(PLACEHOLDERS).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// The file that `path` means, if only one fits its placeholders.
pub fn real_path(path: &str) -> PathBuf {
    let mut real = PathBuf::new();
    for part in Path::new(path) {
        let mut alike = Vec::new();
        if part.to_string_lossy().contains(PLACEHOLDERS) && !real.join(part).exists() {
            let names =
                fs::read_dir(Path::new(".").join(&real)).into_iter().flatten().flatten().map(|it| it.file_name());
            alike.extend(names.filter(|name| name.to_str().is_none() && legible_parts(name) == legible_parts(part)));
        }
        real.push(if let [only] = &alike[..] { only } else { part });
    }
    real
}

/// The path relative to the working directory, if it lies below it.
pub fn relative_path(path: &str) -> PathBuf {
    let real = real_path(path);
    let relative = env::current_dir().ok().and_then(|here| real.strip_prefix(here).ok());
    relative.unwrap_or(&real).to_owned()
}

/// [`relative_path`], fit to show.
pub fn short_path(path: &str) -> String {
    // CuPy names a kernel's source by its hash, which tells a reader nothing.
    let stem = path.rsplit('/').next().and_then(|name| name.strip_suffix(".cubin.cu"));
    if stem.is_some_and(|stem| stem.len() >= 32 && stem.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return "<CuPy kernel>".into();
    }
    visible(&relative_path(path).to_string_lossy())
}
