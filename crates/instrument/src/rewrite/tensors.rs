//! Keeps a tensor copy within the object that its map points into.
//!
//! Hardware clips a copy to its tensor, and the host has compared that with the object. So a copy is looked at only if
//! the host has doubts. [`crate::tensor_maps`] has what the host passes.

use super::code::{IntoOperand, in_variable, unless, variable, when};
use super::emitter::Emitter;
use crate::analysis::bulk::{map_offset, tensor_operands};
use crate::{SiteKind, tensor_maps as abi};
use findings::AccessKind;
use ptx::{Instruction, LabelId, Operand, Parameter, RegisterId, Space, Symbol, Type};

/// A first coordinate that is aligned, and beyond the end of nearly any tensor.
const NOWHERE: i64 = (1 << 31) - 1024;

/// Gives the kernel its argument for the maps.
pub fn add_parameter(out: &mut Emitter<'_, '_>) {
    let bytes = out.shared.instrumented.tensor_maps.len() * abi::BYTES;
    if out.original.is_kernel && bytes > 0 {
        let parameter = out.code.function.add_variable(variable("__warpgrind_maps", Space::Param, bytes, 8));
        out.code.function.params.push(Parameter::Variable(parameter));
        out.maps_argument = Some(parameter);
    }
}

/// Loads a field of what the host says about a map.
pub fn field(out: &mut Emitter<'_, '_>, map: usize, offset: usize, mnemonic: &str, ty: Type) -> RegisterId {
    let (parameter, value) = (out.maps_argument.expect("only kernels have maps"), out.code.register(ty));
    emit!(out.code, mnemonic, value, in_variable(Symbol::Local(parameter), map * abi::BYTES + offset));
    value
}

/// With `keep_going`, sets `skipped_to` to a label that must follow the instruction.
pub fn check<'a>(out: &mut Emitter<'a, '_>, instruction: &'a Instruction, skipped_to: &mut Option<LabelId>) {
    let offset = map_offset(out.original, out.definitions, instruction);
    let Some(map) = out.shared.instrumented.tensor_maps.iter().position(|&it| Some(it) == offset) else { return };
    let Some((_, coordinates)) = tensor_operands(instruction).filter(|it| it.1.len() <= rules::tensor_map::MAX_RANK)
    else {
        return;
    };
    let is_load = instruction.space() == Some(Space::Shared);
    let kind = if is_load { AccessKind::Read } else { AccessKind::Write };
    let [leaves_site, stays_site] =
        [true, false].map(|leaves| out.add_site(instruction, SiteKind::TensorCopy { map, kind, leaves }, &[]));
    let doubt = field(out, map, abi::DOUBT, "ld.param.u32", Type::B32);
    let is_doubtful = value!(out.code, Pred, "setp.ne.u32", doubt, 0_i64);
    let is_doubtful = out.and_guard(is_doubtful, instruction.guard);
    out.out_of_line(when(is_doubtful), |out| {
        let (end, leaves) = farthest_byte(out, map, coordinates);
        out.only_if(when(leaves), |out| {
            let context = out.context();
            if !out.shared.options.keep_going {
                out.code.call(out.shared.support.fail, None, operands![context, leaves_site, end, 0_i64, 0_i64]);
                return emit!(out.code, "exit");
            }
            let arguments = operands![context, leaves_site, end, 0_i64, 0_i64, crate::abi::ENTRY_FAULT];
            out.code.call(out.shared.support.record, None, arguments);
            // A copy that lies wholly outside its tensor gives zeros, and still signals its barrier.
            out.code.push(ptx::Statement::Instruction(with_first_coordinate(instruction, NOWHERE)));
            emit!(out.code, "bra", *skipped_to.get_or_insert_with(|| out.code.label()));
        });
        let is_silent = value!(out.code, Pred, "setp.ne.u32", doubt, abi::OVERSTATED as i64);
        out.only_if(unless(is_silent), |out| {
            let context = out.context();
            out.code.call(out.shared.support.note, None, operands![context, stays_site, 0_i64, 0_i64]);
        });
    });
}

/// Where the part of the box that lies within the tensor ends, and whether that is past the object.
fn farthest_byte(out: &mut Emitter<'_, '_>, map: usize, coordinates: &[Operand]) -> (RegisterId, RegisterId) {
    let mut end = field(out, map, abi::DIMENSIONS + abi::STRIDE, "ld.param.u64", Type::B64);
    let mut touches = value!(out.code, Pred, "setp.eq.u32", 0_i64, 0_i64);
    for (dimension, coordinate) in coordinates.iter().enumerate() {
        let start = abi::DIMENSIONS + dimension * abi::DIMENSION_BYTES;
        let stride = field(out, map, start + abi::STRIDE, "ld.param.u64", Type::B64);
        let [last, span] = [abi::LAST, abi::SPAN].map(|at| field(out, map, start + at, "ld.param.u32", Type::B64));
        let short = value!(out.code, B32, "mov.b32", coordinate.clone());
        let near = value!(out.code, B64, "cvt.s64.s32", short);
        let far = value!(out.code, B64, "add.s64", near, span);
        touches = value!(out.code, Pred, "setp.le.and.s64", near, last, touches);
        touches = value!(out.code, Pred, "setp.ge.and.s64", far, 0_i64, touches);
        let clipped = value!(out.code, B64, "min.s64", far, last);
        end = value!(out.code, B64, "mad.lo.s64", clipped, stride, end);
    }
    let room = field(out, map, abi::ROOM, "ld.param.u64", Type::B64);
    (end, value!(out.code, Pred, "setp.gt.and.s64", end, room, touches))
}

fn with_first_coordinate(instruction: &Instruction, value: i64) -> Instruction {
    let mut changed = Instruction { guard: None, ..instruction.clone() };
    for operand in &mut changed.operands {
        if let Operand::TextureAddress(parts) = operand
            && let [_, Operand::Vector(coordinates)] = &mut **parts
            && let Some(first) = coordinates.first_mut()
        {
            *first = value.into_operand();
        }
    }
    changed
}
