//! Operations among the lanes of a warp. The lanes may come from different instructions and calls, so operands
//! are collected first, then combined, and then handed back.

use super::numeric::WarpTaints;
use super::product::{LoadedB, Offer};
use super::undefined::{Shadows, Undefined, UndefinedOrigin};
use super::{Exec, Registers, WorkerState, Write};
use crate::code::{Deal, Kind, Op, Reg, ShuffleMode, Tag, WarpOp, Width};
use crate::lanes::{Bits, GROUP_LANES, GROUP_WARPS, Lanes, WARP};
use crate::observer::{UndefinedRead, UndefinedSource};
use crate::simd::{Row, vectorised_with};

const OPERAND_COST: u64 = 40;

/// The operands and results of all lanes that meet, warp by warp.
pub(crate) struct Exchange {
    pub lanes: Lanes,
    /// Each warp's mask, then its other sources.
    operands: Vec<Row>,
    results: Vec<Row>,
    operand_count: usize,
    result_count: usize,
    /// Allocated only when a value is undefined: the first source's bits, and what spoils the whole lane.
    undefined: Option<Box<[[Undefined; 2]; GROUP_LANES]>>,
    undefined_results: Option<Shadows>,
    /// A product or a deal keeps those of each source and each result apart.
    source_shadows: Vec<Option<Shadows>>,
    result_shadows: Vec<Option<Shadows>>,
    taints: WarpTaints,
}

impl Exchange {
    pub fn new(worker_state: &mut WorkerState, op: &Op, lanes: Lanes) -> Exchange {
        let [mut operands, mut results] = std::mem::take(&mut worker_state.warp_rows);
        // A shuffle's second result is optional, and may be wanted at one instruction but not at another.
        let (operand_count, result_count) = (op.sources.len(), op.results.len().max(2));
        operands.resize(operands.len().max(operand_count * GROUP_WARPS), Row::default());
        results.resize(results.len().max(result_count * GROUP_WARPS), Row::default());
        worker_state.cost +=
            OPERAND_COST * (operand_count + result_count) as u64 * u64::from(lanes.warps().0.count_ones());
        Exchange {
            lanes,
            operands,
            results,
            operand_count,
            result_count,
            undefined: None,
            undefined_results: None,
            source_shadows: Vec::new(),
            result_shadows: Vec::new(),
            taints: WarpTaints::default(),
        }
    }

    pub fn recycle(self, worker_state: &mut WorkerState) {
        worker_state.warp_rows = [self.operands, self.results];
    }

    fn masks(&self, warp: usize) -> &Row {
        &self.operands[warp * self.operand_count]
    }

    /// The sets of lanes of `warp` that named the same mask.
    fn teams(&self, warp: usize) -> impl Iterator<Item = u32> + use<> {
        let (masks, mut rest) = (*self.masks(warp), self.lanes.0[warp]);
        std::iter::from_fn(move || {
            let mask = masks.0[Bits(rest).next()?];
            let team = rest & (0..WARP).fold(0, |team, lane| team | u32::from(masks.0[lane] == mask) << lane);
            rest &= !team;
            Some(team)
        })
    }

    /// Splits the lanes so that each part has at most one team in each warp.
    pub fn for_each_team(&self, mut visit: impl FnMut(Lanes)) {
        let mut teams: [_; GROUP_WARPS] =
            std::array::from_fn(|warp| (self.lanes.0[warp] != 0).then(|| self.teams(warp)));
        loop {
            let lanes = Lanes(std::array::from_fn(|warp| teams[warp].as_mut().and_then(Iterator::next).unwrap_or(0)));
            if lanes.is_empty() {
                return;
            }
            visit(lanes);
        }
    }

    fn deal(&mut self, deal: &Deal, warp: usize) {
        let operands = &self.operands[warp * self.operand_count..][1..self.operand_count];
        let results = &mut self.results[warp * self.result_count..][..self.result_count];
        let rows: [Row; 4] = std::array::from_fn(|index| operands.get(index).copied().unwrap_or_default());
        let word = |index: usize, lane: usize| rows[index % rows.len()].0[lane % WARP];
        for (result, fields) in results.iter_mut().zip(deal.sources.chunks(WARP * deal.parts)) {
            match deal.parts {
                1 => deal_lanes::<1>(fields, 32, word, result),
                2 => deal_lanes::<2>(fields, 16, word, result),
                _ => deal_lanes::<4>(fields, deal.bits, word, result),
            }
        }
        if !self.source_shadows.is_empty() {
            self.deal_undefined(deal, warp);
        }
        if !self.taints.is_empty() {
            self.taints.deal(deal, warp);
        }
    }

    #[cold]
    fn deal_undefined(&mut self, deal: &Deal, warp: usize) {
        let sources = &self.source_shadows[1..];
        let state = |index: usize, lane: usize| match sources.get(index) {
            Some(Some(shadows)) => shadows[warp * WARP + lane],
            _ => Undefined::NONE,
        };
        self.result_shadows.resize_with(self.result_count, || None);
        for (shadows, fields) in self.result_shadows.iter_mut().zip(deal.sources.chunks(WARP * deal.parts)) {
            let shadows = shadows.get_or_insert_with(|| Box::new([Undefined::NONE; GROUP_LANES]));
            for (shadow, fields) in shadows[warp * WARP..].iter_mut().zip(fields.chunks(deal.parts)) {
                for (part, &place) in fields.iter().enumerate() {
                    let bits = u64::from(field(place, deal.bits, |index, lane| state(index, lane).bits as u32));
                    let (index, lane) = (usize::from(place[1] / 32), place[0].into());
                    let cause = Undefined { bits, ..state(index, lane).or(state(index + 1, lane)) };
                    *shadow = Undefined { bits: shadow.bits | bits << (part * 32 / deal.parts), ..shadow.or(cause) };
                }
            }
        }
    }

    fn common_shadows(&mut self) -> &mut [Undefined; GROUP_LANES] {
        self.undefined_results.get_or_insert_with(|| Box::new([Undefined::NONE; GROUP_LANES]))
    }
}

impl Exec<'_> {
    /// Whether the active lanes are all that the operation waits for, and it names all of them.
    #[inline]
    pub(super) fn meets_alone(&self, op: &Op, kind: &WarpOp) -> bool {
        let Some(mask) = self.registers.uniform_mask(op.sources[0]) else { return false };
        (mask == !0 || (self.active & !Lanes([mask; _])).is_empty())
            && self.group.awaits_no_other(kind, self.active, mask)
    }

    /// Call only if the lanes [`Self::meets_alone`].
    pub(super) fn meet(&mut self, op: &Op, kind: &WarpOp) {
        self.worker_state.cost += super::PATH_COST;
        let threads = self.threads(self.active);
        match kind {
            WarpOp::Sync => {}
            WarpOp::Shuffle(mode) if self.shuffle_directly(op, *mode) => {}
            _ => {
                let mut exchange = Exchange::new(self.worker_state, op, self.active);
                self.offer(op, &mut exchange);
                self.combine(kind, &mut exchange);
                self.accept(op, &exchange);
                exchange.recycle(self.worker_state);
            }
        }
        if kind.orders_accesses() {
            self.observer.warp_synced(&threads)
        } else {
            self.observer.warp_exchanged(&threads)
        }
    }

    /// Contributes the active lanes' operands.
    pub fn offer(&mut self, op: &Op, exchange: &mut Exchange) {
        if !self.registers.taints.is_empty() {
            self.offer_taints(op, &mut exchange.taints);
        }
        for (index, &source) in op.sources.iter().enumerate() {
            let rows = self.registers.operand_rows(source, 0, self.warps, &self.worker_state.patterns);
            for warp in self.warps {
                let from = &self.registers.rows[rows.start + warp * rows.stride];
                let to = &mut exchange.operands[warp * exchange.operand_count + index];
                match self.active.0[warp] {
                    mask if mask == exchange.lanes.0[warp] => *to = *from,
                    mask => Bits(mask).for_each(|lane| to.0[lane] = from.0[lane]),
                }
            }
            if !self.registers.value(source).is_undefined() {
                continue;
            }
            if let Kind::Warp(WarpOp::Product(_) | WarpOp::Deal(_)) = op.kind {
                exchange.source_shadows.resize_with(op.sources.len(), || None);
                let shadows = exchange.source_shadows[index].get_or_insert_with(|| Box::new([Undefined::NONE; _]));
                for lane in self.active.iter() {
                    shadows[lane] = self.registers.undefined(source, lane);
                }
            } else {
                let states = exchange.undefined.get_or_insert_with(|| Box::new([[Undefined::NONE; 2]; GROUP_LANES]));
                for lane in self.active.iter() {
                    let state = &mut states[lane][usize::from(index != 1)];
                    *state = state.or(self.registers.undefined(source, lane));
                }
            }
        }
    }

    /// Works out every lane's results.
    pub fn combine(&mut self, op: &WarpOp, exchange: &mut Exchange) {
        let mut loaded = LoadedB::default();
        for warp in exchange.lanes.warps() {
            match op {
                WarpOp::Sync => {}
                WarpOp::Deal(deal) => exchange.deal(deal, warp),
                WarpOp::Product(product) => {
                    let operands = &exchange.operands[warp * exchange.operand_count..][1..exchange.operand_count];
                    let shadows = exchange.source_shadows.get(1..).unwrap_or_default();
                    let offer = Offer { warp, lanes: exchange.lanes, operands, shadows };
                    let results = &mut exchange.results[warp * exchange.result_count..][..exchange.result_count];
                    self.multiply(product, &offer, &mut loaded, results, &mut exchange.result_shadows);
                    self.test_product(product, warp, results, &mut exchange.taints);
                    exchange.result_shadows.iter_mut().flatten().for_each(|shadows| self.blame_unset(shadows));
                }
                WarpOp::Shuffle(mode) => self.shuffle(*mode, exchange, warp),
                WarpOp::Combine { function, moves_bits, .. } => {
                    for team in exchange.teams(warp) {
                        let operands = &exchange.operands[warp * exchange.operand_count..][1..exchange.operand_count];
                        function(
                            team,
                            operands,
                            &mut exchange.results[warp * exchange.result_count..][..exchange.result_count],
                        );
                        let Some(states) = &exchange.undefined else { continue };
                        let states = &states[warp * WARP..][..WARP];
                        let mut cause = Bits(team)
                            .fold(Undefined::NONE, |cause, lane| cause.or(states[lane][0]).or(states[lane][1]));
                        if *moves_bits {
                            let mut moved = [Row::default()];
                            function(team, &[Row(std::array::from_fn(|lane| states[lane][0].bits as u32))], &mut moved);
                            cause.bits = moved[0].0[team.trailing_zeros() as usize].into();
                        } else {
                            cause = cause.spoiled();
                        }
                        Bits(team).for_each(|lane| exchange.common_shadows()[warp * WARP + lane] = cause);
                    }
                }
            }
        }
    }

    fn shuffle(&mut self, mode: ShuffleMode, exchange: &mut Exchange, warp: usize) {
        let [masks, values, lanes, clamps] = &exchange.operands[warp * exchange.operand_count..][..4] else { return };
        let [results, in_range] = &mut exchange.results[warp * exchange.result_count..][..2] else { return };
        let present = exchange.lanes.0[warp];
        let (mut sources, mut absent) = ([0; WARP], 0u32);
        vectorised_with(
            #[inline(always)]
            |isa| {
                mode.specialise(
                    #[inline(always)]
                    |mode| {
                        for (lane, source) in sources.iter_mut().enumerate() {
                            let (named, is_in_range) = shuffle_source(mode, lane as u32, lanes.0[lane], clamps.0[lane]);
                            (*source, in_range.0[lane]) = (named % WARP as u32, is_in_range.into());
                        }
                    },
                );
                *results = isa.permuted(values, &sources);
                if masks.0.iter().fold(present, |all, mask| all & mask) != !0 {
                    absent = (0..WARP).fold(0, |absent, lane| {
                        absent | (!(present & (masks.0[lane] | 1 << lane)) >> (sources[lane] % 32) & 1) << lane
                    });
                }
            },
        );
        // What a lane that is not there would give is unknown, but must not differ from run to run.
        Bits(absent).filter(|&lane| present >> sources[lane] & 1 == 0).for_each(|lane| results.0[lane] = 0);
        if !exchange.taints.is_empty() {
            exchange.taints.shuffle(warp, present, &sources);
        }
        if let Some(states) = exchange.undefined.take() {
            for lane in Bits(present) {
                let state = states[warp * WARP + lane][1].spoiled().or(states[warp * WARP + sources[lane] as usize][0]);
                exchange.common_shadows()[warp * WARP + lane] = state;
            }
            exchange.undefined = Some(states);
        }
        if absent & present != 0 && self.launch.tracking.absent_lanes {
            let site = self.site();
            let source = self
                .worker_state
                .undefined_sources
                .index(site, 0, || UndefinedSource { site, read: UndefinedRead::AbsentLane });
            for lane in Bits(absent & present) {
                exchange.common_shadows()[warp * WARP + lane] =
                    Undefined { bits: u64::MAX, origin: UndefinedOrigin::new(source, sources[lane].into()) };
            }
        }
    }

    /// Gives the active lanes their results.
    pub fn accept(&mut self, op: &Op, exchange: &Exchange) {
        self.accept_taints(op, &exchange.taints);
        let write = Write::new(&self.active, &self.worker_state.patterns);
        for (index, &result) in op.results.iter().enumerate() {
            let start = self.registers.result_rows(result, &write);
            for warp in self.warps {
                self.registers.rows[start + warp] = exchange.results[warp * exchange.result_count + index];
            }
            self.registers.commit(result, Tag::NONE, &write);
            let is_range_flag = index == 1 && matches!(op.kind, Kind::Warp(WarpOp::Shuffle(_)));
            let shadows = exchange.result_shadows.get(index).unwrap_or(&exchange.undefined_results);
            if let Some(shadows) = shadows.as_ref().filter(|_| !is_range_flag) {
                self.registers.set_undefined(result, &self.active, |lane| shadows[lane]);
            }
        }
    }
}

impl super::GroupState {
    /// Whether no live lane outside `lanes` takes part in their operation. `mask` covers each of their masks.
    #[inline]
    pub fn awaits_no_other(&self, kind: &WarpOp, lanes: Lanes, mask: u32) -> bool {
        if self.live == lanes {
            return true;
        }
        let elsewhere = self.live & !lanes & Lanes([mask; _]);
        let awaited = if kind.spans_warp_group() { lanes.whole_warp_groups() } else { lanes };
        awaited.warps().0 & elsewhere.warps().0 == 0
    }
}

impl Registers {
    /// The mask that all of `lanes` hold in `reg`, if it is uniform.
    pub fn uniform_mask(&self, reg: Reg) -> Option<u32> {
        let value = self.value(reg);
        (value.is_uniform() && reg.width == Width::Word).then_some(value.base as u32)
    }
}

#[inline(always)]
fn field([lane, first_bit]: [u8; 2], bits: usize, word: impl Fn(usize, usize) -> u32) -> u32 {
    let (index, lane) = (usize::from(first_bit / 32), lane.into());
    if bits == 32 {
        return word(index, lane);
    }
    let next = if bits.is_power_of_two() { 0 } else { word(index + 1, lane) };
    ((u64::from(next) << 32 | u64::from(word(index, lane))) >> (first_bit % 32)) as u32 & u32::MAX >> (32 - bits)
}

#[inline(always)]
fn deal_lanes<const PARTS: usize>(
    fields: &[[u8; 2]],
    bits: usize,
    word: impl Fn(usize, usize) -> u32 + Copy,
    result: &mut Row,
) {
    for (result, fields) in result.0.iter_mut().zip(fields.as_chunks::<PARTS>().0) {
        *result = (0..PARTS).fold(0, |all, part| all | field(fields[part], bits, word) << (part * 32 / PARTS));
    }
}

/// The lane that `lane` reads, and whether the one that it asked for is in its segment.
#[inline(always)]
pub(super) fn shuffle_source(mode: ShuffleMode, lane: u32, operand: u32, clamp: u32) -> (u32, bool) {
    let (operand, segment) = (operand & 31, clamp >> 8 & 31);
    let limit = (lane & segment | clamp & 31 & !segment) as i32;
    let source = match mode {
        ShuffleMode::Up => lane as i32 - operand as i32,
        ShuffleMode::Down => (lane + operand) as i32,
        ShuffleMode::Butterfly => (lane ^ operand) as i32,
        ShuffleMode::Index => (lane & segment | operand & !segment) as i32,
    };
    let is_in_range = if mode == ShuffleMode::Up { source >= limit } else { source <= limit };
    (if is_in_range { source as u32 } else { lane }, is_in_range)
}
