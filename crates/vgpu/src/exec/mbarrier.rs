//! Carries out the steps of mbarriers (PTX ISA, "Parallel Synchronization and Communication Instructions: mbarrier").
//!
//! A copy moves its bytes when it is issued, but tells its barrier as late as it can: once a test of it has failed.
//! So a wait for the wrong phase passes, and one without a loop fails, as they do on hardware.

use super::Exec;
use super::access::{Piece, Request};
use super::locate::Home;
use crate::code::{MbarrierOp, Op, PatternId, Site, Transfer};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::launch::LaunchState;
use crate::observer::{MbarrierId, MbarrierStep, Violation};
use findings::{AccessKind, DeviceProblem, MbarrierHistory, MbarrierLife, MbarrierState, MemorySpace, UseKind};
use std::collections::VecDeque;

const FIELD_BITS: u32 = 21;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;
const PHASE_SHIFT: u32 = 3 * FIELD_BITS;
const WORD_BYTES: u32 = 8;
const STEP_COST: u64 = 200;

/// The number of arrivals that were pending, from the state that an arrival returned.
pub(crate) fn pending_count(state: u64) -> u64 {
    state & FIELD_MASK
}

#[derive(Clone, Default)]
pub(crate) struct Mbarrier {
    life: MbarrierLife,
    phase: u64,
    count: u32,
    missing_arrivals: i64,
    missing_bytes: i64,
    in_flight: VecDeque<(Site, u32)>,
    // The rest is for reports.
    initialized: Option<Site>,
    arrivals: Vec<(Site, u32)>,
    expected_bytes: u64,
    expected: Option<Site>,
    lost_steps: u32,
    is_phase_unseen: bool,
    unseen_phases: u64,
}

impl Mbarrier {
    /// What stands in shared memory. It lets the search for endless loops see the barrier, and betrays stray stores.
    fn word(&self) -> u64 {
        let fields = [self.missing_bytes as u64, self.count.into(), self.missing_arrivals as u64];
        fields.into_iter().fold(self.phase & 1, |word, field| word << FIELD_BITS | field & FIELD_MASK)
    }

    fn has_passed(&self, parity: u64) -> bool {
        self.life == MbarrierLife::Valid && self.phase & 1 != parity
    }

    fn arrive(&mut self, site: Site, arrivals: u32) {
        self.missing_arrivals -= i64::from(arrivals);
        match self.arrivals.iter_mut().find(|(known, _)| *known == site) {
            Some((_, count)) => *count = count.saturating_add(arrivals),
            None => self.arrivals.push((site, arrivals)),
        }
    }

    fn expect(&mut self, site: Site, bytes: u32) {
        self.missing_bytes += i64::from(bytes);
        (self.expected_bytes, self.expected) = (self.expected_bytes + u64::from(bytes), Some(site));
    }

    fn is_due(&self) -> bool {
        self.missing_arrivals == 0 && self.missing_bytes == 0
    }

    fn begin_phase(&mut self) -> MbarrierStep {
        (self.phase, self.missing_arrivals) = (self.phase + 1, self.count.into());
        self.unseen_phases += u64::from(std::mem::replace(&mut self.is_phase_unseen, true));
        self.arrivals.clear();
        MbarrierStep::Complete { bytes: std::mem::take(&mut self.expected_bytes), expected: self.expected.take() }
    }

    pub fn describe(&self, launch: &LaunchState, offset: u32) -> MbarrierState {
        let placed = |&(site, amount): &(Site, u32)| (launch.place(site), amount);
        let history = MbarrierHistory {
            initialized: self.initialized.map(|site| launch.place(site)),
            arrivals: self.arrivals.iter().map(placed).collect(),
            expected_bytes: self.expected_bytes,
            expected: self.expected.map(|site| launch.place(site)),
            in_flight: self.in_flight.iter().map(placed).collect(),
            lost_steps: self.lost_steps,
            unseen_phases: self.unseen_phases,
        };
        let &Mbarrier { life, phase, count, missing_arrivals, missing_bytes, .. } = self;
        let name = launch.mbarrier_name(offset);
        MbarrierState { name, life, phase, count, missing_arrivals, missing_bytes, history: Some(history) }
    }
}

/// A barrier in the shared memory of the block with this rank in the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub rank: usize,
    pub offset: u32,
}

impl Exec<'_> {
    /// The sources are the address and two amounts, whose meaning [`MbarrierOp`] gives.
    pub(super) fn mbarrier(&mut self, op: &Op, transfer: &Transfer, action: MbarrierOp) {
        let address = op.sources[0];
        let request = Request { kind: AccessKind::Atomic, address, transfer, extents: None, result_used: false };
        op.sources[1..].iter().for_each(|&amount| self.use_value(amount, UseKind::Atomic));
        let mut results = [0; GROUP_LANES];
        let mut carry_out = |exec: &mut Self, piece: &Piece| {
            let Home::Shared { rank, .. } = piece.bounds.home else {
                return exec.refuse_space(piece.lanes, AccessKind::Atomic, piece.bounds, WORD_BYTES);
            };
            let mut rest = piece.lanes;
            while let Some(first) = rest.first() {
                let offset = exec.position(piece, first);
                let lanes = match piece.pattern {
                    PatternId::UNIFORM => rest,
                    _ => rest.filter(|lane| exec.position(piece, lane) == offset),
                };
                exec.step(Place { rank, offset: offset as u32 }, lanes, op, action, &mut results);
                rest &= !lanes;
            }
        };
        match self.whole_piece(&request) {
            Some(piece) => carry_out(self, &piece),
            None => self.each_piece(&request, |_| (), &mut carry_out),
        }
        let first = results[self.first_lane];
        match op.results.first() {
            Some(&result) if self.active.iter().all(|lane| results[lane] == first) => {
                self.set(result, crate::code::Value::uniform(first))
            }
            Some(&result) => self.set_each(result, |_, lane| results[lane]),
            None => {}
        }
    }

    fn step(&mut self, place: Place, lanes: Lanes, op: &Op, action: MbarrierOp, results: &mut [u64; GROUP_LANES]) {
        let (site, mut barrier) = (self.site(), self.take_mbarrier(place));
        let amounts = |exec: &Self, lane: usize| [1, 2].map(|index| exec.lane(op.sources[index], lane));
        self.worker_state.cost += STEP_COST;
        match action {
            MbarrierOp::Init => {
                let count = amounts(self, lanes.last().unwrap_or(0))[0] as u32;
                let (life, lost_steps) = (MbarrierLife::Valid, barrier.lost_steps);
                let (missing_arrivals, initialized) = (count.into(), Some(site));
                barrier = Mbarrier { life, count, missing_arrivals, initialized, lost_steps, ..Mbarrier::default() };
                let offset = place.offset as usize;
                self.blocks[place.rank].shared.define(offset..offset + WORD_BYTES as usize);
                self.tell(place, lanes, MbarrierStep::Init);
            }
            MbarrierOp::Invalidate => barrier.life = MbarrierLife::Invalidated,
            MbarrierOp::Test { by_parity } => {
                let parity = |exec: &Self, lane| amounts(exec, lane)[0] >> if by_parity { 0 } else { PHASE_SHIFT } & 1;
                let odd = lanes.filter(|lane| parity(self, lane) == 1);
                for (parity, lanes) in [(0, lanes & !odd), (1, odd)].into_iter().filter(|it| !it.1.is_empty()) {
                    if self.test(place, &mut barrier, lanes, parity, by_parity) {
                        lanes.iter().for_each(|lane| results[lane] = 1);
                    }
                }
            }
            _ if barrier.life != MbarrierLife::Valid => self.lose_step(place, &mut barrier, lanes),
            MbarrierOp::Expect | MbarrierOp::Complete => {
                self.tell(place, lanes, MbarrierStep::Count);
                for lane in lanes.iter() {
                    match (action, amounts(self, lane)[1] as u32) {
                        (MbarrierOp::Expect, bytes) => barrier.expect(site, bytes),
                        (_, bytes) => barrier.missing_bytes -= i64::from(bytes),
                    }
                    self.complete_if_due(place, &mut barrier, Lanes::NONE);
                }
            }
            MbarrierOp::Arrive { releases, leaves, covers_copies } => {
                let mut arrived = Lanes::NONE;
                for lane in lanes.iter() {
                    // Copies that alone hold up a phase land before the next one's arrivals.
                    if barrier.missing_arrivals == 0 && arrived.is_empty() {
                        self.land_copies(place, &mut barrier);
                    }
                    let [arrivals, bytes] = amounts(self, lane).map(|amount| amount as u32);
                    results[lane] = barrier.word();
                    if bytes > 0 {
                        barrier.expect(site, bytes);
                    }
                    barrier.arrive(site, arrivals);
                    barrier.count = barrier.count.wrapping_sub(if leaves { arrivals } else { 0 });
                    arrived.insert(lane);
                    if barrier.missing_arrivals == 0 || Some(lane) == lanes.last() {
                        if covers_copies {
                            self.tell(place, arrived, MbarrierStep::CoverCopies);
                        }
                        self.tell(place, arrived, MbarrierStep::Arrive { releases });
                        self.complete_if_due(place, &mut barrier, std::mem::take(&mut arrived));
                    }
                }
            }
        }
        if !matches!(action, MbarrierOp::Test { .. }) {
            self.group.spin.note_write();
        }
        self.put_mbarrier(place, barrier);
    }

    fn test(&mut self, place: Place, barrier: &mut Mbarrier, lanes: Lanes, parity: u64, by_parity: bool) -> bool {
        let has_passed = barrier.has_passed(parity);
        if !has_passed {
            self.land_copies(place, barrier);
        // A thread that throws the answer away has not waited.
        } else if !self.launch.program.ops[self.pc as usize].results.is_empty() {
            barrier.is_phase_unseen = false;
            self.tell(place, lanes, MbarrierStep::Pass { by_parity });
        }
        let poll = crate::schedule::Poll { site: self.site(), object: None, position: place.offset.into() };
        self.group.spin.note_poll(poll, barrier.word());
        has_passed
    }

    /// Lands copies in the order of their issue, until the phase completes.
    fn land_copies(&mut self, place: Place, barrier: &mut Mbarrier) {
        let phase = barrier.phase;
        while barrier.phase == phase
            && let Some((_, bytes)) = barrier.in_flight.pop_front()
        {
            barrier.missing_bytes -= i64::from(bytes);
            self.group.spin.note_write();
            self.tell(place, Lanes::NONE, MbarrierStep::Land);
            self.complete_if_due(place, barrier, Lanes::NONE);
        }
    }

    fn complete_if_due(&mut self, place: Place, barrier: &mut Mbarrier, last_to_arrive: Lanes) {
        if barrier.is_due() {
            let step = barrier.begin_phase();
            self.tell(place, last_to_arrive, step);
        }
    }

    /// A copy of `bytes` that the lanes have issued is to complete on the barrier.
    pub(super) fn send_to_mbarrier(&mut self, place: Place, lanes: Lanes, bytes: u32) {
        let mut barrier = self.take_mbarrier(place);
        if barrier.life == MbarrierLife::Valid {
            barrier.in_flight.push_back((self.site(), bytes));
            self.tell(place, lanes, MbarrierStep::Issue { bytes });
        } else {
            self.lose_step(place, &mut barrier, lanes);
        }
        self.put_mbarrier(place, barrier);
    }

    #[cold]
    fn lose_step(&mut self, place: Place, barrier: &mut Mbarrier, lanes: Lanes) {
        barrier.lost_steps = barrier.lost_steps.saturating_add(lanes.count());
        self.tell(place, lanes, MbarrierStep::Lose);
        let problem =
            DeviceProblem::InvalidMbarrier { mbarrier: self.launch.mbarrier_name(place.offset), life: barrier.life };
        self.report(lanes, &Violation::Problem(problem));
    }

    fn take_mbarrier(&mut self, place: Place) -> Mbarrier {
        let block = &mut self.blocks[place.rank];
        let mut barrier = std::mem::take(block.mbarriers.entry(place.offset).or_default());
        if barrier.life == MbarrierLife::Valid
            && block.shared.data.load(place.offset as usize, WORD_BYTES) != barrier.word()
        {
            barrier.life = MbarrierLife::Overwritten;
        }
        barrier
    }

    fn put_mbarrier(&mut self, place: Place, barrier: Mbarrier) {
        let block = &mut self.blocks[place.rank];
        if barrier.life == MbarrierLife::Valid {
            block.shared.data.store(place.offset as usize, WORD_BYTES, barrier.word());
        }
        block.mbarriers.insert(place.offset, barrier);
    }

    pub(super) fn mbarrier_id(&self, place: Place) -> MbarrierId {
        MbarrierId { owner: self.blocks[place.rank].id, offset: place.offset }
    }

    fn tell(&mut self, place: Place, lanes: Lanes, step: MbarrierStep) {
        if self.launch.tracking.shared_accesses {
            self.observer.mbarrier(self.site(), &self.threads(lanes), self.mbarrier_id(place), step);
        }
    }

    /// The access is valid but for its state space.
    #[cold]
    pub(super) fn refuse_space(&mut self, lanes: Lanes, kind: AccessKind, bounds: super::locate::Bounds, size: u32) {
        let (addresses, space): (_, MemorySpace) = ([bounds.zero; GROUP_LANES], bounds.home.space());
        let why = crate::observer::Refusal::WrongSpace;
        let violation = Violation::Refused { kind, space, size, addresses: &addresses, why: &why };
        self.report_refusal(lanes, &violation, findings::Fault::WrongAddressSpace);
    }
}
