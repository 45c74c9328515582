//! The functions of a static runtime whose symbols are gone.

use super::objects::{ElfFile, Function};
use crate::process;
use parking_lot::Mutex;
use rules::libraries::Library;
use std::path::PathBuf;
use toolchain::{RuntimeFunction, StaticRuntime};

/// By file, since a library may be loaded again.
static RECOVERED: Mutex<Vec<(PathBuf, &'static [RuntimeFunction])>> = Mutex::new(Vec::new());

/// Looks for the archive that the object's runtime came from. If there is none, the runtime is left as it is, and
/// gives itself away at its first call.
pub fn recover(file: &ElfFile) {
    let path = &file.object.path;
    RECOVERED.lock().retain(|(known, _)| known != path);
    if file.may_define("__cudaRegisterFatBinary") || Library::of_file(file.name()).is_some() {
        return;
    }
    let Some(runtime) = StaticRuntime::in_file(&file.bytes).filter(|it| it.release.is_none_or(|it| it >= (11, 0)))
    else {
        return;
    };
    let archives = [process::reporter().settings.runtime_archives.clone(), toolchain::archives_beside(path)].concat();
    if let Some((archive, functions)) = runtime.identify(&archives) {
        log::debug!("the runtime in {} came from {}", path.display(), archive.display());
        RECOVERED.lock().push((path.clone(), functions.leak()));
    }
}

fn recovered(file: &ElfFile) -> Option<&'static [RuntimeFunction]> {
    RECOVERED.lock().iter().find(|(path, _)| *path == file.object.path).map(|&(_, functions)| functions)
}

impl ElfFile<'_> {
    /// The functions of the object's own runtime whose names start with one of the prefixes.
    pub(super) fn runtime_functions(&self, prefixes: &[&str]) -> Vec<Function<'_>> {
        let Some(functions) = recovered(self) else {
            return if self.may_define("__cudaRegisterFatBinary") { self.functions(prefixes) } else { Vec::new() };
        };
        let wanted = functions.iter().filter(|function| prefixes.iter().any(|it| function.name.starts_with(it)));
        wanted.map(|it| Function { name: &it.name, address: self.object.bias + it.address, room: it.room }).collect()
    }
}
