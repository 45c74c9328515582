//! Checks that a thread leaves the registers of a `wgmma` alone until it has waited for it, and that a `wgmma.fence`
//! comes between its own use of them and the next product (PTX ISA, "wgmma.fence" and "wgmma.wait_group").
//!
//! These instructions are aligned, so the state is kept for each warp.

use super::Exec;
use crate::code::{FragmentStep, Site};
use crate::lanes::{GROUP_WARPS, Lanes};
use crate::observer::{GroupStep, Violation};
use findings::{AccessKind, DeviceProblem, Lack, RegisterRace};

/// A product's claim on a register.
#[derive(Clone, Copy)]
struct Claim {
    product: Site,
    /// Groups count from 1.
    group: u32,
    is_accumulator: bool,
    /// The accumulator goes on under another name, so this one may be given to a new value.
    is_renamed: bool,
    shape: Option<ptx::Modifier>,
}

#[derive(Clone, Copy, Default)]
struct Register {
    claim: Option<Claim>,
    /// The thread's own latest access, and how many fences came before it.
    access: Option<(Site, u32)>,
}

#[derive(Clone, Copy)]
struct Wait {
    site: Site,
    groups_left: u32,
    committed: u32,
    /// The latest group that had a product.
    issued: u32,
}

#[derive(Default)]
struct Warp {
    registers: Vec<Register>,
    issued: u32,
    committed: u32,
    /// Waited for, or already reported.
    settled: u32,
    latest_wait: Option<Wait>,
    fences: u32,
    committed_at_fence: u32,
}

#[derive(Default)]
pub(crate) struct InFlight([Warp; GROUP_WARPS]);

enum Offence {
    Early { kind: AccessKind, claim: Claim },
    Unfenced { access: Option<Site> },
}

impl Warp {
    fn register(&mut self, number: u32) -> &mut Register {
        if self.registers.len() <= number as usize {
            self.registers.resize(number as usize + 1, Register::default());
        }
        &mut self.registers[number as usize]
    }

    fn conflict(&mut self, number: u32, kind: AccessKind) -> Option<Offence> {
        let claim = self.register(number).claim.filter(|claim| claim.group > self.settled)?;
        let conflicts = if kind == AccessKind::Read { claim.is_accumulator } else { !claim.is_renamed };
        conflicts.then_some(Offence::Early { kind, claim })
    }

    fn step(&mut self, site: Site, step: &FragmentStep) -> Option<Offence> {
        let (access, mut offence) = (Some((site, self.fences)), None);
        match step {
            FragmentStep::Fence => (self.fences, self.committed_at_fence) = (self.fences + 1, self.committed),
            FragmentStep::Use { reads, writes } => {
                for &number in reads {
                    offence = offence.or(self.conflict(number, AccessKind::Read));
                    let register = self.register(number);
                    if register.claim.is_some_and(|claim| claim.is_accumulator) {
                        register.access = access;
                    }
                }
                for &number in writes {
                    offence = offence.or(self.conflict(number, AccessKind::Write));
                    *self.register(number) = Register { claim: None, access };
                }
            }
            FragmentStep::Rename { from, to } => {
                let mut copy = Register { claim: None, access: access.filter(|_| from.is_empty()) };
                for &number in from {
                    let source = self.register(number);
                    copy.access = copy.access.or(source.access);
                    if let Some(claim) = source.claim.as_mut().filter(|claim| claim.is_accumulator) {
                        claim.is_renamed = true;
                        copy.claim = copy.claim.filter(|other| other.group > claim.group).or(Some(*claim));
                    }
                }
                for &number in to {
                    *self.register(number) = copy;
                }
            }
            FragmentStep::Issue { accumulator, factor, shape } => return self.issue(site, accumulator, factor, *shape),
        }
        offence
    }

    fn issue(
        &mut self,
        site: Site,
        accumulator: &[u32],
        factor: &[u32],
        shape: Option<ptx::Modifier>,
    ) -> Option<Offence> {
        self.issued = self.committed + 1;
        let (fences, settled) = (self.fences, self.settled);
        // A compiler may move arithmetic past a fence, so one since the latest commit is taken to cover it.
        let is_fence_stale = self.committed > self.committed_at_fence;
        let (mut early, mut unfenced) = (None, (fences == 0).then_some(Offence::Unfenced { access: None }));
        for (numbers, is_accumulator) in [(factor, false), (accumulator, true)] {
            let claim = Claim { product: site, group: self.issued, is_accumulator, is_renamed: false, shape };
            for &number in numbers {
                if !is_accumulator {
                    early = early.or(self.conflict(number, AccessKind::Read));
                }
                let old = std::mem::replace(self.register(number), Register { claim: Some(claim), access: None });
                // Products of one shape follow each other on an accumulator by themselves.
                let other_shape = old.claim.filter(|old| old.is_accumulator && old.shape != shape);
                let by_product = other_shape.filter(|old| old.group > settled.max(self.committed_at_fence));
                let by_thread = old.access.filter(|&(_, earlier_fences)| earlier_fences == fences);
                let access = by_thread.map(|(site, _)| site).or(by_product.map(|old| old.product));
                if access.is_some() && is_fence_stale && unfenced.is_none() {
                    unfenced = Some(Offence::Unfenced { access });
                }
            }
        }
        if unfenced.is_some() {
            // The rest of these products lack the same fence.
            self.step(site, &FragmentStep::Fence);
        }
        early.or(unfenced)
    }
}

impl Exec<'_> {
    pub(super) fn note_product_group(&mut self, step: GroupStep) {
        let site = self.site();
        let Some(InFlight(warps)) = self.group.in_flight.as_deref_mut() else { return };
        for warp in self.warps {
            let warp = &mut warps[warp];
            if let GroupStep::Wait { groups_left } = step {
                warp.settled = warp.settled.max(warp.committed.saturating_sub(groups_left));
                warp.latest_wait = Some(Wait { site, groups_left, committed: warp.committed, issued: warp.issued });
            } else {
                warp.committed += 1;
            }
        }
    }

    pub(super) fn check_fragments(&mut self, step: &FragmentStep) {
        if !self.launch.tracking.shared_accesses {
            return;
        }
        let (site, mut in_flight) = (self.site(), self.group.in_flight.take().unwrap_or_default());
        for index in self.warps {
            let warp = &mut in_flight.0[index];
            if let Some(offence) = warp.step(site, step) {
                let problem = self.describe_offence(warp, offence);
                self.report(Lanes::in_warp(index, self.active.0[index]), &Violation::Problem(problem));
            }
        }
        self.group.in_flight = Some(in_flight);
    }

    #[cold]
    fn describe_offence(&self, warp: &mut Warp, offence: Offence) -> DeviceProblem {
        let place = |site: Site| self.launch.program.place(site);
        let (kind, claim) = match offence {
            Offence::Unfenced { access } => return DeviceProblem::UnfencedProduct { access: access.map(place) },
            Offence::Early { kind, claim } => (kind, claim),
        };
        warp.settled = claim.group;
        let wait = warp.latest_wait.filter(|wait| wait.issued >= claim.group);
        let lack = match wait.filter(|wait| wait.committed >= claim.group) {
            Some(wait) => Lack::GroupWait {
                newer_groups: wait.committed - claim.group,
                wait: Some((place(wait.site), wait.groups_left)),
            },
            None if wait.is_some() || warp.committed < claim.group => {
                Lack::Commit { wait: wait.map(|wait| place(wait.site)) }
            }
            None => Lack::GroupWait { newer_groups: warp.committed - claim.group, wait: None },
        };
        let (is_accumulator, product) = (claim.is_accumulator, place(claim.product));
        DeviceProblem::RegisterRace(Box::new(RegisterRace { kind, is_accumulator, product, lack }))
    }
}
