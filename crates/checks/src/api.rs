//! The device's part of the check `api`: failed assertions.

use crate::tally::Tally;
use findings::DeviceProblem;
use vgpu::Site;
use vgpu::observer::{Threads, Violation};

pub(crate) fn check(tally: &mut Tally, site: Site, threads: &Threads, violation: &Violation<'_>, fatal: bool) {
    if let Violation::AssertFailed { expression, file, line, function } = *violation {
        tally.note((site, "assert", line.into()), threads, fatal, |_| DeviceProblem::Assert {
            expression: expression.to_owned(),
            file: file.to_owned(),
            line,
            function: function.to_owned(),
        });
    }
}
