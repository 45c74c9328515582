//! Reads the failed assertions that the driver prints. That is the only way in which it tells of them.

use findings::{Dim3, PrintedAssertion, ThreadId};

/// Longer lines are not assertions.
const MAX_LINE: usize = 1 << 16;

#[derive(Default)]
pub struct Assertions {
    line: Vec<u8>,
    first: Option<PrintedAssertion>,
}

impl Assertions {
    /// Takes any part of what the driver writes to standard error.
    pub fn read(&mut self, text: &[u8]) {
        for part in text.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() < MAX_LINE {
                self.line.extend_from_slice(part);
            }
            if !part.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            match (parse(&String::from_utf8_lossy(&line)), &mut self.first) {
                (Some(next), Some(first)) if (&next.file, next.line) == (&first.file, first.line) => first.threads += 1,
                (next, first @ None) => *first = next,
                _ => {}
            }
        }
    }

    pub fn take(&mut self) -> Option<PrintedAssertion> {
        self.first.take()
    }
}

/// `FILE:LINE: FUNCTION: block: [0,0,0], thread: [1,0,0] Assertion `EXPRESSION` failed.`
fn parse(text: &str) -> Option<PrintedAssertion> {
    let (place, rest) = text.split_once(": block: [")?;
    let (block, rest) = rest.split_once("], thread: [")?;
    let (thread, rest) = rest.split_once("] Assertion `")?;
    let (expression, _) = rest.rsplit_once("` failed")?;
    let (file, line, function) = place.match_indices(": ").find_map(|(end, separator)| {
        let (file, line) = place[..end].rsplit_once(':')?;
        Some((file, line.parse().ok()?, &place[end + separator.len()..]))
    })?;
    Some(PrintedAssertion {
        expression: expression.into(),
        file: file.into(),
        line,
        function: function.into(),
        thread: ThreadId { block: triple(block)?, thread: triple(thread)? },
        threads: 1,
    })
}

fn triple(text: &str) -> Option<Dim3> {
    text.split(',').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Whether the assertion stands in the kernel of this mangled name, and not in a function that some kernel calls.
pub fn is_in_kernel(assertion: &PrintedAssertion, kernel: &str) -> bool {
    let header = assertion.function.replace("(anonymous namespace)", "");
    let name = header.split('(').next().and_then(|start| start.rsplit([' ', ':']).next()).unwrap_or_default();
    !name.is_empty() && (kernel == name || kernel.contains(&format!("{}{name}", name.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_assertion_is_read_from_any_pieces_and_its_threads_are_counted() {
        let line = |line, thread| {
            format!(
                "/a b/loss.cu:{line}: void ns::pick(T *) [with T = float]: block: [2,0,0], thread: [{thread},0,0] \
                 Assertion `t < n && \"no `t`\"` failed.\n"
            )
        };
        let text = ["a warning\n".into(), line(250, 1), line(9, 2), line(250, 3)].concat();
        let mut assertions = Assertions::default();
        for piece in text.as_bytes().chunks(7) {
            assertions.read(piece);
        }
        let found = assertions.take().unwrap();
        assert_eq!((found.file.as_str(), found.line, found.threads), ("/a b/loss.cu", 250, 2));
        assert_eq!(found.expression, "t < n && \"no `t`\"");
        assert_eq!(found.thread, ThreadId { block: [2, 0, 0], thread: [1, 0, 0] });
        assert!(is_in_kernel(&found, "_ZN2ns4pickIfEEvPT_") && !is_in_kernel(&found, "_Z7toothpickPf"));
        assert_eq!(assertions.take(), None);
    }
}
