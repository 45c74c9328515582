//! Takes an access to global memory to the cheapest history that can judge it, under the locks that this needs.

use super::cells::PAGE_BYTES;
use super::filter::{Entrance, ExclusiveFilter, Replayed};
use super::flags::Flags;
use super::stamp::Class;
use super::{Detector, FLAG_LANE_COST, LANE_COST, STRIPE_BYTES, STRIPES, around, stamp};
use findings::AccessKind;
use std::sync::Arc;
use vgpu::observer::{Access, Effect, Performed};
use vgpu::{Bits, Lanes, Object};

/// An access that reaches no more stripes than this holds all of their locks at once.
const MAX_HELD: usize = 4;
const LOGGED_COST: u64 = 100;

/// How one worker deals with one object.
#[derive(Default)]
pub(super) enum Route {
    #[default]
    Undecided,
    Filtered(Arc<ExclusiveFilter>, Entrance),
    Paged,
}

impl Route {
    /// Otherwise, in a kernel with agents, no word of the object has been both read and written.
    pub fn is_paged(&self) -> bool {
        matches!(self, Route::Paged)
    }
}

/// Splits `count` lanes from `lane` on, whose elements start at `address`, at the ends of pages.
#[inline(always)]
fn for_each_page(mut address: u64, size: u32, mut lane: usize, count: usize, mut visit: impl FnMut(u64, usize, usize)) {
    let end = lane + count;
    while lane < end {
        let in_page = (PAGE_BYTES as u64 - address % PAGE_BYTES as u64) >> size.trailing_zeros();
        let count = (end - lane).min(in_page as usize);
        visit(address, lane, count);
        (address, lane) = (address + count as u64 * u64::from(size), lane + count);
    }
}

impl Detector {
    /// `index` is the engine's number for the object.
    #[inline(never)]
    pub(super) fn global_access(
        &mut self,
        access: &Access<'_>,
        effect: &mut dyn Effect,
        object: &Object,
        index: usize,
    ) {
        if self.routes.len() <= index {
            self.routes.resize_with(index + 1, Route::default);
        }
        if let Route::Undecided = self.routes[index] {
            self.routes[index] = self.route_for(object, access.size);
        }
        if !self.logged_access(access, effect, object.address(), index) {
            self.routes[index] = Route::Paged;
            self.paged_access(access, effect, object.address());
        }
    }

    #[cold]
    fn route_for(&self, object: &Object, size: u32) -> Route {
        if !self.common.has_fast_paths
            || !ExclusiveFilter::pays_off(
                object.size(),
                self.common.block_count.saturating_mul(self.common.block_threads.into()),
            )
        {
            return Route::Paged;
        }
        let mut filters = self.common.filters.lock();
        let filter = filters.entry((object.address(), object.size()));
        let filter =
            filter.or_insert_with(|| Arc::new(ExclusiveFilter::new(object.size(), size, !self.common.has_agents)));
        Route::Filtered(filter.clone(), filter.new_entrance())
    }

    /// False if the access is left to the pages, which then hold the object's whole history.
    #[inline]
    fn logged_access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, start: u64, index: usize) -> bool {
        let Route::Filtered(filter, entrance) = &self.routes[index] else { return false };
        let (common, order) = (&*self.common, &mut self.orders[access.threads.block.slot]);
        let is_flag = common.polls && access.order.is_strong();
        let needs_pages = access.partial || is_flag && common.releases;
        let admitted =
            if needs_pages { None } else { filter.admit(access, stamp(order, access), entrance, &mut self.word_lists) };
        let Some(mut log) = admitted else {
            filter.give_up(|logged| {
                let &Replayed { ref lanes, base, spread, size, .. } = logged;
                spread.for_each_run(lanes, size, |lane, count| {
                    let address = start.wrapping_add_signed(base + i64::from(spread.offsets()[lane]));
                    for_each_page(address, size, lane, count, |address, lane, count| {
                        let mut stripe = common.stripes[common.stripe_of(address)].0.lock();
                        stripe.enter(logged, address, lane, count, order);
                    });
                });
            });
            return false;
        };
        let lanes = access.threads.lanes;
        self.cost += if access.pattern.is_some() { LOGGED_COST } else { LANE_COST * u64::from(lanes.count()) };
        if !access.order.is_strong() && access.kind != AccessKind::Atomic {
            log.push(access, lanes, Class::of(access), &effect.unchanged(), stamp(order, access));
            effect.perform();
            return true;
        }
        around(common, order, access, effect, &mut self.conflicts, start, |judge, order| {
            log.push(access, lanes & !judge.failed, judge.class, &judge.unchanged, judge.stamp);
            if !judge.failed.is_empty() {
                log.push(access, judge.failed, Class { writes: false, ..judge.class }, &judge.unchanged, judge.stamp);
            }
            if is_flag {
                // With no release in the kernel, a flag has nothing to pass on.
                let mut flags = Flags::default();
                lanes
                    .iter()
                    .for_each(|lane| flags.exchange(common, order, access, lane, start + access.offset(lane), false));
            }
        });
        true
    }

    /// A stripe is locked while the access to it is performed, so that values and history agree across workers.
    #[inline(never)]
    fn paged_access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, start: u64) {
        self.paged_accesses += 1;
        let reach = access.reach();
        let (first, last) = ((start + reach.start) / STRIPE_BYTES, (start + reach.end - 1) / STRIPE_BYTES);
        if last - first >= MAX_HELD as u64 && self.common.stripes.len() > 1 {
            return self.scattered_access(access, effect, start);
        }
        let stripes = (first..last + 1).take(MAX_HELD).map(|number| self.common.stripe_of(number * STRIPE_BYTES));
        self.access_stripes(access, effect, start, stripes.fold(0, |mask, stripe| mask | 1 << stripe));
    }

    /// Goes stripe by stripe, since holding every lock would stop all other workers.
    fn scattered_access(&mut self, access: &Access<'_>, effect: &mut dyn Effect, start: u64) {
        let (mut parts, mut needed) = ([Lanes::NONE; STRIPES], 0u32);
        for lane in access.threads.lanes.iter() {
            let stripe = self.common.stripe_of(start + access.offset(lane)) % STRIPES;
            parts[stripe].insert(lane);
            needed |= 1 << stripe;
        }
        // A load that is judged afterwards can only learn more from a flag than its value tells.
        let effect = if access.kind == AccessKind::Read {
            effect.perform();
            &mut Performed
        } else {
            effect
        };
        for stripe in Bits(needed) {
            effect.narrow(parts[stripe]);
            self.access_stripes(
                &Access { threads: access.threads.with(parts[stripe]), ..*access },
                effect,
                start,
                1 << stripe,
            );
        }
    }

    /// `needed` has a bit for each stripe that the access reaches.
    fn access_stripes(&mut self, access: &Access<'_>, effect: &mut dyn Effect, start: u64, needed: u32) {
        let (common, order) = (&*self.common, &mut self.orders[access.threads.block.slot]);
        // Neighbouring stripes differ in the low bits of their numbers.
        let mut guards: [_; MAX_HELD] = Default::default();
        Bits(needed).for_each(|stripe| guards[stripe % MAX_HELD] = Some(common.stripes[stripe].0.lock()));
        around(common, order, access, effect, &mut self.conflicts, start, |judge, order| {
            let is_flag = common.polls && access.order.is_strong();
            let is_lane_by_lane = is_flag || !judge.failed.is_empty();
            let turns = judge.effect.turns(access.threads.lanes);
            let mut check_run = |lane: usize, count: usize| {
                for_each_page(start + access.offset(lane), access.size, lane, count, |address, lane, count| {
                    let stripe = guards[common.stripe_of(address) % MAX_HELD].as_mut().expect("its stripe is locked");
                    self.cost += LANE_COST * stripe.run(judge, order, lane, count);
                    if is_flag {
                        self.cost += FLAG_LANE_COST;
                        stripe.flags.exchange(common, order, access, lane, address, judge.class(lane).writes);
                    }
                });
            };
            for lanes in turns.iter().filter(|lanes| !lanes.is_empty()) {
                if is_lane_by_lane {
                    lanes.iter().for_each(|lane| check_run(lane, 1));
                } else {
                    access.spread.for_each_run(lanes, access.size, &mut check_run);
                }
            }
        });
    }
}
