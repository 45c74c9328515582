//! Finds where a script holds the source that a framework wrote to a file of its own before compiling it.

use super::Sources;
use findings::{DevicePlace, Location, SourceLine};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// How many lines on either side are compared, to choose among equal lines.
const CONTEXT: usize = 30;

static CACHE: LazyLock<Option<PathBuf>> = LazyLock::new(|| toolchain::cache_folder().ok());

/// Whether a framework wrote this file. Those of a checked process go to warpgrind's cache.
pub fn is_generated(path: &str) -> bool {
    const FOLDERS: [&str; 4] = ["sources", "inductor", "torch-extensions", "tilelang"];
    CACHE.as_ref().is_some_and(|cache| FOLDERS.iter().any(|folder| Path::new(path).starts_with(cache.join(folder))))
}

/// Whether `place` is in a kernel of CuPy's own operations, or in one that `torch.compile` has made.
pub fn is_written_by_framework(kernel: &str, place: &DevicePlace) -> bool {
    ["cupy_", "triton_"].iter().any(|prefix| kernel.starts_with(prefix))
        && place.frames.last().and_then(|frame| frame.file.as_deref()).is_some_and(is_generated)
}

/// CuPy adds the last semicolon of a snippet.
fn statement(line: &str) -> &str {
    line.trim().trim_end_matches(';')
}

/// Each line of `script` that holds line `index` of `generated`, with the number of its neighbours that agree too.
fn copies<'a>(generated: &'a [String], index: usize, script: &'a [String]) -> impl Iterator<Item = (usize, usize)> {
    let text = statement(&generated[index]);
    (0..script.len()).filter_map(move |at| {
        let (before, after) = script[at].split_once(text)?;
        let same = |(ours, theirs): &(&String, &String)| ours.trim() == theirs.trim();
        let above = generated[..index].iter().rev().zip(script[..at].iter().rev()).take(CONTEXT).take_while(same);
        let below = generated[index + 1..].iter().zip(&script[at + 1..]).take(CONTEXT).take_while(same);
        let agreeing = above.chain(below).filter(|(line, _)| !line.trim().is_empty()).count();
        // A snippet of one line has no neighbours of its own.
        let is_literal =
            before.trim_end().ends_with(['"', '\'']) && after.trim_start_matches([' ', ';']).starts_with(['"', '\'']);
        (agreeing > 0 || is_literal).then_some((at, agreeing))
    })
}

/// Moves a place in a generated file to the one line of `scripts` that it was copied from, if there is one.
pub fn relocate(location: &mut Location, sources: &Sources, scripts: &[&str]) -> Option<()> {
    let generated = sources.lines(location.frame.file.as_deref().filter(|file| is_generated(file))?);
    let (index, quoted) = (location.frame.line?.checked_sub(1)? as usize, location.source.as_ref()?);
    let text = Some(statement(generated.get(index)?)).filter(|text| !text.is_empty())?;
    let mut found = Vec::new();
    for &script in scripts {
        found.extend(copies(&generated, index, &sources.lines(script)).map(|(at, agreeing)| (agreeing, script, at)));
    }
    found.sort_unstable();
    let (agreeing, script, at) = found.pop()?;
    if found.last().is_some_and(|&(rival, ..)| rival == agreeing) {
        return None;
    }
    let line = sources.lines(script)[at].clone();
    let (old, new) = (quoted.text.find(text)?, line.find(text)?);
    let moved = |offset: usize| offset.saturating_sub(old).min(text.len()) + new;
    let span = moved(quoted.span.start)..moved(quoted.span.end);
    location.frame.column = Some(line[..span.start].chars().count() as u32 + 1);
    (location.frame.file, location.frame.line) = (Some(script.to_owned()), Some(at as u32 + 1));
    location.source = Some(SourceLine { text: line, span });
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_lines_are_told_apart_by_their_neighbours() {
        let lines = |text: &str| text.lines().map(str::to_owned).collect::<Vec<_>>();
        let script = lines("a = '''\n  void f() {\n  x[i] = 0;\n  }'''\nb = '''\n  void g() {\n  x[i] = 0;\n  }'''");
        assert_eq!(copies(&lines("void g() {\nx[i] = 0;\n}"), 1, &script).collect::<Vec<_>>(), [(6, 1)]);
        assert_eq!(copies(&lines("{\ny = x\n}"), 1, &lines("y = x\nk('y = x', 'k')")).collect::<Vec<_>>(), [(1, 0)]);
    }
}
