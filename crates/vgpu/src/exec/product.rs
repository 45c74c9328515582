//! Matrix products: their operands in shared memory, and the undefined bits that they pass on.

use super::Exec;
use super::access::Piece;
use super::undefined::{Shadows, Undefined};
use crate::code::{Origin, PatternId};
use crate::lanes::{GROUP_LANES, Lanes, WARP, WARP_GROUP_WARPS};
use crate::numeric::{BAND, Column, DotProduct};
use crate::observer::{AsyncAccess, Completion, Memory, Queue, Refusal, Violation};
use crate::product::{Banded, CHUNK, Matrix, Placement, Product, Role, Tile, Workspace};
use crate::simd::Row;
use findings::{AccessKind, Fault, MemorySpace, UseKind};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MULTIPLICATIONS_PER_COST: u64 = 4;
/// A pipeline comes back to the same few descriptors.
const KEPT_PLACEMENTS: usize = 1024;
const SHARED: Option<MemorySpace> = Some(MemorySpace::Shared);

#[derive(Default)]
pub(crate) struct ProductSpace {
    pub(super) workspace: Workspace,
    placements: FxHashMap<(Tile, u64, usize), Arc<Placement>>,
}

/// The undefined bits of a matrix's words, band by band, if it has any.
type MatrixShadow = Option<Vec<Column<Undefined>>>;

/// What one warp brings to a product.
pub(super) struct Offer<'a> {
    pub warp: usize,
    /// All that have met, of whichever warp.
    pub lanes: Lanes,
    pub operands: &'a [Row],
    /// Empty, or one for each operand.
    pub shadows: &'a [Option<Shadows>],
}

impl Offer<'_> {
    /// An operand that all lanes must agree on.
    fn word(&self, operand: usize) -> u32 {
        self.operands[operand].0[self.lanes.0[self.warp].trailing_zeros() as usize]
    }

    fn descriptor(&self, matrix: &Matrix) -> u64 {
        u64::from(self.word(matrix.first_operand + 1)) << 32 | u64::from(self.word(matrix.first_operand))
    }

    fn shadow(&self, operand: usize) -> &[Undefined; WARP] {
        match self.shadows.get(operand) {
            Some(Some(shadows)) => &shadows.as_chunks().0[self.warp],
            _ => &[Undefined::NONE; WARP],
        }
    }

    fn register_shadow(&self, matrix: &Matrix) -> MatrixShadow {
        let operands = matrix.first_operand..matrix.first_operand + matrix.fragment.words();
        self.shadows.get(operands)?.iter().find(|shadows| shadows.is_some())?;
        let mut bands = defined(matrix);
        matrix.fragment.gather(|index| self.shadow(matrix.first_operand + index), &mut bands);
        Some(bands)
    }
}

fn defined(matrix: &Matrix) -> Vec<Column<Undefined>> {
    vec![[Undefined::NONE; BAND]; matrix.fragment.bands() * matrix.fragment.words_per_row()]
}

/// The B that the warp before has left in the workspace.
#[derive(Default)]
pub(super) struct LoadedB {
    /// The warp group and its descriptor.
    key: Option<(usize, u64)>,
    shadow: MatrixShadow,
}

impl Exec<'_> {
    /// Computes one warp's results. `result_shadows` gets an entry for each if any is undefined.
    pub(super) fn multiply(
        &mut self,
        product: &Product,
        offer: &Offer<'_>,
        loaded: &mut LoadedB,
        results: &mut [Row],
        result_shadows: &mut Vec<Option<Shadows>>,
    ) {
        let mut space = self.worker_state.product_space.take().unwrap_or_default();
        self.worker_state.cost += product.multiplications_per_warp() as u64 / MULTIPLICATIONS_PER_COST;
        let key = product.b.tile.map(|_| (offer.warp / WARP_GROUP_WARPS, offer.descriptor(&product.b)));
        if key.is_none() || key != loaded.key {
            *loaded = LoadedB { key, shadow: self.load_factor(&product.b, Role::B, offer, &mut space) };
        }
        let a_shadow = self.load_factor(&product.a, Role::A, offer, &mut space);
        let accumulates = product.accumulates.is_none_or(|operand| offer.word(operand) != 0);
        space.workspace.multiply(product, offer.operands, accumulates, results);
        if a_shadow.is_some() || loaded.shadow.is_some() || !offer.shadows.is_empty() {
            let c_shadow = offer.register_shadow(&product.c).filter(|_| accumulates);
            let spoiling = Spoiling { product, offer, workspace: &space.workspace };
            spoiling.spread([&a_shadow, &loaded.shadow, &c_shadow], result_shadows);
        }
        self.worker_state.product_space = Some(space);
    }

    fn load_factor(
        &mut self,
        matrix: &Matrix,
        role: Role,
        offer: &Offer<'_>,
        space: &mut ProductSpace,
    ) -> MatrixShadow {
        let operand = if role == Role::A { &mut space.workspace.a } else { &mut space.workspace.b };
        let Some(tile) = matrix.tile else {
            operand.load_registers(matrix, offer.operands);
            return offer.register_shadow(matrix);
        };
        let (lanes, first_row) = match role {
            Role::A => (Lanes::in_warp(offer.warp, offer.lanes.0[offer.warp]), offer.warp % WARP_GROUP_WARPS * BAND),
            _ => (offer.lanes & Lanes::in_warp(offer.warp, !0).whole_warp_groups(), 0),
        };
        if let Some(shadows) = offer.shadows.iter().skip(matrix.first_operand).take(2).flatten().next() {
            self.report_use(lanes.filter(|lane| shadows[lane].bits != 0), shadows, UseKind::Address);
        }
        if space.placements.len() >= KEPT_PLACEMENTS {
            space.placements.clear();
        }
        let descriptor = offer.descriptor(matrix);
        let placement = space.placements.entry((tile, descriptor, first_row));
        let placement = placement.or_insert_with(|| Arc::new(tile.place(descriptor, first_row)));
        if !self.admit_tile(placement, Tile::start(descriptor), lanes) {
            operand.load(matrix, |bands| bands.fill([0; BAND]));
            return None;
        }
        if self.launch.tracking.shared_accesses {
            self.observer.async_access(&AsyncAccess {
                site: self.site(),
                threads: self.threads(lanes),
                kind: AccessKind::Read,
                memory: Memory::Shared { owner: self.group.block },
                ranges: &placement.ranges,
                completion: Completion::Group(Queue::Products),
            });
        }
        let data = &self.blocks[self.group.rank].shared.data;
        let read = |offset: usize| {
            let mut words = [0u32; 4];
            data.read(offset, bytemuck::cast_slice_mut(&mut words));
            words
        };
        let join = |[low, high]: [u32; 2], half: usize| low >> (16 * half) & 0xffff | high >> (16 * half) << 16;
        operand.load(
            matrix,
            #[inline(always)]
            |bands| tile.gather(placement, bands, read, join),
        );
        self.tile_shadow(matrix, &tile, placement)
    }

    /// Whether each chunk lies in a shared variable. If not, the product is refused.
    fn admit_tile(&mut self, placement: &Placement, start: u64, lanes: Lanes) -> bool {
        let mut is_inside = |bytes: std::ops::Range<u64>| {
            let bounds = self.locate(SHARED, Origin::None, bytes.start);
            bounds.is_some_and(|it| it.start > 0 && bytes.end as i64 <= it.end)
        };
        if is_inside(hull(placement)) {
            return true;
        }
        let chunks = placement.chunks.iter().map(|&offset| u64::from(offset));
        let mut outside: Vec<u64> = chunks.filter(|&offset| !is_inside(offset..offset + CHUNK as u64)).collect();
        outside.sort_unstable();
        let Some(last) = outside.len().checked_sub(1) else { return true };
        // No lane has an address of its own, so they share out the chunks, from the first to the last.
        let (mut addresses, steps) = ([0; GROUP_LANES], (lanes.count() as usize).max(2) - 1);
        for (step, lane) in lanes.iter().enumerate() {
            addresses[lane] = outside[step * last / steps];
        }
        let why = match self.locate(SHARED, Origin::None, start).filter(|bounds| bounds.start > 0) {
            Some(bounds) => Refusal::Outside(self.describe(&bounds)),
            None => Refusal::Unmapped(self.nearest(SHARED, start)),
        };
        let (kind, space, size) = (AccessKind::Read, MemorySpace::Shared, CHUNK as u32);
        let violation = Violation::Refused { kind, space, size, addresses: &addresses, why: &why };
        self.report_refusal(lanes, &violation, Fault::IllegalAddress);
        false
    }

    fn tile_shadow(&mut self, matrix: &Matrix, tile: &Tile, placement: &Placement) -> MatrixShadow {
        let storage = &self.blocks[self.group.rank].shared;
        let is_defined = |bytes: &std::ops::Range<u64>| storage.is_defined(bytes.start as usize..bytes.end as usize);
        if !self.launch.tracking.undefined_memory
            || is_defined(&hull(placement))
            || placement.ranges.iter().all(is_defined)
        {
            return None;
        }
        let read = |base: usize| {
            let Some(bounds) = self.locate(SHARED, Origin::None, base as u64) else { return [Undefined::NONE; 4] };
            let piece = Piece { lanes: self.active, bounds, base, pattern: PatternId::UNIFORM, is_one_of_many: true };
            std::array::from_fn(|word| self.undefined_in_memory(&piece, base + 4 * word, 4))
        };
        let join = |words: [Undefined; 2], half: usize| {
            let [low, high] = words.map(|word| Undefined { bits: word.bits >> (16 * half) & 0xffff, ..word });
            Undefined { bits: low.bits | high.bits << 16, ..low.or(high) }
        };
        let mut bands = defined(matrix);
        tile.gather(placement, &mut bands, read, join);
        Some(bands)
    }
}

fn hull(placement: &Placement) -> std::ops::Range<u64> {
    placement.ranges[0].start..placement.ranges[placement.ranges.len() - 1].end
}

/// Finds the results that depend on undefined operands.
struct Spoiling<'a> {
    product: &'a Product,
    offer: &'a Offer<'a>,
    workspace: &'a Workspace,
}

fn element_state(matrix: &Matrix, shadow: &MatrixShadow, row: usize, column: usize) -> Undefined {
    let Some(bands) = shadow else { return Undefined::NONE };
    let (words, mask) = matrix.element.field(column);
    let band = &bands[row / BAND * matrix.fragment.words_per_row()..];
    band[words].iter().fold(Undefined::NONE, |state, word| state.or(word[row % BAND].within(mask.into())))
}

impl Spoiling<'_> {
    /// The state of what places or scales a whole row.
    fn control_state(&self, role: Role, row: usize) -> Undefined {
        let (product, offer, mut state) = (self.product, self.offer, Undefined::NONE);
        if let Some(sparsity) = product.sparsity.filter(|_| role == Role::A) {
            for stored in 0..product.a.fragment.columns {
                let (lane, shift) = sparsity.field(&product.a.fragment, row, stored);
                state = state.or(offer.shadow(sparsity.operand)[lane].within(3 << shift));
            }
        }
        if let Some(scales) = product.scales {
            for block in 0..scales.count {
                let (operand, lane, shift) = scales.field(offer.operands, role, row, block);
                state = state.or(offer.shadow(operand)[lane].within(0xff << shift));
            }
        }
        product.accumulates.map_or(state, |operand| state.or(offer.shadow(operand)[0]))
    }

    /// The first undefined term of a dot product. A zero decides a product of integers, but not one of floats.
    fn term_state(&self, [a_shadow, b_shadow]: [&MatrixShadow; 2], row: usize, column: usize) -> Undefined {
        let Spoiling { product, workspace, .. } = self;
        let is_integer = matches!(product.dot_product, DotProduct::Integer { .. });
        let mut terms = (0..product.a.fragment.columns).map(|stored| {
            let place = workspace.places.get(stored).map_or(stored, |places| places[row].into());
            let a = element_state(&product.a, a_shadow, row, stored);
            let b = element_state(&product.b, b_shadow, column, place);
            let is_decided = is_integer
                && (a.bits == 0 && workspace.a.value(&product.a, row, stored) == 0.0
                    || b.bits == 0 && workspace.b.value(&product.b, column, place) == 0.0);
            if is_decided { Undefined::NONE } else { a.or(b) }
        });
        terms.find(|state| state.bits != 0).unwrap_or(Undefined::NONE)
    }

    #[cold]
    fn spread(&self, [a, b, c]: [&MatrixShadow; 3], result_shadows: &mut Vec<Option<Shadows>>) {
        let (product, d) = (self.product, self.product.result_fragment());
        let survey = |matrix: &Matrix, shadow: &MatrixShadow, role: Role| -> Vec<(bool, Undefined)> {
            let is_undefined = |row: usize| {
                let mut columns = 0..matrix.fragment.columns;
                shadow.is_some() && columns.any(|column| element_state(matrix, shadow, row, column).bits != 0)
            };
            (0..matrix.fragment.rows).map(|row| (is_undefined(row), self.control_state(role, row))).collect()
        };
        let (rows, columns) = (survey(&product.a, a, Role::A), survey(&product.b, b, Role::B));
        let mut bands = vec![[Undefined::NONE; BAND]; d.bands() * d.words_per_row()];
        for (row, &(is_row_undefined, row_control)) in rows.iter().enumerate() {
            for (column, &(is_column_undefined, column_control)) in columns.iter().enumerate() {
                let mut state = element_state(&product.c, c, row, column).or(row_control).or(column_control);
                if state.bits == 0 && (is_row_undefined || is_column_undefined) {
                    state = self.term_state([a, b], row, column);
                }
                let (words, mask) = product.d.field(column);
                for word in &mut bands[row / BAND * d.words_per_row()..][words] {
                    let (old, new) = (word[row % BAND], state.spoiled().within(mask.into()));
                    word[row % BAND] = Undefined { bits: old.bits | new.bits, ..old.or(new) };
                }
            }
        }
        result_shadows.resize_with(d.words(), || None);
        d.scatter(&bands, |index, lanes| {
            if lanes.iter().any(|lane| lane.bits != 0) {
                let shadows = result_shadows[index].get_or_insert_with(|| Box::new([Undefined::NONE; GROUP_LANES]));
                shadows.as_chunks_mut().0[self.offer.warp] = *lanes;
            }
        });
    }
}
