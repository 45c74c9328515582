//! The device's part of the check `api`: failed assertions and traps.

use crate::tally::Tally;
use findings::DeviceProblem;
use vgpu::Site;
use vgpu::observer::{Threads, Violation};

pub(crate) fn check(tally: &mut Tally, site: Site, threads: &Threads, violation: &Violation<'_>, fatal: bool) {
    match *violation {
        Violation::AssertFailed { expression, file, line, function } => {
            tally.note((site, "assert", line.into()), threads, fatal, |_| DeviceProblem::Assert {
                expression: expression.to_owned(),
                file: file.to_owned(),
                line,
                function: function.to_owned(),
            });
        }
        Violation::Trap => _ = tally.note((site, "trap", 0), threads, fatal, |_| DeviceProblem::Trap),
        _ => {}
    }
}
