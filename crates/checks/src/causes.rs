//! Separates a launch's bugs from what merely follows from them.

use crate::tally::Entry;
use findings::{DeviceDefect, DevicePlace, DeviceProblem, MissingOrder, Race, RaceExcuse};
use std::mem::discriminant;
use vgpu::LaunchState;

/// `entries` come earliest first.
pub(crate) fn in_order_of_cause(launch: &LaunchState, entries: Vec<Entry>) -> Vec<DeviceDefect> {
    let (fatal, survived): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_fatal);
    let mut survived: Vec<(bool, DeviceDefect)> =
        survived.into_iter().map(|entry| (entry.is_late, entry.into_defect(launch))).collect();
    let races: Vec<Race> = survived.iter().filter_map(|(_, defect)| race_of(defect).cloned()).collect();
    let undefined_reads: Vec<DevicePlace> = survived
        .iter()
        .filter(|(is_late, defect)| !is_late && is_undefined_read(defect))
        .map(|(_, defect)| defect.place.clone())
        .collect();
    survived.retain(|(is_late, defect)| match race_of(defect) {
        // A read that came before the write it races with saw nothing yet; the race is the cause.
        None => !(*is_late || is_undefined_read(defect) && races.iter().any(|race| involves(race, &defect.place))),
        Some(race) if *is_late => undefined_reads.iter().any(|read| involves(race, read)),
        // Threads that all add one to the same old value do store the same value, but that is no excuse.
        Some(race) if race.excuse == Some(RaceExcuse::SameValue) => {
            !races.iter().any(|other| other.excuse.is_none() && involves(other, &defect.place))
        }
        Some(race) if race.excuse == Some(RaceExcuse::Discarded) => {
            let is_between_same = |other: &Race| race.accesses.iter().all(|access| involves(other, &access.place));
            !races.iter().any(|other| other.excuse.is_none() && is_between_same(other))
        }
        Some(_) => true,
    });
    let mut defects: Vec<DeviceDefect> = survived.into_iter().map(|(_, defect)| defect).collect();
    for defect in &mut defects {
        if let DeviceProblem::Race(race) = &mut defect.problem
            && is_contended_update(race, &races)
        {
            race.missing = MissingOrder::Atomic;
        }
    }
    // Hardware would have stopped at the first fault. Other threads went on only so that it could be counted.
    let fatal: Vec<DeviceDefect> = fatal.into_iter().map(|entry| entry.into_defect(launch)).collect();
    let is_first_fault = |defect: &&DeviceDefect| {
        discriminant(&defect.problem) == discriminant(&fatal[0].problem) && is_same_line(&defect.place, &fatal[0].place)
    };
    defects.extend(fatal.iter().filter(is_first_fault).cloned());
    defects
}

fn race_of(defect: &DeviceDefect) -> Option<&Race> {
    if let DeviceProblem::Race(race) = &defect.problem { Some(race) } else { None }
}

fn is_undefined_read(defect: &DeviceDefect) -> bool {
    matches!(defect.problem, DeviceProblem::UninitializedRead { .. })
}

fn involves(race: &Race, place: &DevicePlace) -> bool {
    race.accesses.iter().any(|access| access.place == *place)
}

fn is_same_line(a: &DevicePlace, b: &DevicePlace) -> bool {
    let (a_frame, b_frame) = (&a.frames[0], &b.frames[0]);
    if a_frame.file.is_none() {
        a.ptx_line == b.ptx_line
    } else {
        (&a_frame.file, a_frame.line) == (&b_frame.file, b_frame.line)
    }
}

/// Whether several threads run the race's very store on one location, which no barrier between lines can mend.
fn is_contended_update(race: &Race, all: &[Race]) -> bool {
    let [write, other] = &race.accesses;
    matches!(race.missing, MissingOrder::SyncWarp | MissingOrder::Barrier | MissingOrder::GridSync)
        && is_same_line(&write.place, &other.place)
        && all.iter().any(|race| race.accesses.iter().all(|access| access.place == write.place))
}
