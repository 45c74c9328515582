//! Asynchronous copies, stores and reductions.

use super::builder::Builder;
use super::hints::{take_bulk_hint, take_cache_policy};
use super::memory::update;
use super::operands::width;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Addressing, BulkCopy, BulkSource, Kind, MbarrierOp, Reg, Transfer, Width};
use crate::observer::{GroupStep, Queue};
use ptx::{Modifier, Opcode, Operand, Type};

/// An address, and the transfer of words through it.
type Side = (Reg, Transfer);

impl Builder<'_> {
    pub(super) fn asynchronous_copy(&mut self, it: &Parts) -> Decoded {
        use Modifier::{Arrive, Async, Bulk, CommitGroup, Mbarrier, Noinc, Read, WaitAll, WaitGroup};
        it.require(Async)?;
        let is_bulk = it.take(Bulk);
        let step = match it.one_of(&[CommitGroup, WaitGroup, WaitAll, Mbarrier]) {
            None if is_bulk => return self.bulk_copy(it),
            None => return self.small_copy(it),
            Some(CommitGroup) => GroupStep::Commit,
            Some(WaitGroup) => {
                let &Operand::Int(left) = it.operand(0)? else { return unsupported() };
                GroupStep::Wait { groups_left: left as u32 }
            }
            Some(WaitAll) => GroupStep::WaitAll,
            _ => {
                it.require(Arrive)?;
                it.require_type(Type::B64)?;
                let amounts = [self.word(it.take(Noinc).into()), self.word(0)];
                let step = MbarrierOp::Arrive { releases: true, leaves: false, covers_copies: true };
                return self.step_barrier(it, it.operand(0)?, step, &[], amounts);
            }
        };
        let queue = match is_bulk {
            true if it.take(Read) => Queue::BulkReads,
            true => Queue::Bulk,
            false => Queue::Copies,
        };
        self.emit(Kind::GroupStep(queue, step), &[], &[]);
        Ok(())
    }

    /// The destination, the source and the size.
    fn copy_operands(&mut self, it: &Parts) -> Decoded<(Side, Side, Reg)> {
        let to = self.transfer(it.operand(0)?, it.space_at(0), Type::B32)?;
        let from = self.transfer(it.operand(1)?, it.space_at(1), Type::B32)?;
        Ok((to, from, self.source_at(it, 2, Type::U32)?))
    }

    fn bulk_copy(&mut self, it: &Parts) -> Decoded {
        use Modifier::{BulkGroup, CpMask, IgnoreOob, MulticastCluster, Prefetch, Reduce, Relaxed, Tensor};
        if it.take(Prefetch) {
            take_bulk_hint(it);
            return Ok(());
        }
        if it.take(Tensor) {
            return self.tensor_copy(it);
        }
        let ((to, target), (from, source), size) = self.copy_operands(it)?;
        let (mut next, mut rest, mut shape) = (3, Vec::new(), BulkSource::Memory);
        if it.take(IgnoreOob) {
            rest = vec![self.source_at(it, 3, Type::U32)?, self.source_at(it, 4, Type::U32)?];
            (next, shape) = (5, BulkSource::Trimmed);
        }
        if it.take(CpMask) {
            // The mask comes after any cache policy.
            rest = vec![self.source_at(it, it.operand_count().max(4) - 1, Type::B16)?];
            shape = BulkSource::Masked;
            it.drop_operands(3);
        }
        take_cache_policy(it);
        let (barrier, mbarrier) = self.completion(it, next)?;
        if mbarrier.is_none() {
            it.require(BulkGroup)?;
        }
        let is_multicast = it.take(MulticastCluster);
        let blocks = if is_multicast { self.source_at(it, next + 1, Type::B16)? } else { self.word(0) };
        let mut reduction = None;
        if it.take(Reduce) {
            let ty = it.ty(|ty| matches!(ty.bytes(), 2 | 4 | 8))?;
            // Its elements are atomic for the whole device, which is the widest scope of one launch.
            _ = it.take(Relaxed).then(|| it.scope());
            reduction = Some((update(it, ty, target.space)?, ty.bytes()));
        }
        let copy =
            BulkCopy { to: target.into(), from: source.into(), source: shape, mbarrier, is_multicast, reduction };
        self.emit(Kind::Bulk(Box::new(copy)), &[], &[&[to, from, size, barrier, blocks], &rest[..]].concat());
        Ok(())
    }

    /// The barrier at operand `index`, if the instruction completes on one.
    pub(super) fn completion(&mut self, it: &Parts, index: usize) -> Decoded<(Reg, Option<Addressing>)> {
        if !it.take(Modifier::MbarrierCompleteTxBytes) {
            return Ok((self.word(0), None));
        }
        let (barrier, transfer) = self.transfer(it.operand(index)?, it.space(), Type::B64)?;
        Ok((barrier, Some(transfer.into())))
    }

    fn small_copy(&mut self, it: &Parts) -> Decoded {
        let operands = take_cache_policy(it);
        let (to, from, size) = self.copy_operands(it)?;
        let Some(size @ (4 | 8 | 16)) = self.known(size).map(|size| size as u32) else { return unsupported() };
        if operands == 3 {
            self.move_bytes(to, from, size);
            return Ok(());
        }
        let wanted = match *it.operand(3)? {
            Operand::Register(register) | Operand::Not(register)
                if self.register(register).width == Width::Predicate =>
            {
                let (wanted, ignores) = (self.temporary(Width::Word), self.source_at(it, 3, Type::Pred)?);
                let (none, all) = (self.word(0), self.word(size));
                self.choose(wanted, ignores, none, all);
                wanted
            }
            ref bytes => self.source(bytes, Type::U32)?,
        };
        self.padded_copy(to, from, size, wanted)
    }

    /// Reads only the `wanted` bytes, and fills the rest of `size` with zeros.
    fn padded_copy(&mut self, to: Side, from: Side, size: u32, wanted: Reg) -> Decoded {
        let last_byte = self.word(size - 1);
        let is_whole = self.is_below(last_byte, wanted);
        self.either(is_whole, |builder, is_whole| {
            if is_whole {
                builder.move_bytes(to, from, size);
                return Ok(());
            }
            let mut sources = vec![builder.word(0); 1 + size as usize / 4];
            sources[0] = to.0;
            builder.emit(Kind::GroupStep(Queue::Copies, GroupStep::Issue), &[], &[]);
            builder.emit(Kind::Store(Transfer { count: size / 4, ..to.1 }), &[], &sources);
            builder.repeat(wanted, 1, |builder, offset| {
                let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
                builder.move_bytes(to, from, 1);
                Ok(())
            })
        })
    }

    fn side_at(&mut self, (address, transfer): Side, offset: Reg) -> Decoded<Side> {
        Ok((self.advanced(address, offset)?, transfer))
    }

    fn move_bytes(&mut self, to: Side, from: Side, size: u32) {
        let (element, count) = (size.min(4), size.div_ceil(4));
        let words: Vec<Reg> = (0..count).map(|_| self.temporary(Width::Word)).collect();
        self.emit_load(Transfer { element, count, ..from.1 }, &words, from.0);
        self.emit(Kind::GroupStep(Queue::Copies, GroupStep::Issue), &[], &[]);
        self.emit(Kind::Store(Transfer { element, count, ..to.1 }), &[], &[&[to.0], &words[..]].concat());
    }

    /// A request to cancel another cluster may always fail, and here it does: the response is all zeros.
    pub(super) fn cluster_launch_control(&mut self, it: &Parts) -> Decoded {
        use Modifier::{GetFirstCtaid, GetFirstCtaidX, GetFirstCtaidY, GetFirstCtaidZ, IsCanceled};
        let zero = self.word(0);
        if it.take(Modifier::TryCancel) {
            it.require(Modifier::Async)?;
            it.require_type(Type::B128)?;
            // Each block of the cluster gets the response.
            let blocks = it.take(Modifier::MulticastClusterAll).then(|| self.all_blocks());
            return self.write_on_barrier(it, Type::B32, &[zero; 4], 1, blocks);
        }
        it.require(Modifier::QueryCancel)?;
        it.type_at(1, |ty| ty == Type::B128)?;
        let [response, _] = self.wide_halves(it.operand(1)?, false)?;
        let query = it.one_of(&[IsCanceled, GetFirstCtaid, GetFirstCtaidX, GetFirstCtaidY, GetFirstCtaidZ]);
        let ty = match query {
            Some(IsCanceled) => it.type_at(0, |ty| ty == Type::Pred)?,
            Some(_) => it.type_at(0, |ty| ty == Type::B32)?,
            None => return unsupported(),
        };
        // It depends on the response so that one which was never written is undefined.
        let answer = self.derived(width(ty), [response], |_| 0);
        it.vector(0)?.iter().try_for_each(|result| self.assign(result, answer, ty))
    }

    fn all_blocks(&mut self) -> Reg {
        let count = self.temporary(Width::Word);
        self.emit(Kind::Special(ptx::Special::ClusterNctarank), &[count], &[]);
        self.derived(Width::Word, [count], |[count]| (1 << count) - 1)
    }

    /// `st.async` and `red.async`.
    pub(super) fn asynchronous_write(&mut self, it: &Parts, ty: Type) -> Decoded {
        // The forms for global memory signal nothing.
        if it.operand_count() == 2 {
            return if it.opcode == Opcode::St { self.store(it, ty) } else { self.atomic(it, ty) };
        }
        _ = (it.order(), it.scope());
        let (values, ty) = match (ty, it.vector(1)?) {
            (Type::B128, [value]) => (self.wide_halves(value, false)?.to_vec(), Type::B64),
            (_, values) => (values.iter().map(|value| self.source(value, ty)).collect::<Decoded<_>>()?, ty),
        };
        self.write_on_barrier(it, ty, &values, 2, None)
    }

    /// Writes `values` to the address in operand 0, and signals the barrier in operand `barrier`.
    fn write_on_barrier(
        &mut self,
        it: &Parts,
        ty: Type,
        values: &[Reg],
        barrier: usize,
        blocks: Option<Reg>,
    ) -> Decoded {
        let (address, transfer) = self.transfer(it.operand(0)?, it.space(), ty)?;
        let (barrier, mbarrier @ Some(_)) = self.completion(it, barrier)? else { return unsupported() };
        let (to, element) = (transfer.into(), transfer.element);
        let reduction = if it.opcode == Opcode::Red { Some((update(it, ty, transfer.space)?, element)) } else { None };
        let source = BulkSource::Registers { element };
        let copy = BulkCopy { to, from: to, source, mbarrier, is_multicast: blocks.is_some(), reduction };
        let (size, blocks) = (self.word(element * values.len() as u32), blocks.unwrap_or_else(|| self.word(0)));
        self.emit(Kind::Bulk(Box::new(copy)), &[], &[&[address, address, size, barrier, blocks], values].concat());
        Ok(())
    }
}
