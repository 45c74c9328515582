//! Hands each instruction to its family.

use super::builder::Builder;
use super::{Decoded, unsupported};
use ptx::{Instruction, Modifier, Opcode, Suffix, Type};

/// The virtual GPU runs no form of these.
pub const REFUSED_OPCODES: [Opcode; 5] =
    [Opcode::Istypep, Opcode::Multimem, Opcode::Sured, Opcode::Tensormap, Opcode::Wgmma];

impl Builder<'_> {
    pub(super) fn instruction(&mut self, it: &Instruction) -> Decoded {
        use Opcode::*;
        if REFUSED_OPCODES.contains(&it.opcode)
            || it
                .suffixes
                .iter()
                .any(|suffix| matches!(suffix, Suffix::Modifier(Modifier::Other(_)) | Suffix::Type(Type::Other(_))))
        {
            return unsupported();
        }
        let ty = it.ty().unwrap_or(Type::B32);
        match it.opcode {
            Mov => self.mov(it, ty),
            Selp | Slct => self.select(it, ty),
            Cvta | Isspacep | Mapa | Getctarank => self.address_conversion(it),
            Cvt => self.convert(it),
            Setp | Set | Testp => self.comparison(it),
            Ld | Ldu => self.load(it, ty),
            St | Red if it.has(Modifier::Async) => self.asynchronous_write(it, ty),
            Tex | Tld4 => self.fetch(it, ty),
            Suld | Sust => self.surface(it, ty),
            Txq | Suq => self.image_size(it),
            Cp => self.asynchronous_copy(it),
            Mbarrier => self.mbarrier(it),
            Mma | Wmma => self.matrix(it, ty),
            Ldmatrix | Stmatrix => self.move_rows(it, ty),
            Movmatrix => self.transpose(it),
            Vadd | Vsub | Vabsdiff | Vmin | Vmax | Vshl | Vshr | Vmad | Vset => self.video(it, 1),
            Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => self.video(it, 2),
            Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => self.video(it, 4),
            St => self.store(it, ty),
            Atom | Red => self.atomic(it, ty),
            Add | Sub | Mul | Mad | Fma | Div | Abs | Neg | Min | Max | Rcp | Sqrt | Rsqrt | Sin | Cos | Lg2 | Ex2
            | Tanh | Copysign
                if ty.is_float() =>
            {
                match ty {
                    Type::F32 | Type::F64 => self.float(it, ty),
                    _ => self.half(it, ty),
                }
            }
            Add | Sub | Mad if it.has(Modifier::Cc) => self.carry(it, ty),
            Addc | Subc | Madc => self.carry(it, ty),
            Add | Sub | Mul | Mad | Mul24 | Mad24 | Sad | Div | Rem | Abs | Neg | Min | Max | Dp2a | Dp4a => {
                self.integer(it, ty)
            }
            And | Or | Xor | Not | Cnot | Lop3 => self.logic(it, ty),
            Shl | Shr | Shf => self.shift(it, ty),
            Popc | Clz | Bfind | Brev | Bfe | Bfi | Bmsk | Szext | Fns | Prmt => self.bit_field(it, ty),
            Bra | Brx | Call | Ret | Exit | Trap | Brkpt => self.control(it),
            Alloca | Stacksave | Stackrestore => self.stack(it, ty),
            Bar | Barrier => self.barrier(it),
            Membar | Fence => self.fence(it),
            Nanosleep => self.sleep(it),
            Shfl | Vote | Match | Redux | Elect | Activemask => self.warp(it, ty),
            Createpolicy => self.cache_policy(it),
            // Hints to caches, counters and schedulers, which change no result. Launches do not overlap their
            // predecessors here, so there is nothing for `griddepcontrol` to wait for.
            Prefetch | Prefetchu | Applypriority | Discard | Pmevent | Setmaxnreg | Griddepcontrol => Ok(()),
            _ => unsupported(),
        }
    }
}
