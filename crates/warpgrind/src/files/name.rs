//! From the name of an output to the file that it stands for.

use anyhow::{Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io, process};

/// Linux's own limit.
const MAX_LINKS: u32 = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// A regular file, a folder or nothing yet, by a path without links.
    File(PathBuf),
    /// One that warpgrind was started with, as in /dev/stdout and /dev/fd/3.
    Descriptor(u32),
    /// A pipe or a device.
    Special,
}

/// Expands `%p`, `%q{VAR}` and `-`, and adds the rank where the name would be the same for all.
pub fn path_for(name: &OsStr, rank: Option<u32>) -> Result<PathBuf> {
    if name == "-" {
        return Ok("/dev/stdout".into());
    }
    let (expanded, varies) = expand(name)?;
    let is_folder = expanded.as_bytes().ends_with(b"/");
    let mut path = PathBuf::from(expanded);
    ensure!(path.file_name().is_some() && !is_folder, "`{}` is not the name of a file", path.display());
    if let Some(rank) = rank.filter(|_| !varies && matches!(resolve(&path), Ok(Target::File(_)))) {
        let mut ending = OsString::from(format!("rank{rank}"));
        if let Some(extension) = path.extension() {
            ending.extend([".".as_ref(), extension]);
        }
        path.set_extension(ending);
    }
    Ok(path)
}

/// Also tells whether the name had a variable part.
fn expand(name: &OsStr) -> Result<(OsString, bool)> {
    let (mut expanded, mut varies, mut rest) = (Vec::new(), false, name.as_bytes());
    loop {
        rest = match rest {
            [] => return Ok((OsString::from_vec(expanded), varies)),
            [b'%', b'%', after @ ..] => {
                expanded.push(b'%');
                after
            }
            [b'%', b'p', after @ ..] => {
                expanded.extend(process::id().to_string().bytes());
                varies = true;
                after
            }
            [b'%', b'q', b'{', after @ ..] if after.contains(&b'}') => {
                let variable = after.split(|&byte| byte == b'}').next().unwrap_or_default();
                expanded.extend(env::var_os(OsStr::from_bytes(variable)).unwrap_or_default().into_vec());
                varies = true;
                &after[variable.len() + 1..]
            }
            [b'%', ..] => bail!("in the file name `{}`, % must start %p, %q{{VARIABLE}} or %%", name.display()),
            [byte, after @ ..] => {
                expanded.push(*byte);
                after
            }
        };
    }
}

/// Unlike `canonicalize`, this follows links and `..` through folders that do not exist yet.
pub fn resolve(path: &Path) -> io::Result<Target> {
    let descriptors = [format!("/proc/{}/fd", process::id()), "/proc/self/fd".into()];
    let (mut real, mut rest, mut links) = (PathBuf::new(), std::path::absolute(path)?, 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { break };
        let mut after = parts.as_path().to_owned();
        if part == Component::ParentDir {
            real.pop();
        } else if part != Component::CurDir {
            let is_descriptor =
                after.as_os_str().is_empty() && descriptors.iter().any(|folder| real == Path::new(folder));
            if is_descriptor && let Some(number @ 1..) = part.as_os_str().to_str().and_then(|it| it.parse().ok()) {
                return Ok(Target::Descriptor(number));
            }
            real.push(part);
            if let Ok(link) = fs::read_link(&real) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                real.pop();
                after = link.join(after);
            }
        }
        rest = after;
    }
    let is_special = path.metadata().or_else(|_| real.metadata()).is_ok_and(|it| !it.is_file() && !it.is_dir());
    Ok(if is_special { Target::Special } else { Target::File(real) })
}
