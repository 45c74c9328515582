//! Copies through tensor maps, and the instructions that change a map.

use super::builder::Builder;
use super::hints::take_cache_policy;
use super::memory::update_of;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{
    Addressing, BulkCopy, BulkSource, Kind, MapStep, Reg, Service, TensorAccess, Transfer, WarpOp, Width,
};
use findings::MemorySpace;
use ptx::{Address, Base, Modifier, Operand, Space, Special, Type};
use rules::tensor_map::{Direction, Element, layout};

/// Before this version of PTX, `tensormap.replace` took strides in units of 16 bytes.
const STRIDES_IN_BYTES: (u32, u32) = (8, 5);
/// How many words of a map one load reads.
const WORDS_IN_A_LOAD: usize = 4;

/// The type with which the elements are reduced, if hardware has that reduction.
fn reduced_as(operation: Modifier, element: Element) -> Option<Type> {
    use {Element::*, Modifier::*};
    Some(match (element, operation) {
        (U32, _) => Type::U32,
        (_, Inc | Dec) => return None,
        (S32, _) => Type::S32,
        (U64, _) => Type::U64,
        (S64, Min | Max) => Type::S64,
        (F16, Add | Min | Max) => Type::F16,
        (Bf16, Add | Min | Max) => Type::Bf16,
        (F32 | F32Ftz | Tf32 | Tf32Ftz, Add) => Type::F32,
        (F64, Add) => Type::F64,
        _ => return None,
    })
}

impl Builder<'_> {
    /// `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`.
    pub(super) fn tensor_copy(&mut self, it: &Parts) -> Decoded {
        use Modifier::*;
        let Some(last) = it.choice(|given| [Dim1, Dim2, Dim3, Dim4, Dim5].iter().position(|&it| it == given)) else {
            return unsupported();
        };
        let (direction, tile, tensor) = match [it.space_at(0), it.space_at(1)].map(|it| it.map(Space::unqualified)) {
            [Some(Space::Shared), Some(Space::Global)] => (Direction::Load, 0, 1),
            [Some(Space::Global), Some(Space::Shared)] => (Direction::Store, 1, 0),
            _ => return unsupported(),
        };
        let (is_load, rank) = (direction == Direction::Load, last + 1);
        let is_im2col = it.one_of(&[Tile, if is_load { Im2col } else { Im2colNoOffs }]).is_some_and(|it| it != Tile);
        let Operand::TextureAddress(parts) = it.operand(tensor)? else { return unsupported() };
        let [map, coordinates] = &**parts else { return unsupported() };
        if coordinates.elements().len() != rank || is_im2col && rank < 3 {
            return unsupported();
        }
        let mut rest = self.load_map(map)?;
        for coordinate in coordinates.elements() {
            rest.push(self.source(coordinate, Type::S32)?);
        }
        let (mut next, zero) = (3, self.word(0));
        if is_im2col && is_load {
            for offset in it.elements(next, rank - 2)? {
                rest.push(self.source(offset, Type::U16)?);
            }
            next += 1;
        }
        take_cache_policy(it);
        let (barrier, mbarrier) = if is_load { self.completion(it, 2)? } else { (zero, None) };
        if mbarrier.is_none() && (is_load || !it.take(BulkGroup)) {
            return unsupported();
        }
        let is_multicast = is_load && it.take(MulticastCluster);
        let blocks = if is_multicast { self.source_at(it, next, Type::B16)? } else { zero };
        let mut reduction = None;
        if !is_load && it.take(Reduce) {
            let Some(operation) = it.one_of(&[Add, Min, Max, Inc, Dec, And, Or, Xor]) else { return unsupported() };
            let update = |element| {
                let flushes = matches!(element, Element::F32Ftz | Element::Tf32Ftz);
                update_of(operation, reduced_as(operation, element)?, Some(MemorySpace::Global), flushes).ok()
            };
            reduction = Some((operation, Element::ALL.map(update)));
        }
        let (tile, transfer) = self.transfer(it.operand(tile)?, Some(Space::Shared), Type::B32)?;
        // The map's first word is the tensor's address.
        let mut sides =
            [(tile, transfer.into()), (rest[1], Addressing { space: Some(MemorySpace::Global), offset: 0 })];
        if !is_load {
            sides.reverse();
        }
        let source = BulkSource::Tensor(Box::new(TensorAccess { direction, rank, is_im2col, reduction }));
        let copy = BulkCopy { to: sides[0].1, from: sides[1].1, source, mbarrier, is_multicast, reduction: None };
        let sources = [&[sides[0].0, sides[1].0, zero, barrier, blocks], &rest[..]].concat();
        self.emit(Kind::Bulk(Box::new(copy)), &[], &sources);
        Ok(())
    }

    /// The map's address and then its words. They are read with ordinary loads, and so are checked like those.
    fn load_map(&mut self, map: &Operand) -> Decoded<Vec<Reg>> {
        let address = match *map {
            Operand::Register(register) => Address { base: Base::Register(register), offset: 0 },
            Operand::Symbol { symbol, offset } => Address { base: Base::Symbol(symbol), offset },
            _ => return unsupported(),
        };
        let (base, transfer) = self.transfer(&Operand::Address(address), None, Type::B64)?;
        let words: Vec<Reg> = (0..layout::BYTES / 8).map(|_| self.temporary(Width::Double)).collect();
        for (part, offset) in words.chunks(WORDS_IN_A_LOAD).zip((transfer.offset..).step_by(8 * WORDS_IN_A_LOAD)) {
            self.emit_load(Transfer { count: part.len() as u32, offset, ..transfer }, part, base);
        }
        Ok([vec![self.exact_address(base, transfer)?], words].concat())
    }

    fn exact_address(&mut self, base: Reg, transfer: Transfer) -> Decoded<Reg> {
        let offset = self.constant(transfer.offset as u64, base.width);
        if transfer.offset == 0 { Ok(base) } else { self.advanced(base, offset) }
    }

    pub(super) fn tensor_map(&mut self, it: &Parts) -> Decoded {
        if it.take(Modifier::CpFenceproxy) { self.publish_map(it) } else { self.replace_field(it) }
    }

    fn replace_field(&mut self, it: &Parts) -> Decoded {
        use Modifier::*;
        [Replace, Tile, B1024].into_iter().try_for_each(|modifier| it.require(modifier))?;
        // With how many values it has, if they are enumerated.
        let Some((name, field, choices)) = it.choice(|name| match name {
            GlobalAddress => Some((name, layout::ADDRESS, None)),
            Rank => Some((name, layout::LAST_DIMENSION, None)),
            BoxDim => Some((name, layout::BOX_SIZES, None)),
            GlobalDim => Some((name, layout::SIZES, None)),
            GlobalStride => Some((name, layout::STRIDES, None)),
            ElementStride => Some((name, layout::STEPS, None)),
            Elemtype => Some((name, layout::ELEMENT, Some(Element::ALL.len() as u64))),
            InterleaveLayout => Some((name, layout::INTERLEAVE, Some(3))),
            SwizzleMode => Some((name, layout::SWIZZLE, Some(4))),
            FillMode => Some((name, layout::FILL, Some(2))),
            _ => None,
        }) else {
            return unsupported();
        };
        let ty = it.ty(|ty| ty == if field.size == 8 { Type::B64 } else { Type::B32 })?;
        let index = match field.count {
            1 => 0,
            count => match *it.operand(1)? {
                Operand::Int(index) if (0..count as i64).contains(&index) => index,
                _ => return unsupported(),
            },
        };
        let mut value = self.source_at(it, 1 + usize::from(field.count > 1), ty)?;
        if choices.is_some_and(|choices| self.known(value).is_none_or(|value| value >= choices)) {
            return unsupported();
        }
        let scale = if name == GlobalStride && self.module.code.version < STRIDES_IN_BYTES { 16 } else { 1 };
        if (scale, field.bias) != (1, 0) {
            value =
                self.derived(value.width, [value], move |[value]| value.wrapping_mul(scale).wrapping_sub(field.bias));
        }
        let (base, map) = self.transfer(it.operand(0)?, it.space(), ty)?;
        let offset = map.offset + field.offset as i64 + index * field.size as i64;
        self.emit(Kind::Store(Transfer { offset, element: field.size as u32, ..map }), &[], &[base, value]);
        if map.space == Some(MemorySpace::Shared) { Ok(()) } else { self.map_step(MapStep::Change, base, map) }
    }

    /// `tensormap.cp_fenceproxy`, in which each lane of the warp copies a word.
    fn publish_map(&mut self, it: &Parts) -> Decoded {
        use Modifier::{Aligned, Release, Sync, TensormapGeneric};
        [TensormapGeneric, Release, Sync, Aligned].into_iter().try_for_each(|modifier| it.require(modifier))?;
        let (to, target) = self.transfer(it.operand(0)?, it.space_at(0), Type::B32)?;
        let (from, source) = self.transfer(it.operand(1)?, it.space_at(1), Type::B32)?;
        if *it.operand(2)? != Operand::Int(layout::BYTES as i64) {
            return unsupported();
        }
        let (all, word) = (self.word(u32::MAX), self.temporary(Width::Word));
        let lane = self.source(&Operand::Special(Special::Laneid), Type::U32)?;
        let offset = self.derived(Width::Word, [lane], |[lane]| 4 * lane);
        let (own_to, own_from) = (self.advanced(to, offset)?, self.advanced(from, offset)?);
        self.emit(Kind::Warp(WarpOp::Sync), &[], &[all]);
        self.emit_load(source, &[word], own_from);
        self.emit(Kind::Store(target), &[], &[own_to, word]);
        self.map_step(MapStep::Change, to, target)?;
        self.emit(Kind::Warp(WarpOp::Sync), &[], &[all]);
        self.release_maps(it);
        Ok(())
    }

    /// `fence.proxy.tensormap::generic`.
    pub(super) fn map_fence(&mut self, it: &Parts) -> Decoded {
        if it.take(Modifier::Release) {
            self.release_maps(it);
            return Ok(());
        }
        it.require(Modifier::Acquire)?;
        // The fence is for the thread's own block, whatever the scope of the release that it pairs with.
        _ = it.scope();
        let (base, map) = self.transfer(it.operand(0)?, None, Type::B64)?;
        if *it.operand(1)? != Operand::Int(layout::BYTES as i64) {
            return unsupported();
        }
        self.map_step(MapStep::Acquire, base, map)
    }

    fn release_maps(&mut self, it: &Parts) {
        self.emit(Kind::Fence { scope: it.scope(), releases: true }, &[], &[]);
        self.emit(Kind::Service(Service::Map(MapStep::Release)), &[], &[]);
    }

    fn map_step(&mut self, step: MapStep, base: Reg, map: Transfer) -> Decoded {
        let address = self.exact_address(base, map)?;
        self.linker.traits.changes_maps |= step == MapStep::Change;
        self.emit(Kind::Service(Service::Map(step)), &[], &[address]);
        Ok(())
    }
}
