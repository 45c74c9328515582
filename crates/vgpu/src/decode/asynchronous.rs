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
            let ignored = [self.source_at(it, 3, Type::U32)?, self.source_at(it, 4, Type::U32)?];
            self.trimmed_copy(to, from, size, ignored)?;
            return self.deliver(it, 5, size);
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

    /// Does not read the first `left` and the last `right` bytes. The ISA leaves those indeterminate in the
    /// destination, and here they stay as they were.
    fn trimmed_copy(&mut self, to: Side, from: Side, size: Reg, [left, right]: [Reg; 2]) -> Decoded {
        let is_wanted = |builder: &mut Self, offset, bytes: u32| {
            builder.derived(Width::Predicate, [offset, size, left, right], move |[offset, size, left, right]| {
                (offset >= left && offset + u64::from(bytes) + right <= size).into()
            })
        };
        let copy = |builder: &mut Self, offset, bytes| {
            let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
            builder.move_bytes(to, from, bytes, false);
            Ok(())
        };
        self.repeat(size, BULK_BYTES, |builder, chunk| {
            let is_whole = is_wanted(builder, chunk, BULK_BYTES);
            builder.either(is_whole, |builder, is_whole| {
                if is_whole {
                    return copy(builder, chunk, BULK_BYTES);
                }
                let length = builder.word(BULK_BYTES);
                builder.repeat(length, 1, |builder, byte| {
                    let offset = builder.advanced(chunk, byte)?;
                    let is_read = is_wanted(builder, offset, 1);
                    builder.when(is_read, |builder| copy(builder, offset, 1))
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
