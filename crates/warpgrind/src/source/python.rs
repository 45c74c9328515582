//! Reads lines of Python: Triton's accesses, and the variable that an array is assigned to.

use super::expression::{after_closing, is_word, words};
use findings::AccessKind;
use std::ops::Range;

/// How many lines a call may have before and after the one that is asked about.
const MAX_CALL_LINES: usize = 12;

pub fn is_script(path: &str) -> bool {
    path.ends_with(".py")
}

/// The line with its comment and the insides of literals blanked, byte for byte. What is left reads like C++.
pub fn code_only(line: &str) -> String {
    let mut code = String::with_capacity(line.len());
    let (mut quote, mut is_escaped) = (None, false);
    for byte in line.bytes() {
        code.push(match (quote, byte) {
            (None, b'#') => break,
            (None, b'"' | b'\'') => {
                quote = Some(byte);
                '_'
            }
            (None, b'/') if code.ends_with('/') => ' ',
            (None, _) if byte.is_ascii() => char::from(byte),
            (Some(open), _) if byte == open && !is_escaped => {
                quote = None;
                '_'
            }
            _ => '_',
        });
        is_escaped = byte == b'\\' && !is_escaped;
    }
    format!("{code:0$}", line.len())
}

fn arguments(list: &str) -> Vec<&str> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while at < list.len() {
        at = match list.as_bytes()[at] {
            b'(' | b'[' | b'{' => after_closing(list, at).unwrap_or(list.len()),
            b',' => {
                parts.push(list[start..at].trim());
                start = at + 1;
                start
            }
            _ => at + 1,
        };
    }
    parts.push(list[start..].trim());
    parts.retain(|part| !part.is_empty());
    parts
}

fn keyword(argument: &str) -> Option<&str> {
    let (name, value) = argument.split_once('=')?;
    Some(name.trim_end()).filter(|name| name.bytes().all(is_word) && !value.starts_with('='))
}

/// A call of `tl.load`, `tl.store` or one of Triton's atomics.
#[derive(Debug, PartialEq)]
pub struct TritonAccess {
    /// As the source spells it.
    pub function: String,
    pub has_mask: bool,
    /// The part of the call that is on the line.
    pub span: Range<usize>,
}

/// The access of this kind that line number `index` has a part of. `name` picks among several.
pub fn triton_access(lines: &[String], index: usize, kind: AccessKind, name: Option<&str>) -> Option<TritonAccess> {
    let first = index.saturating_sub(MAX_CALL_LINES);
    let around: Vec<String> =
        lines.get(first..lines.len().min(index + MAX_CALL_LINES))?.iter().map(|line| code_only(line)).collect();
    let line_code = around.get(index - first)?;
    let start: usize = around[..index - first].iter().map(|line| line.len() + 1).sum();
    let line = start + line_code.len() - line_code.trim_start().len()..start + line_code.trim_end().len();
    let code = around.join("\n");
    let (ending, mask_position) = match kind {
        AccessKind::Read => (".load", 1),
        AccessKind::Write => (".store", 2),
        AccessKind::Atomic => (".atomic_", 2),
    };
    let call_at = |(dot, _): (usize, &str)| {
        let begin = dot - code[..dot].bytes().rev().take_while(|&byte| is_word(byte)).count();
        let open = dot + 1 + code[dot + 1..].bytes().take_while(|&byte| is_word(byte)).count();
        let end = after_closing(&code, open).filter(|_| code[open..].starts_with('('))?;
        let on_line = begin.max(line.start)..end.min(line.end);
        if on_line.is_empty() {
            return None;
        }
        let arguments = arguments(&code[open + 1..end - 1]);
        let has_mask = arguments.get(mask_position).is_some_and(|argument| keyword(argument).is_none())
            || arguments.iter().any(|argument| keyword(argument) == Some("mask"));
        let variable = name.and_then(|name| words(name).next());
        let is_named = words(arguments.first()?).any(|word| Some(word) == variable);
        let span = on_line.start - start..on_line.end - start;
        Some((TritonAccess { function: code[begin..open].to_owned(), has_mask, span }, is_named))
    };
    let mut calls: Vec<_> = code.match_indices(ending).filter_map(call_at).collect();
    if calls.iter().any(|(_, is_named)| *is_named) {
        calls.retain(|(_, is_named)| *is_named);
    }
    if calls.len() == 1 { calls.pop().map(|(call, _)| call) } else { None }
}

fn is_path(code: &str) -> bool {
    !code.is_empty() && code.bytes().all(|byte| is_word(byte) || byte == b'.')
}

/// The target of a line such as `y = torch.empty_like(x)`, if the line makes no other array on the way. Nothing
/// tells a temporary from the result, and a wrong name is worse than none.
pub fn assigned_array(line: &str) -> Option<String> {
    const MODULES: [&str; 4] = ["torch", "cp", "cupy", "cuda"];
    const COPIES: [&str; 6] = ["cuda", "to", "clone", "copy", "contiguous", "astype"];
    let code = code_only(line);
    let (target, value) = code.split_once('=')?;
    let (target, value) = (target.trim(), value.trim());
    let is_one_operation = || {
        let operands: Vec<_> = value.split(['+', '-', '*', '/', '@']).map(str::trim).collect();
        operands.len() == 2 && operands.into_iter().all(is_path)
    };
    let is_one_call = || {
        // In `torch.ones(9).cuda()`, only the last call makes an array on the device.
        if let Some(on_host) = value.strip_suffix(".cuda()") {
            return Some(!words(on_host).any(|word| word == "cuda" || word == "device"));
        }
        let open = value.find('(').filter(|&open| after_closing(value, open) == Some(value.len()))?;
        let (module, function) = value[..open].rsplit_once('.').filter(|_| is_path(&value[..open]))?;
        let is_maker = MODULES.contains(&module) || COPIES.contains(&function) || function.starts_with("new_");
        let takes_sizes = ["empty", "zeros", "ones", "full", "rand", "randn", "arange", "device_array", "to_device"]
            .contains(&function.trim_start_matches("new_"));
        let is_plain = |argument: &&str| !argument.contains(['(', '+', '-', '*', '/', '@']) || argument.contains("np.");
        Some(is_maker && (takes_sizes || arguments(&value[open + 1..value.len() - 1]).iter().all(is_plain)))
    };
    (is_path(target) && (is_one_operation() || is_one_call() == Some(true)))
        .then(|| line[code.find(target).unwrap_or(0)..][..target.len()].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use AccessKind::{Atomic, Read, Write};

    #[test]
    fn blanks_comments_and_literals_but_not_floor_division() {
        assert_eq!(code_only("a[i // 2] = f('#é\\'') # b[0]"), "a[i /  2] = f(_______)       ");
    }

    #[test]
    fn finds_tritons_accesses_and_their_masks() {
        let source = "tl.store(y + i, tl.load(x + i, mask=i < n, other=0.0) + 1)\n\
                      v = tl.load(a + i, i < n) + tl.load(b + i, cache_modifier='.cg')\n\
                      tl.atomic_add(\n    out + i,  # mask=m\n    v,\n)\n\
                      tl.store(y + i, v, i == 0)";
        let lines: Vec<String> = source.lines().map(str::to_owned).collect();
        let found = |index: usize, kind, name| {
            triton_access(&lines, index, kind, name).map(|access| (&lines[index][access.span], access.has_mask))
        };
        assert_eq!(found(0, Write, None), Some((&lines[0][..], false)));
        assert_eq!(found(0, Read, None), Some(("tl.load(x + i, mask=i < n, other=0.0)", true)));
        assert_eq!(found(1, Read, None), None);
        assert_eq!(found(1, Read, Some("a")), Some(("tl.load(a + i, i < n)", true)));
        assert_eq!(found(1, Read, Some("b")), Some(("tl.load(b + i, cache_modifier='.cg')", false)));
        assert_eq!(found(3, Atomic, None), Some(("out + i,", false)));
        assert_eq!(found(6, Write, None), Some((&lines[6][..], true)));
        assert_eq!(found(6, Read, None), None);
        assert_eq!(found(99, Read, None), None);
    }

    #[test]
    fn names_an_array_only_if_its_line_makes_no_other() {
        let rows = [
            ("y = torch.empty_like(x)", Some("y")),
            ("    self.cache = torch.zeros((2 * n, x.size(0)), device='cuda')", Some("self.cache")),
            ("größe = torch.ones(100).cuda()", Some("größe")),
            ("c = a + b  # sum", Some("c")),
            ("d = cp.asarray(np.ones(3))", Some("d")),
            ("c = a * b + 1", None),
            ("c = torch.relu(a + b)", None),
            ("c = torch.ones(3, device='cuda').relu()", None),
            ("y = model(x)", None),
            ("a, b = x.clone(), y.clone()", None),
            ("f(x=torch.ones(3).cuda())", None),
            ("a += b", None),
        ];
        for (line, name) in rows {
            assert_eq!(assigned_array(line).as_deref(), name, "in {line}");
        }
    }
}
