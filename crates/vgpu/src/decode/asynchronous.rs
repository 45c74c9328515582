//! Asynchronous copies, stores and reductions. Each is carried out when it is issued, by the thread that issues it.

use super::builder::Builder;
use super::hints::{take_bulk_hint, take_cache_policy};
use super::mbarrier::Step;
use super::memory::update;
use super::operands::width;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Order, Reg, Scope, Transfer, Width};
use crate::observer::CopyStep;
use ptx::{Modifier, Opcode, Operand, Type};

const BULK_BYTES: u32 = 16;

/// An address, and the transfer of words through it.
type Side = (Reg, Transfer);

impl Builder<'_> {
    pub(super) fn asynchronous_copy(&mut self, it: &Parts) -> Decoded {
        use Modifier::{Arrive, Async, Bulk, CommitGroup, Mbarrier, Noinc, WaitAll, WaitGroup};
        it.require(Async)?;
        if it.take(Bulk) {
            return self.bulk_copy(it);
        }
        let action = it.one_of(&[CommitGroup, WaitGroup, WaitAll, Mbarrier]);
        let step = match action {
            None => return self.small_copy(it),
            Some(CommitGroup) => CopyStep::Commit,
            Some(WaitGroup) => {
                let &Operand::Int(left) = it.operand(0)? else { return unsupported() };
                CopyStep::Wait { groups_left: left as u32 }
            }
            // Whoever then passes the mbarrier is ordered after this thread, and so after its copies.
            _ => CopyStep::WaitAll,
        };
        self.emit(Kind::CopyStep(step), &[], &[]);
        if action == Some(Mbarrier) {
            it.require(Arrive)?;
            it.require_type(Type::B64)?;
            let amounts = [self.word(it.take(Noinc).into()), self.word(0)];
            self.step_barrier(it.operand(0)?, it.space(), Step::Arrive, Order::Release, amounts)?;
        }
        Ok(())
    }

    /// The destination, the source and the size.
    fn copy_operands(&mut self, it: &Parts) -> Decoded<(Side, Side, Reg)> {
        let to = self.transfer(it.operand(0)?, it.space_at(0), Type::B32)?;
        let from = self.transfer(it.operand(1)?, it.space_at(1), Type::B32)?;
        Ok((to, from, self.source_at(it, 2, Type::U32)?))
    }

    fn bulk_copy(&mut self, it: &Parts) -> Decoded {
        use Modifier::{BulkGroup, CommitGroup, Prefetch, Reduce, Tensor, WaitGroup};
        if it.take(Tensor) {
            return unsupported();
        }
        if it.one_of(&[CommitGroup, WaitGroup, Prefetch]).is_some() {
            take_bulk_hint(it);
            return Ok(());
        }
        take_cache_policy(it);
        self.linker.traits.has_stronger_order = true;
        let (to, from, size) = self.copy_operands(it)?;
        if it.take(Modifier::IgnoreOob) {
            // The ISA leaves the ignored bytes of the destination indeterminate. Here they stay as they were.
            let (left, right) = (self.source_at(it, 3, Type::U32)?, self.source_at(it, 4, Type::U32)?);
            self.masked_copy(to, from, size, |builder, chunk| {
                builder.derived(Width::Word, [chunk, size, left, right], |[chunk, size, left, right]| {
                    let is_wanted = |byte: &u64| chunk + byte >= left && chunk + byte + right < size;
                    (0..BULK_BYTES.into()).filter(is_wanted).map(|byte| 1 << byte).sum()
                })
            })?;
            return self.deliver(it, 5, size);
        }
        if it.take(Modifier::CpMask) {
            // The mask comes after any cache policy.
            let mask = self.source_at(it, it.operand_count().max(4) - 1, Type::B16)?;
            it.drop_operands(3);
            it.require(BulkGroup)?;
            return self.masked_copy(to, from, size, |_, _| mask);
        }
        self.repeat(size, BULK_BYTES, |builder, offset| {
            let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
            if it.take(Reduce) {
                builder.reduce_chunk(it, to, from)?
            } else {
                builder.move_bytes(to, from, BULK_BYTES, false)
            }
            Ok(())
        })?;
        if it.take(BulkGroup) { Ok(()) } else { self.deliver(it, 3, size) }
    }

    /// `mask_at` takes the offset of a chunk, and gives a bit for each of its bytes that is to be copied.
    fn masked_copy(&mut self, to: Side, from: Side, size: Reg, mask_at: impl Fn(&mut Self, Reg) -> Reg) -> Decoded {
        let copy = |builder: &mut Self, offset, bytes| {
            let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
            builder.move_bytes(to, from, bytes, false);
            Ok(())
        };
        self.repeat(size, BULK_BYTES, |builder, chunk| {
            let mask = mask_at(builder, chunk);
            let is_whole = builder.derived(Width::Predicate, [mask], |[mask]| (mask as u16 == u16::MAX).into());
            builder.either(is_whole, |builder, is_whole| {
                if is_whole {
                    return copy(builder, chunk, BULK_BYTES);
                }
                let length = builder.word(BULK_BYTES);
                builder.repeat(length, 1, |builder, byte| {
                    let is_set =
                        builder.derived(Width::Predicate, [mask, byte], |[mask, byte]| mask >> (byte % 16) & 1);
                    let offset = builder.advanced(chunk, byte)?;
                    builder.when(is_set, |builder| copy(builder, offset, 1))
                })
            })
        })
    }

    fn small_copy(&mut self, it: &Parts) -> Decoded {
        let operands = take_cache_policy(it);
        let (to, from, size) = self.copy_operands(it)?;
        let Some(size @ (4 | 8 | 16)) = self.known(size).map(|size| size as u32) else { return unsupported() };
        if operands == 3 {
            self.move_bytes(to, from, size, true);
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
        let is_whole = self.derived(Width::Predicate, [wanted], move |[wanted]| (wanted >= size.into()).into());
        self.either(is_whole, |builder, is_whole| {
            if is_whole {
                builder.move_bytes(to, from, size, true);
                return Ok(());
            }
            let mut sources = vec![builder.word(0); 1 + size as usize / 4];
            sources[0] = to.0;
            builder.emit(Kind::Store(Transfer { count: size / 4, ..to.1 }), &[], &sources);
            builder.repeat(wanted, 1, |builder, offset| {
                let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
                builder.move_bytes(to, from, 1, true);
                Ok(())
            })
        })
    }

    fn side_at(&mut self, (address, transfer): Side, offset: Reg) -> Decoded<Side> {
        Ok((self.advanced(address, offset)?, transfer))
    }

    /// `is_grouped`: the copy is completed by `cp.async.wait_group` and its kin.
    fn move_bytes(&mut self, to: Side, from: Side, size: u32, is_grouped: bool) {
        let (element, count) = (size.min(4), size.div_ceil(4));
        let words: Vec<Reg> = (0..count).map(|_| self.temporary(Width::Word)).collect();
        self.emit_load(Transfer { element, count, ..from.1 }, &words, from.0);
        if is_grouped {
            self.emit(Kind::CopyStep(CopyStep::Issue), &[], &[]);
        }
        self.emit(Kind::Store(Transfer { element, count, ..to.1 }), &[], &[&[to.0], &words[..]].concat());
    }

    fn reduce_chunk(&mut self, it: &Parts, to: Side, from: Side) -> Decoded {
        let ty = it.ty(|ty| matches!(ty.bytes(), 2 | 4 | 8))?;
        let scope = if it.take(Modifier::Relaxed) { it.scope() } else { Scope::Device };
        let (element, unused) = (ty.bytes(), self.constant(0, width(ty)));
        let values: Vec<Reg> = (0..BULK_BYTES / element).map(|_| self.temporary(width(ty))).collect();
        self.emit_load(Transfer { element, count: values.len() as u32, ..from.1 }, &values, from.0);
        for (offset, value) in (to.1.offset..).step_by(element as usize).zip(values) {
            let transfer = Transfer { element, offset, order: Order::Relaxed, scope, ..to.1 };
            self.emit(Kind::Atomic(transfer, update(it, ty, transfer.space)?), &[], &[to.0, value, unused]);
        }
        Ok(())
    }

    /// A request to cancel another cluster may always fail, and here it does: the response is all zeros.
    pub(super) fn cluster_launch_control(&mut self, it: &Parts) -> Decoded {
        use Modifier::{GetFirstCtaid, GetFirstCtaidX, GetFirstCtaidY, GetFirstCtaidZ, IsCanceled};
        const RESPONSE_BYTES: u32 = 16;
        let zero = self.word(0);
        if it.take(Modifier::TryCancel) {
            it.require(Modifier::Async)?;
            it.require_type(Type::B128)?;
            let (address, transfer) = self.transfer(it.operand(0)?, it.space(), Type::B32)?;
            self.emit(Kind::Store(Transfer { count: 4, ..transfer }), &[], &[address, zero, zero, zero, zero]);
            let bytes = self.word(RESPONSE_BYTES);
            return self.deliver(it, 1, bytes);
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

    /// `st.async` and `red.async`.
    pub(super) fn asynchronous_write(&mut self, it: &Parts, ty: Type) -> Decoded {
        if it.opcode == Opcode::St {
            self.store(it, ty)?
        } else {
            self.atomic(it, ty)?
        }
        let bytes = self.word(ty.bytes() * it.vector(1)?.len() as u32);
        self.deliver(it, 2, bytes)
    }
}
