//! The files that warpgrind writes for the user, and the rules that keep it from costing them any other.
//!
//! Each output is first claimed, which only checks it. Nothing is created or changed until it is written.

mod form;
mod name;

pub use form::Form;

use anyhow::{Context, Result, bail, ensure};
use name::Target;
use rustix::fs::Access;
use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// The files that one command reads and writes.
#[derive(Default)]
pub struct Claims {
    /// Each with what it is to the command, such as "the program".
    inputs: Vec<(PathBuf, &'static str)>,
    /// Each with its option.
    outputs: Vec<(PathBuf, &'static str)>,
    pub rank: Option<u32>,
}

#[derive(Clone)]
pub struct Destination {
    /// The path to show in messages.
    pub path: PathBuf,
    target: Target,
    form: Form,
    /// The file as it was when it last passed for an output. It is read again only if it has changed since.
    approved: Cell<Option<Stamp>>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

fn is_same_inode(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// Both paths are free of links. They may still be two names of one file.
fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || matches!((a.metadata(), b.metadata()), (Ok(a), Ok(b)) if is_same_inode(&a, &b))
}

impl Claims {
    /// The outputs of a `rank` get its number in their names.
    pub fn new(rank: Option<u32>) -> Claims {
        Claims { rank, ..Claims::default() }
    }

    pub fn input(&mut self, path: &Path, role: &'static str) {
        if let Ok(Target::File(file)) = name::resolve(path) {
            self.inputs.push((file, role));
        }
    }

    /// Checks that `option` may write to `name`. A long run should not end in the news that it may not.
    pub fn output(&mut self, option: &'static str, name: &OsStr, form: Form) -> Result<Destination> {
        let path = name::path_for(name, self.rank)?;
        let shown = path.display();
        let target = name::resolve(&path).with_context(|| format!("cannot write {shown}"))?;
        let destination =
            Destination { target: as_own_stream(target), path: path.clone(), form, approved: None.into() };
        let Target::File(file) = &destination.target else { return Ok(destination) };
        ensure!(!file.is_dir(), "`{shown}` is not the name of a file");
        if let Some((_, role)) = self.inputs.iter().find(|(input, _)| is_same_file(file, input)) {
            bail!("{option} would overwrite {shown}, which is {role}; name another file");
        }
        let collides = |other: &Path| is_same_file(file, other) || other.starts_with(file) || file.starts_with(other);
        if let Some((_, other)) = self.outputs.iter().find(|(output, _)| collides(output)) {
            bail!("{other} and {option} would both write {shown}; give each a file of its own");
        }
        if let Err(error) = destination.approve(file) {
            bail!("{option} would overwrite {shown}, but {error}; name another file, or remove it first");
        }
        let folder = file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(file);
        ensure!(folder.is_dir(), "cannot write {shown}: {} is not a folder", folder.display());
        let writable = rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).map_err(io::Error::from);
        writable.with_context(|| format!("cannot write {shown}"))?;
        self.outputs.push((file.clone(), option));
        Ok(destination)
    }
}

/// Replacing the file that standard output or error goes to would lose what the program writes there.
fn as_own_stream(target: Target) -> Target {
    let Target::File(file) = &target else { return target };
    let Ok(file) = file.metadata() else { return target };
    let is_behind =
        |number: u32| fs::metadata(format!("/proc/self/fd/{number}")).is_ok_and(|it| is_same_inode(&it, &file));
    [1, 2].into_iter().find(|&number| is_behind(number)).map_or(target, Target::Descriptor)
}

impl Destination {
    /// Whether each write replaces the one before. A pipe or a device can be written only once.
    pub fn is_replaceable(&self) -> bool {
        matches!(self.target, Target::File(_))
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.target, Target::Descriptor(1))
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let written = match &self.target {
            Target::File(file) => self.replace(file, bytes),
            // Opening these afresh would lose their position in a file that the program has written to.
            Target::Descriptor(1) => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Target::Descriptor(2) => io::stderr().write_all(bytes),
            Target::Descriptor(_) | Target::Special => {
                File::options().append(true).open(&self.path).and_then(|mut stream| stream.write_all(bytes))
            }
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// The file that is there, if nothing is lost by replacing it.
    fn approve(&self, file: &Path) -> io::Result<Option<Metadata>> {
        let Ok(found) = file.metadata() else { return Ok(None) };
        if self.approved.get() != Some(stamp(&found)) && !self.form.is_in(file)? {
            return Err(io::Error::other(format!("it is not {}", self.form.description())));
        }
        self.approved.set(Some(stamp(&found)));
        Ok(Some(found))
    }

    fn replace(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        // The program may have put a file of its own there meanwhile.
        let old = self.approve(file)?;
        fs::create_dir_all(file.parent().unwrap_or(file))?;
        let mode = if self.form == Form::Capture { 0o600 } else { 0o666 };
        self.approved.set(Some(stamp(&replace(file, bytes, mode, old.as_ref())?)));
        Ok(())
    }
}

/// Writes a file so that no reader, and no kill, meets half of it. It takes the mode and the owner of the `old` one,
/// or else gets `mode` less the umask.
pub fn replace(path: &Path, bytes: &[u8], mode: u32, old: Option<&Metadata>) -> io::Result<Metadata> {
    let permissions = Permissions::from_mode(if old.is_some() { 0o600 } else { mode });
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::Builder::new().prefix(".warpgrind-").permissions(permissions).tempfile_in(folder)?;
    if let Some(old) = old {
        // Only root may give a file away, and some file systems keep neither owners nor modes.
        let _ = fchown(&draft, None, Some(old.gid()));
        let _ = fchown(&draft, Some(old.uid()), None);
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    draft.write_all(bytes)?;
    draft.persist(path)?.metadata()
}

/// A temporary folder that only its owner can enter. Its path is absolute.
pub fn scratch_folder() -> io::Result<tempfile::TempDir> {
    scratch_folder_in(&std::env::temp_dir())
}

pub fn scratch_folder_in(place: &Path) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("warpgrind-").permissions(Permissions::from_mode(0o700)).tempdir_in(place)
}
