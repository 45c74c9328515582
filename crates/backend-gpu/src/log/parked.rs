//! Finds blocks whose warps are all blocked at barriers or wait for registers. Such threads write no entry.

use super::LogReader;
use super::evidence::Evidence;
use crate::contexts::{Channel, Context};
use findings::{Activity, DeviceDefect, DeviceProblem, Stall, StallEvidence, StuckThreads};
use instrument::parking::{self, Block, Warp};
use instrument::{SiteKind, abi};
use parking_lot::Mutex;
use rules::Code;
use rules::register_pool::RegisterPool;
use rules::threads::ThreadTally;
use std::sync::Arc;

/// How many of the monitor's ticks lie between two looks.
const TICKS_BETWEEN_LOOKS: u32 = 10;

#[derive(Default)]
pub(super) struct Looks {
    ticks: u32,
    /// The blocks in which no thread ran at the last look.
    blocked: Vec<Block>,
}

impl LogReader {
    /// The blocks that have waiting warps. None if no such kernel may be running, or the driver does not answer.
    pub(super) fn parked_blocks(&self, context: &Context, channel: &Channel) -> Vec<Block> {
        let parks =
            |it: &Arc<crate::history::Record>| it.instrumented.as_ref().is_some_and(|it| it.0.instrumented.parks);
        if !self.history.lock().unconfirmed.iter().any(parks)
            || self.contexts.in_flight.is_empty()
            || self.contexts.is_capturing()
        {
            return Vec::new();
        }
        let rows = Arc::new(Mutex::new(vec![0; (abi::WARP_ROWS * abi::WARP_ROW_BYTES) as usize]));
        let (driver, stream, address, into) =
            (self.driver, channel.stream, channel.state + abi::STATE_WARPS, rows.clone());
        if !self.contexts.ask_aside(context, move || driver.read(stream, address, &mut into.lock())) {
            log::debug!("the rows of the warps cannot be read now");
            return Vec::new();
        }
        let rows = std::mem::take(&mut *rows.lock());
        parking::blocks(&rows, |launch| Some(self.history.lock().by_id(launch)?.request.threads()))
    }

    /// Runs at each of the monitor's ticks. The rows are not read at one instant, so two looks must agree.
    pub(super) fn look_for_blocked_warps(&self, context: &Context, channel: &Channel, looks: &mut Looks) {
        looks.ticks += 1;
        if !looks.ticks.is_multiple_of(TICKS_BETWEEN_LOOKS) {
            return;
        }
        let mut blocked = self.parked_blocks(context, channel);
        log::debug!("{} blocks have warps that wait, such as {:?}", blocked.len(), blocked.first());
        blocked.retain(|block| block.warps.iter().all(|warp| warp.running == 0));
        let mut stuck = std::mem::replace(&mut looks.blocked, blocked);
        stuck.retain(|block| looks.blocked.contains(block));
        for blocks in stuck.chunk_by(|one, next| one.launch == next.launch) {
            let Some(record) = self.history.lock().by_id(blocks[0].launch).cloned() else { continue };
            self.with_evidence(context, &record, StallEvidence::Proof, |evidence, launch| {
                let Some(defect) = evidence.blocked(blocks) else { return };
                // What the threads have logged may be the cause.
                self.report_log_unaided(context);
                if context.failure.get().is_none() {
                    self.reporter.device_defect(launch, defect);
                    self.contexts.fail(context, Code::LAUNCH_TIMEOUT, Some(record.number));
                }
            });
        }
    }
}

impl Evidence<'_> {
    /// What the warp waits for. `None` if it has that, and has only not gone on yet.
    fn activity(&self, block: &Block, index: usize) -> Option<Activity> {
        let warp = &block.warps[index];
        let kind = |warp: &Warp| self.instrumented.sites.get(warp.site as usize).map(|site| &site.kind);
        match *kind(warp)? {
            SiteKind::WaitAtBarrier => {
                let (arrived, expected) = block.tally(warp, |it| kind(it) == Some(&SiteKind::WaitAtBarrier));
                (arrived < expected).then_some(Activity::AtBarrier { barrier: warp.barrier as u32, arrived, expected })
            }
            SiteKind::WaitForRegisters(_) => {
                let at_entry = self.instrumented.registers_at_entry?;
                let held =
                    |warp: &Warp| if warp.waiting + warp.running == 0 { 0 } else { warp.registers.unwrap_or(at_entry) };
                let mut pool = RegisterPool::new(at_entry, 32 * block.warps.len() as u32);
                // Registers were given back before they were taken.
                let mut holdings: Vec<_> = block.warps.iter().map(held).zip(0..).collect();
                holdings.sort_unstable();
                for (count, index) in holdings {
                    pool.request(index, count);
                }
                for (index, warp) in block.warps.iter().enumerate().filter(|(_, warp)| warp.waiting > 0) {
                    if let Some(&SiteKind::WaitForRegisters(count)) = kind(warp)
                        && pool.request(index, count)
                    {
                        return None;
                    }
                }
                Some(Activity::AwaitingRegisters(pool.shortage(index)))
            }
            _ => None,
        }
    }

    /// The waiting warps by their instructions, the likeliest cause first: registers, and then barriers with a count.
    pub(super) fn parked<'b>(&self, blocks: impl Iterator<Item = &'b Block>) -> Vec<StuckThreads> {
        let mut by_site: Vec<(&Warp, Activity, ThreadTally)> = Vec::new();
        for block in blocks {
            for (index, warp) in (0..).zip(&block.warps).filter(|(_, warp)| warp.waiting > 0) {
                let Some(activity) = self.activity(block, index as usize) else { continue };
                let at = by_site.iter().position(|(first, ..)| first.site == warp.site).unwrap_or(by_site.len());
                if at == by_site.len() {
                    by_site.push((warp, activity, ThreadTally::default()));
                }
                // Which lanes of a warp wait is not known, only how many.
                by_site[at].2.add(block.number.into(), 32 * index, &[u32::MAX >> (32 - warp.waiting)]);
            }
        }
        by_site.sort_by_key(|(warp, activity, _)| (matches!(activity, Activity::AtBarrier { .. }), warp.count == 0));
        let describe = |(warp, activity, threads): (&Warp, Activity, ThreadTally)| StuckThreads {
            place: self.instrumented.place_of(warp.site, 0),
            threads: threads.into_set(self.shape.grid),
            activity,
        };
        by_site.into_iter().map(describe).collect()
    }

    /// The deadlock of those blocks in which no warp can go on.
    fn blocked(&self, blocks: &[Block]) -> Option<DeviceDefect> {
        let is_stuck = |block: &&Block| {
            block.warps.iter().zip(0..).all(|(warp, index)| warp.waiting == 0 || self.activity(block, index).is_some())
        };
        let stuck = self.parked(blocks.iter().filter(is_stuck));
        let StuckThreads { place, threads, .. } = stuck.first()?.clone();
        let stall = Stall {
            deadlock: true,
            evidence: self.stall,
            stuck,
            resident_blocks: threads.block_count,
            unstarted_blocks: 0,
        };
        Some(DeviceDefect {
            problem: DeviceProblem::Stall(Box::new(stall)),
            place,
            count: threads.thread_count,
            threads,
        })
    }
}
