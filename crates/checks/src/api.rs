//! The device's part of the check `api`: failed assertions.

use crate::tally::{DefectKind, Event};
use findings::DeviceProblem;

pub(crate) fn assert_failed(event: Event<'_>, expression: &str, file: &str, line: u32, function: &str) {
    event.note(DefectKind::Assert { line }, |_| DeviceProblem::Assert {
        expression: expression.to_owned(),
        file: file.to_owned(),
        line,
        function: function.to_owned(),
    });
}
