//! The check `init`. The engine follows undefined bits; a use of them is blamed on where they came from.

use crate::tally::Tally;
use findings::{DeviceProblem, ValueUse};
use vgpu::Site;
use vgpu::observer::{Threads, Violation};

pub(crate) fn check(tally: &mut Tally, site: Site, threads: &Threads, violation: &Violation<'_>) {
    let Violation::UndefinedUse { usage, source, detail } = *violation else { return };
    tally.note((source.site, "undefined", 0), threads, false, |launch| {
        let used = ValueUse { kind: usage, place: launch.place(site) };
        match source.memory.clone() {
            Some((space, object)) => {
                DeviceProblem::UninitializedRead { space, object: Some(object), offset: detail, used }
            }
            None => DeviceProblem::AbsentLaneValue { source_lane: detail as u32, used },
        }
    });
}
