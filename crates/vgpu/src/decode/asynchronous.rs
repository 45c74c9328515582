//! Asynchronous copies, stores and reductions. Each is carried out when it is issued, by the thread that issues it.

use super::builder::Builder;
use super::mbarrier::Step;
use super::memory::update;
use super::operands::{elements, operand, width};
use super::{Decoded, unsupported};
use crate::code::{Kind, Order, Reg, Scope, Transfer, Width};
use crate::observer::CopyStep;
use ptx::{Instruction, Modifier, Opcode, Suffix, Type};

const BULK_BYTES: u32 = 16;

/// An address, and the transfer of words through it.
type Side = (Reg, Transfer);

impl Builder<'_> {
    pub(super) fn asynchronous_copy(&mut self, it: &Instruction) -> Decoded {
        use Modifier::{
            Bulk, CommitGroup, L2CacheHint, Mbarrier, MulticastCluster, Noinc, Prefetch, Reduce, Tensor, WaitAll,
            WaitGroup,
        };
        if it.has(Tensor) || it.has(MulticastCluster) {
            return unsupported();
        }
        let step = match it.operands.first() {
            _ if it.has(Bulk) => None,
            _ if it.has(CommitGroup) => Some(CopyStep::Commit),
            Some(&ptx::Operand::Int(left)) if it.has(WaitGroup) => Some(CopyStep::Wait { groups_left: left as u32 }),
            // Whoever then passes the mbarrier is ordered after this thread, and so after its copies.
            _ => (it.has(WaitAll) || it.has(Mbarrier)).then_some(CopyStep::WaitAll),
        };
        step.inspect(|&step| self.emit(Kind::CopyStep(step), &[], &[]));
        // Every copy is complete already.
        if [CommitGroup, WaitGroup, WaitAll, Prefetch].iter().any(|&modifier| it.has(modifier)) {
            return Ok(());
        }
        if it.has(Mbarrier) {
            let amounts = [self.word(it.has(Noinc).into()), self.word(0)];
            return self.step_barrier(operand(it, 0)?, it.space(), Step::Arrive, amounts).map(drop);
        }
        let mut spaces =
            it.suffixes.iter().filter_map(|suffix| if let Suffix::Space(space) = suffix { Some(*space) } else { None });
        let to = self.transfer(operand(it, 0)?, spaces.next(), Type::B32)?;
        let from = self.transfer(operand(it, 1)?, spaces.next(), Type::B32)?;
        let size = self.source_at(it, 2, Type::U32)?;
        if it.has(Bulk) {
            self.repeat(size, BULK_BYTES, |builder, offset| {
                let (to, from) = (builder.side_at(to, offset)?, builder.side_at(from, offset)?);
                if it.has(Reduce) {
                    builder.reduce_chunk(it, to, from)?
                } else {
                    builder.move_bytes(to, from, BULK_BYTES, false)
                }
                Ok(())
            })?;
            return self.deliver(it, size);
        }
        let Some(size @ (4 | 8 | 16)) = self.known(size).map(|size| size as u32) else { return unsupported() };
        if it.operands.len() == 3 + usize::from(it.has(L2CacheHint)) {
            self.move_bytes(to, from, size, true);
            return Ok(());
        }
        let wanted = match *operand(it, 3)? {
            ptx::Operand::Register(register) | ptx::Operand::Not(register)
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

    fn reduce_chunk(&mut self, it: &Instruction, to: Side, from: Side) -> Decoded {
        let Some(ty) = it.ty().filter(|ty| matches!(ty.bytes(), 2 | 4 | 8)) else { return unsupported() };
        let (element, unused) = (ty.bytes(), self.constant(0, width(ty)));
        let values: Vec<Reg> = (0..BULK_BYTES / element).map(|_| self.temporary(width(ty))).collect();
        self.emit_load(Transfer { element, count: values.len() as u32, ..from.1 }, &values, from.0);
        for (offset, value) in (to.1.offset..).step_by(element as usize).zip(values) {
            let transfer = Transfer { element, offset, order: Order::Relaxed, scope: Scope::Device, ..to.1 };
            self.emit(Kind::Atomic(transfer, update(it, ty, transfer.space)?), &[], &[to.0, value, unused]);
        }
        Ok(())
    }

    /// `st.async` and `red.async`.
    pub(super) fn asynchronous_write(&mut self, it: &Instruction, ty: Type) -> Decoded {
        if it.opcode == Opcode::St {
            self.store(it, ty)?
        } else {
            self.atomic(it, ty)?
        }
        let bytes = self.word(ty.bytes() * elements(operand(it, 1)?).len() as u32);
        self.deliver(it, bytes)
    }
}
