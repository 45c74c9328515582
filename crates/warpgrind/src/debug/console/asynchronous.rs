//! `info async`: the mbarriers of the block in focus, and its copies and products that no thread has waited for.

use super::Console;
use crate::debug::core::unexpected;
use crate::debug::places::{coordinates, place_name};
use crate::source::names;
use anyhow::{Result, ensure};
use findings::{AccessKind, AsyncWork, InFlight, MbarrierLife, MbarrierState, MemoryObject};
use inspect::protocol::{Answer, Frame, Question};

fn memory(object: Option<&MemoryObject>, offset: u64) -> String {
    let name = match object {
        Some(MemoryObject { name: Some(name), .. }) => names::last_name(&names::demangle(name)).to_owned(),
        Some(object) => format!("{:#x}", object.address),
        None => "shared".into(),
    };
    if offset == 0 { name } else { format!("{name}+{offset}") }
}

fn mbarrier_row(state: &MbarrierState) -> Vec<String> {
    let name = memory(state.name.object.as_ref(), state.name.offset);
    let life = match state.life {
        MbarrierLife::Valid => format!("{} (parity {})", state.phase, state.phase % 2),
        MbarrierLife::Uninitialized => return vec![name, "<uninitialized>".into()],
        MbarrierLife::Invalidated => return vec![name, "<invalidated>".into()],
        MbarrierLife::Overwritten => return vec![name, "<overwritten>".into()],
    };
    let arrived = format!("{} of {}", i64::from(state.count) - state.missing_arrivals, state.count);
    let in_flight: u64 = state.history.iter().flat_map(|it| &it.in_flight).map(|&(_, bytes)| u64::from(bytes)).sum();
    vec![name, life, arrived, state.missing_bytes.to_string(), in_flight.to_string()]
}

fn operation_row((operation, frame): &(InFlight, Frame)) -> Vec<String> {
    let work = match operation.work {
        AsyncWork::Copy => "cp.async",
        AsyncWork::BulkCopy => "bulk copy",
        AsyncWork::Product => "wgmma",
    };
    let verb = if operation.kind == AccessKind::Read { "reads" } else { "writes" };
    let access = format!("{verb} {} bytes at {}", operation.bytes, memory(operation.object.as_ref(), operation.offset));
    vec![work.into(), access, coordinates(operation.thread.thread), place_name(frame)]
}

impl Console {
    pub(super) fn info_async(&mut self) -> Result<()> {
        ensure!(self.core.stopped()?.stop.focus.is_some(), "No thread is in focus.");
        let Answer::Async { mbarriers, operations } = self.core.ask(0, Question::Async)? else {
            return Err(unexpected());
        };
        if mbarriers.is_empty() {
            self.say("The block has no mbarriers.");
        } else {
            self.say_rows(
                &["Mbarrier", "Phase", "Arrived", "Bytes due", "Bytes in flight"],
                mbarriers.iter().map(mbarrier_row),
            );
        }
        match operations {
            None => self.say("What is in flight is known only with the check `race`."),
            Some(operations) if operations.is_empty() => self.say("Nothing is in flight."),
            Some(operations) => {
                self.say_rows(&["In flight", "Access", "Thread", "Issued at"], operations.iter().map(operation_row))
            }
        }
        Ok(())
    }

    fn say_rows(&mut self, titles: &[&str], rows: impl Iterator<Item = Vec<String>>) {
        let rows = [titles.iter().map(|&title| title.to_owned()).collect()].into_iter().chain(rows);
        let padded = |mut row: Vec<String>| {
            row.resize(titles.len(), String::new());
            row
        };
        self.say_table(&rows.map(padded).collect::<Vec<_>>());
    }
}
