//! Whether a stripped program's static runtime can be recognised.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use toolchain::{RuntimeFunction, StaticRuntime};

#[derive(Default)]
pub struct StrippedRuntime {
    pub release: Option<(u32, u32)>,
    /// The archive that it came from, and its functions.
    pub source: Option<(PathBuf, Vec<RuntimeFunction>)>,
}

impl StrippedRuntime {
    pub fn identify(program: &Path, may_fetch: bool) -> Result<StrippedRuntime> {
        let bytes = fs::read(program)?;
        let Some(runtime) = StaticRuntime::in_file(&bytes) else { return Ok(StrippedRuntime::default()) };
        let beside = toolchain::archives_beside(&std::path::absolute(program)?);
        let search = || {
            let archives = [toolchain::installed_archives(), beside.clone()].concat();
            runtime.identify(&archives).map(|(archive, functions)| (archive.to_owned(), functions))
        };
        let mut source = search();
        if source.is_none() && may_fetch {
            toolchain::fetch_archive(&runtime).context("cannot fetch its runtime")?;
            source = search();
        }
        Ok(StrippedRuntime { release: runtime.release, source })
    }
}
