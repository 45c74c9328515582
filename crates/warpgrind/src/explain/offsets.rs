//! Finds the user's own lines among the host frames of a checker's report.

use crate::diagnose::where_is;
use crate::source::stacks::Symboliser;
use crate::text::listed;
use anyhow::{Context, Result};
use object::{Object, ObjectSegment};
use std::path::{Path, PathBuf};

const MAX_FRAMES: usize = 4;

#[derive(Default)]
pub struct Resolver {
    /// The program, and the address that it is linked at.
    binary: Option<(PathBuf, u64)>,
    symboliser: Symboliser,
}

/// The module and the offset of a frame that has no name: `./app [0x2a114]`, or `[0x2a114] in app`.
fn bare_offset(frame: &str) -> Option<(&str, u64)> {
    let (before, rest) = frame.split_once("[0x")?;
    let (offset, after) = rest.split_once(']')?;
    let module =
        after.strip_prefix(" in ").filter(|_| before.is_empty()).or(Some(before.trim()).filter(|_| after.is_empty()))?;
    Some((module, u64::from_str_radix(offset, 16).ok()?)).filter(|_| !module.contains('('))
}

impl Resolver {
    pub fn new(binary: Option<&Path>) -> Result<Resolver> {
        let open = |path: &Path| -> Result<(PathBuf, u64)> {
            let bytes = std::fs::read(path)?;
            let file = object::File::parse(&*bytes).ok().context("it is no executable or library")?;
            Ok((path.to_owned(), file.segments().map(|segment| segment.address()).min().unwrap_or(0)))
        };
        let binary =
            binary.map(|path| open(path).with_context(|| format!("cannot read {}", path.display()))).transpose()?;
        Ok(Resolver { binary, ..Resolver::default() })
    }

    pub fn describe(&self, frames: &[String]) -> Vec<String> {
        let is_users = |frame: &&String| {
            frame.contains(" in ")
                && !frame.starts_with("cuda")
                && !frame.starts_with("__")
                && !frame.contains("tmpxft_")
        };
        let named = frames
            .iter()
            .filter(is_users)
            .filter_map(|frame| frame.split(" [0x").next())
            .find(|frame| frame.contains(':'));
        if let Some(frame) = named {
            return vec![format!("It was launched from {frame}.")];
        }
        let is_ours = |module: &str| match &self.binary {
            Some((path, _)) if Path::new(module).file_name() == path.file_name() => true,
            _ => !module.is_empty() && !module.contains(".so") && !module.contains(".dll"),
        };
        let bare: Vec<_> = frames
            .iter()
            .filter_map(|frame| bare_offset(frame))
            .filter(|(module, _)| is_ours(module))
            .take(MAX_FRAMES)
            .collect();
        match (&self.binary, bare.first()) {
            (_, None) => Vec::new(),
            (None, Some((module, _))) => {
                let offsets = listed(bare.iter().map(|(_, offset)| format!("{offset:#x}")));
                vec![format!(
                    "The launch is known only by the host offsets {offsets}; add `--binary {module}` to resolve them."
                )]
            }
            (Some((path, base)), _) => bare.iter().map(|&(_, offset)| self.resolve(path, *base, offset)).collect(),
        }
    }

    fn resolve(&self, binary: &Path, base: u64, offset: u64) -> String {
        // Offsets count from the start of the module, which is why addr2line fails on them in a program that is not
        // position-independent. They are return addresses, so the call is just before.
        let address = if offset < base { base + offset } else { offset };
        let frames = self.symboliser.frames(binary, address.saturating_sub(1));
        let frame = &frames.iter().find(|frame| !frame.is_library()).unwrap_or(&frames[0]).frame;
        let meaning = match (&frame.function, &frame.file) {
            (Some(function), Some(_)) => format!("is `{function}` at {}", where_is(frame)),
            (Some(function), None) => {
                format!("is in `{function}`; it has no line because the host code was built without -g")
            }
            (None, _) => "has no name: the binary is stripped or is another build; rebuild it with -g".into(),
        };
        format!("Host offset {offset:#x} {meaning}.")
    }
}
