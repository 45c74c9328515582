//! Adds the calls that count a profile. The counting itself is in `counting.ptx` and `accesses.ptx`.

use super::code::{IntoOperand, Part, when};
use super::emitter::Emitter;
use crate::analysis::touches::{Form, Touch, global_side, is_bulk, touches};
use crate::counting::{Row, Subject};
use crate::{abi, tensor_maps};
use findings::{AccessKind, Route};
use hardware::tally::Attributes;
use ptx::{Address, Base, FunctionId, Guard, Instruction, LabelId, Modifier, Module, Opcode, Operand, RegisterId};
use ptx::{Space, Special, Symbol, Type};
use ptx_analysis::fragment::FragmentMove;

/// The functions of those files.
#[derive(Clone, Copy)]
struct Counters {
    run: FunctionId,
    global: FunctionId,
    shared: FunctionId,
    local: FunctionId,
    generic: FunctionId,
    bulk: FunctionId,
    place_variable: FunctionId,
}

impl Counters {
    fn of(module: &Module) -> Counters {
        let names = [
            "count_run",
            "count_global",
            "count_shared",
            "count_local",
            "count_generic",
            "count_bulk",
            "place_variable",
        ];
        let [run, global, shared, local, generic, bulk, place_variable] =
            names.map(|name| module.function_named(&format!("__warpgrind_{name}")).expect("our PTX defines it"));
        Counters { run, global, shared, local, generic, bulk, place_variable }
    }
}

pub struct Counter {
    counters: Counters,
    rows: Vec<Row>,
    /// The first row of the running instance.
    first_row: RegisterId,
}

impl Counter {
    /// `None` unless the kernel is counted.
    pub fn start(out: &mut Emitter<'_, '_>) -> Option<Counter> {
        let rows = out.shared.instrumented.counting.as_ref()?.functions[out.id.index()].rows.clone();
        let counters = Counters::of(out.shared.module);
        out.in_part(Part::Prologue, |out| {
            let passed = (!out.original.is_kernel).then(|| out.hidden_parameter("__warpgrind_rows", Type::B32));
            let fixed = out.shared.layouts[out.id.index()].first_row;
            let first_row = fixed.map(|row| value!(out.code, B32, "mov.b32", i64::from(row))).or(passed)?;
            place_shared_variables(out, counters);
            Some(Counter { counters, rows, first_row })
        })
    }

    /// What a call at this position passes to its callee.
    pub fn rows_of_callee(&self, out: &mut Emitter<'_, '_>, position: usize) -> RegisterId {
        let call = out.shared.layouts[out.id.index()].calls.iter().find(|call| call.0 == position);
        self.row(out, call.map_or(0, |call| call.2 as usize))
    }

    fn row(&self, out: &mut Emitter<'_, '_>, index: usize) -> RegisterId {
        value!(out.code, B32, "add.u32", self.first_row, index as i64)
    }

    /// The index of the first row at the position, and whether that is a run's.
    fn first_at(&self, position: usize) -> (usize, bool) {
        let index = self.rows.partition_point(|row| row.position < position);
        let is_run = |row: &Row| row.position == position && matches!(row.subject, Subject::Run { .. });
        (index, self.rows.get(index).is_some_and(is_run))
    }

    /// Goes before the statement at the position, and before its checks.
    pub fn count_run(&self, out: &mut Emitter<'_, '_>, position: usize, guard: Option<Guard>) {
        if let (index, true) = self.first_at(position) {
            let arguments = operands![self.row(out, index), enabled(out, guard)];
            out.code.call(self.counters.run, None, arguments);
        }
    }

    /// Sets `skipped_to` to a label that must follow the instruction, if it may write to memory that is not saved.
    pub fn count_accesses(
        &self,
        out: &mut Emitter<'_, '_>,
        position: usize,
        it: &Instruction,
        skipped_to: &mut Option<LabelId>,
    ) {
        let (first, has_run) = self.first_at(position);
        let mut index = first + usize::from(has_run);
        let mut skip_if = |out: &mut Emitter<'_, '_>, refused: RegisterId| {
            let is_refused = value!(out.code, Pred, "setp.ne.u32", refused, 0_i64);
            emit!(out.code, if when(is_refused); "bra", *skipped_to.get_or_insert_with(|| out.code.label()));
        };
        if is_bulk(it) {
            let refused = self.count_bulk(out, index, it);
            return skip_if(out, refused);
        }
        for touch in touches(it).unwrap_or_default() {
            let is_result_used = matches!(self.rows[index].subject, Subject::Access { is_result_used: true, .. });
            let shape = shape_of(it, &touch, is_result_used);
            for (address, enabled) in requests(out, it, &touch) {
                let arguments = operands![self.row(out, index), address, enabled, shape];
                match touch.space {
                    Some(Space::Shared) => out.code.call(self.counters.shared, None, arguments),
                    Some(Space::Local) => out.code.call(self.counters.local, None, arguments),
                    space => {
                        let counter = if space.is_some() { self.counters.global } else { self.counters.generic };
                        let refused = out.code.call_for(Type::B32, counter, arguments);
                        skip_if(out, refused);
                    }
                }
            }
            index += if touch.space.is_some() { 1 } else { 3 };
        }
    }

    fn count_bulk(&self, out: &mut Emitter<'_, '_>, index: usize, it: &Instruction) -> RegisterId {
        let maps = &out.shared.instrumented.tensor_maps;
        let map = maps.iter().position(|&offset| self.rows[index].subject == Subject::Bulk { map: Some(offset) });
        let bytes = match map {
            Some(map) => {
                super::tensors::field(out, map, tensor_maps::TILE_BYTES, "ld.param.u32", Type::B32).into_operand()
            }
            None if it.opcode != Opcode::Cp => {
                Operand::Int((it.vector_width() * it.ty().map_or(0, Type::bytes)).into())
            }
            None => it.operands.get(2).filter(|_| !it.has(Modifier::Tensor)).cloned().unwrap_or(Operand::Int(0)),
        };
        let bytes = value!(out.code, B32, "mul.lo.u32", enabled(out, it.guard), bytes);
        let (address, shape) = match global_side(it) {
            None => (Operand::Int(0), 0),
            Some((side, writes)) => {
                let address = match *side {
                    Operand::Address(address) => out.generic_address(address, Some(Space::Global), 0).into_operand(),
                    _ => Operand::Int(0),
                };
                (address, abi::SHAPE_GLOBAL | if writes { abi::SHAPE_WRITES } else { 0 })
            }
        };
        // A cache policy comes after the mask of the receivers.
        let mask = it.operands.iter().rev().nth(it.has(Modifier::L2CacheHint).into());
        let receivers = match mask.filter(|_| it.has(Modifier::MulticastCluster)).map(|mask| out.words_of(mask, 16)) {
            Some(words) if !words.is_empty() => value!(out.code, B32, "popc.b32", words[0]),
            _ => value!(out.code, B32, "mov.b32", 1_i64),
        };
        let [to, from] = [0, 1].map(|side| it.spaces().nth(side).is_some_and(|it| it.unqualified() == Space::Shared));
        let passes = value!(out.code, B32, "mad.lo.u32", receivers, i64::from(to), i64::from(from));
        let arguments = operands![self.row(out, index), address, bytes, shape, receivers, passes];
        out.code.call_for(Type::B32, self.counters.bulk, arguments)
    }
}

fn place_shared_variables(out: &mut Emitter<'_, '_>, counters: Counters) {
    let (module, mut symbols) = (out.shared.module, Vec::new());
    for operand in out.original.instructions().flat_map(|it| &it.operands) {
        operand.for_each_symbol(&mut |symbol| symbols.extend(Some(symbol).filter(|it| !symbols.contains(it))));
    }
    for symbol in symbols {
        let Some(variable) = module.variable_of(out.original, symbol).filter(|it| it.space == Space::Shared) else {
            continue;
        };
        let Some(counting) = &mut out.shared.instrumented.counting else { return };
        let index = counting.shared_variables.len() as i64;
        counting
            .shared_variables
            .push((variable.name.clone(), (!variable.is_dynamic_shared()).then_some(variable.size)));
        let address = out.base(Base::Symbol(symbol), true);
        out.code.call(counters.place_variable, None, operands![index, address]);
    }
}

/// 1 or 0.
fn enabled(out: &mut Emitter<'_, '_>, guard: Option<Guard>) -> RegisterId {
    match guard {
        None => value!(out.code, B32, "mov.b32", 1_i64),
        Some(Guard { predicate, negated }) => {
            value!(out.code, B32, "selp.b32", i64::from(!negated), i64::from(negated), predicate)
        }
    }
}

fn shape_of(it: &Instruction, touch: &Touch, is_result_used: bool) -> u64 {
    let of_route = match Attributes::of(it, false, touch.kind, touch.size, is_result_used).map(|it| it.route) {
        Some(Route::SharedLoad) => abi::SHAPE_PAIRS,
        Some(Route::SharedSerial) => abi::SHAPE_SERIAL,
        Some(Route::SharedStore | Route::Global) | None => 0,
    };
    let of_kind = match touch.kind {
        AccessKind::Read => 0,
        AccessKind::Write => abi::SHAPE_WRITES,
        AccessKind::Atomic => abi::SHAPE_WRITES | abi::SHAPE_ATOMIC,
    };
    u64::from(touch.size) | of_route | of_kind
}

/// Each request's address in its own space, and whether the lane takes part.
fn requests(out: &mut Emitter<'_, '_>, it: &Instruction, touch: &Touch) -> Vec<(RegisterId, RegisterId)> {
    let (address, enabled) = (address_of(out, touch.address, touch.space), enabled(out, it.guard));
    match touch.form {
        Form::Elements(count) => {
            let offsets = (0..count).map(|element| i64::from(element * touch.size));
            offsets.map(|offset| (value!(out.code, B64, "add.s64", address, offset), enabled)).collect()
        }
        Form::Rows(rows) => {
            let lane = value!(out.code, B32, "mov.u32", Special::Laneid);
            let names_row = value!(out.code, Pred, "setp.lt.u32", lane, i64::from(rows));
            vec![(address, value!(out.code, B32, "selp.b32", enabled, 0_i64, names_row))]
        }
        // The lanes that copy fewer bytes are filled with zeros in a request of their own, and their reads do not count.
        Form::Copy => {
            let Some(is_short) = is_short_copy(out, it, touch.size) else { return vec![(address, enabled)] };
            let whole = (address, value!(out.code, B32, "selp.b32", 0_i64, enabled, is_short));
            let short = (address, value!(out.code, B32, "selp.b32", enabled, 0_i64, is_short));
            if touch.kind == AccessKind::Read { vec![whole] } else { vec![whole, short] }
        }
        Form::Fragment(moved) => {
            fragment_addresses(out, it, moved, address).into_iter().map(|it| (it, enabled)).collect()
        }
    }
}

fn address_of(out: &mut Emitter<'_, '_>, address: Address, space: Option<Space>) -> RegisterId {
    let is_parameter =
        matches!(address.base, Base::Symbol(Symbol::Local(id)) if out.original[id].space == Space::Param);
    if is_parameter {
        return value!(out.code, B64, "mov.b64", 0_i64);
    } else if !matches!(space, Some(Space::Shared | Space::Local)) {
        return out.generic_address(address, space, 0);
    }
    let short = value!(out.code, B32, "add.s32", out.base(address.base, true), address.offset);
    value!(out.code, B64, "cvt.u64.u32", short)
}

fn is_short_copy(out: &mut Emitter<'_, '_>, it: &Instruction, size: u32) -> Option<RegisterId> {
    let options = it.operands.get(3..it.operands.len() - usize::from(it.has(Modifier::L2CacheHint)))?;
    Some(match *options.first()? {
        Operand::Register(register) if out.original[register].ty == Type::Pred => register,
        ref bytes => value!(out.code, Pred, "setp.lt.u32", bytes.clone(), i64::from(size)),
    })
}

fn fragment_addresses(
    out: &mut Emitter<'_, '_>,
    it: &Instruction,
    moved: FragmentMove,
    base: RegisterId,
) -> Vec<RegisterId> {
    let FragmentMove { fragment, by_rows } = moved;
    let stride = it.operands.get(2).cloned().unwrap_or(Operand::Int(moved.dense_stride() as i64));
    let (stride, lane) = (value!(out.code, B32, "mov.b32", stride), value!(out.code, B32, "mov.u32", Special::Laneid));
    let (row, in_quad) = (value!(out.code, B32, "shr.u32", lane, 2_i64), value!(out.code, B32, "and.b32", lane, 3_i64));
    let column = value!(out.code, B32, "mul.lo.u32", in_quad, fragment.run as i64);
    let address_of = |element| {
        let [down, right] = fragment.place(0, element);
        let (row, column) = (
            value!(out.code, B32, "add.u32", row, down as i64),
            value!(out.code, B32, "add.u32", column, right as i64),
        );
        let (major, minor) = if by_rows { (row, column) } else { (column, row) };
        let minor = value!(out.code, B64, "cvt.u64.u32", minor);
        let index = value!(out.code, B64, "mad.wide.u32", major, stride, minor);
        let bits = value!(out.code, B64, "mul.lo.u64", index, fragment.bits as i64);
        let bytes = value!(out.code, B64, "shr.u64", bits, 3_i64);
        value!(out.code, B64, "add.s64", base, bytes)
    };
    (0..fragment.elements()).step_by(moved.elements()).map(address_of).collect()
}
