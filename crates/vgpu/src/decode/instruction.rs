//! Hands each instruction to its family.

use super::builder::Builder;
use super::hints::{take_hints, take_rest};
use super::operands::{is_integer, is_scalar};
use super::parts::Parts;
use super::{Decoded, unsupported};
use ptx::{Instruction, Modifier, Opcode, Type};

/// The virtual GPU runs no form of these.
pub const REFUSED_OPCODES: [Opcode; 5] =
    [Opcode::Istypep, Opcode::Multimem, Opcode::Sured, Opcode::Tensormap, Opcode::Wgmma];

impl Builder<'_> {
    pub(super) fn instruction(&mut self, instruction: &Instruction) -> Decoded {
        let parts = Parts::new(instruction);
        take_hints(&parts);
        self.dispatch(&parts)?;
        parts.finish()
    }

    fn dispatch(&mut self, it: &Parts) -> Decoded {
        use Opcode::*;
        // Moving bits needs only their number.
        let any_type = || it.ty(|ty| ty.bits() != 0);
        match it.opcode {
            Mov => self.mov(it, any_type()?),
            Selp | Slct => self.select(it, it.ty(is_scalar)?),
            Cvta | Isspacep | Mapa | Getctarank => self.address_conversion(it),
            Cvt => self.convert(it),
            Setp | Set | Testp => self.comparison(it),
            Ld | Ldu => self.load(it, any_type()?),
            St | Red if it.take(Modifier::Async) => self.asynchronous_write(it, any_type()?),
            Tex | Tld4 => self.fetch(it),
            Suld | Sust => self.surface(it, any_type()?),
            Txq | Suq => self.image_size(it),
            Cp => self.asynchronous_copy(it),
            Mbarrier => self.mbarrier(it),
            Wmma if !it.take(Modifier::Mma) => self.move_fragment(it, any_type()?),
            Mma | Wmma => self.matrix(it),
            Ldmatrix | Stmatrix => self.move_rows(it),
            Movmatrix => self.transpose(it),
            Vadd | Vsub | Vabsdiff | Vmin | Vmax | Vshl | Vshr | Vmad | Vset => self.video(it, 1),
            Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => self.video(it, 2),
            Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => self.video(it, 4),
            St => self.store(it, any_type()?),
            Atom | Red => self.atomic(it, any_type()?),
            Add | Sub | Mul | Mad | Fma | Div | Abs | Neg | Min | Max | Rcp | Sqrt | Rsqrt | Sin | Cos | Lg2 | Ex2
            | Tanh | Copysign
                if it.peek_type().is_some_and(Type::is_float) =>
            {
                match it.ty(Type::is_float)? {
                    ty @ (Type::F32 | Type::F64) => self.float(it, ty),
                    ty => self.half(it, ty),
                }
            }
            Add | Min | Max if matches!(it.peek_type(), Some(Type::U16x2 | Type::S16x2)) => {
                self.integer_pair(it, any_type()?)
            }
            Add | Sub | Mad if it.take(Modifier::Cc) => self.carry(it, it.ty(is_integer)?),
            Addc | Subc | Madc => self.carry(it, it.ty(is_integer)?),
            Dp2a | Dp4a => self.dot_product(it),
            Add | Sub | Mul | Mad | Mul24 | Mad24 | Sad | Div | Rem | Abs | Neg | Min | Max => {
                self.integer(it, it.ty(is_integer)?)
            }
            And | Or | Xor | Not | Cnot | Lop3 => self.logic(it, it.ty(|ty| is_integer(ty) || ty == Type::Pred)?),
            Shl | Shr | Shf => self.shift(it, it.ty(is_integer)?),
            Popc | Clz | Bfind | Brev | Bfe | Bfi | Bmsk | Szext | Fns | Prmt => self.bit_field(it, it.ty(is_integer)?),
            Bra | Brx | Call | Ret | Exit | Trap | Brkpt => self.control(it),
            Alloca | Stacksave | Stackrestore => self.stack(it, it.ty(is_integer)?),
            Bar | Barrier => self.barrier(it),
            Membar | Fence => self.fence(it),
            Nanosleep => self.sleep(it),
            Shfl | Vote | Match | Redux | Elect | Activemask => self.warp(it),
            Createpolicy => self.cache_policy(it),
            // Hints to caches, counters and schedulers, which change no result. Launches do not overlap their
            // predecessors here, so there is nothing for `griddepcontrol` to wait for.
            Prefetch | Prefetchu | Applypriority | Discard | Pmevent | Setmaxnreg | Griddepcontrol => {
                take_rest(it, 0);
                Ok(())
            }
            _ => unsupported(),
        }
    }
}
