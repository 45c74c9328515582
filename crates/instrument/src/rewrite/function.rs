//! Walks one function, and lets each check add its code. No check calls another: their order is all here.

use super::bounds::BoundsCheck;
use super::calls::Calls;
use super::code::Part;
use super::counting::Counter;
use super::emitter::Emitter;
use super::groups::{self, Group};
use super::indices::IndexCheck;
use super::lockstep::Lockstep;
use super::nonfinite::NonfiniteCheck;
use super::printf::PrintfCheck;
use super::races::RaceCheck;
use super::undefined::UndefinedCheck;
use super::watchdog::Watchdog;
use super::{Shared, frequencies, parking, sync, tensors};
use crate::analysis::bulk::is_bulk_copy;
use crate::analysis::indices;
use crate::analysis::ordering::member_mask;
use crate::analysis::taint::{followed, is_shuffle, spoiled, unset_registers};
use crate::{Refusal, ReleaseScope, abi};
use ptx::{Base, Function, FunctionId, Instruction, LabelId, Opcode, Operand, Statement};
use ptx_analysis::Definitions;
use ptx_analysis::graph::Node;
use ptx_analysis::loops::loops;
use ptx_analysis::origins::Origins;
use rustc_hash::FxHashMap;

struct Checks<'a> {
    bounds: BoundsCheck,
    races: RaceCheck,
    undefined: UndefinedCheck,
    nonfinite: NonfiniteCheck,
    indices: IndexCheck,
    watchdog: Watchdog,
    calls: Calls<'a>,
    printf: PrintfCheck,
    attendance: sync::Attendance,
}

pub fn rewrite(shared: &mut Shared<'_>, id: FunctionId) -> Result<Function, Refusal> {
    let (original, plan) = (&shared.module[id], shared.plan);
    let body = original.body.as_deref().unwrap_or_default();
    let definitions = Definitions::of(original);
    let origins = Origins::of(shared.module, original, &definitions);
    let loops = loops(original, &definitions, &origins);
    let exits: FxHashMap<_, _> = loops.values().filter_map(|found| found.waits.as_ref()).flatten().copied().collect();
    let mut groups = groups::plan(shared, original, &definitions, &origins).into_iter().peekable();

    let unset =
        if plan.follows_loads && !plan.only_watches { unset_registers(original, &definitions) } else { Vec::new() };

    let mut emitter = Emitter::new(shared, id, &definitions, &origins);
    let out = &mut emitter;
    let mut checks = Checks {
        bounds: BoundsCheck::default(),
        races: RaceCheck::default(),
        undefined: UndefinedCheck::new(
            followed(original, plan.follows_loads, plan.follows_shuffles, unset.iter().map(|it| it.0).collect()),
            if plan.follows_arithmetic { spoiled(original, &definitions) } else { Vec::new() },
            plan.only_watches,
        ),
        nonfinite: NonfiniteCheck::default(),
        indices: IndexCheck::new(if plan.follows_indices {
            indices::followed(original, &definitions)
        } else {
            Vec::new()
        }),
        watchdog: Watchdog::default(),
        calls: Calls::default(),
        printf: out.shared.printfs[id.index()].clone(),
        attendance: sync::Attendance::default(),
    };
    checks.start(out);
    let (counter, mut lockstep) = (Counter::start(out), Lockstep::start(out));
    checks.undefined.start_unset(out, &unset);
    let mut next = 0;
    while let Some(statement) = body.get(next) {
        let (position, mut skipped_to) = (next, None);
        next += 1;
        if let Some(lockstep) = lockstep.as_mut().filter(|_| !matches!(statement, Statement::Label(_))) {
            lockstep.meet(out, position);
        }
        if let Some(counter) = &counter {
            counter.count_run(out, position, statement.instruction().and_then(|it| it.guard));
        }
        if let Some((lockstep, instruction)) = lockstep.as_mut().zip(statement.instruction()) {
            lockstep.before(out, position, instruction);
        }
        while let Some(group) = groups.next_if(|group| group.position == position) {
            checks.check_bounds(out, &group, &mut skipped_to);
        }
        let Statement::Instruction(instruction) = statement else {
            if matches!(statement, Statement::Label(_)) {
                checks.end_segment(out);
            }
            out.code.push(statement.clone());
            if let (Some(lockstep), Statement::Label(_)) = (&mut lockstep, statement) {
                lockstep.pass_label(out, position);
            }
            continue;
        };
        let node = plan.ordering.graph.node(id, position);
        out.move_to(instruction);
        let float_tests = plan.float_tests.get(&node);
        if let Some(tests) = float_tests {
            checks.nonfinite.before(out, instruction, tests);
        }
        checks.prepare_for(out, node, instruction);
        if let Some(&guard) = exits.get(&position) {
            checks.watchdog.tell_release(out, guard);
        }
        if let Some(found) = loops.get(&position) {
            checks.watchdog.watch(out, instruction, found);
        }
        tensors::check(out, instruction, &mut skipped_to);
        if let Some(counter) = &counter {
            counter.count_accesses(out, position, instruction, &mut skipped_to);
            if instruction.opcode == Opcode::Call {
                checks.calls.pass_to_callees(Some(counter.rows_of_callee(out, position)));
            }
        }
        checks.indices.check(out, instruction);
        checks.indices.repeat(out, instruction);
        if let Some(tests) = float_tests {
            checks.nonfinite.store(out, instruction, tests);
        }
        next += parking::around(out, instruction, |out| checks.write(out, node, instruction, &body[next..]))?;
        if let Some(tests) = float_tests {
            checks.nonfinite.after(out, instruction, tests);
        }
        checks.indices.restart(out, instruction);
        checks.races.close_batches(instruction);
        if skipped_to.is_some() || out.is_segment_full() {
            checks.end_segment(out);
        }
        if let Some(label) = skipped_to {
            out.code.place(label);
        }
        if let Some(lockstep) = &mut lockstep {
            lockstep.after(out, instruction);
        }
    }
    if let Some(counter) = &counter {
        counter.count_run(out, body.len(), None);
    }
    if let Some(lockstep) = &lockstep {
        lockstep.finish(out);
    }
    checks.end_segment(out);
    checks.bounds.finish(out);
    checks.watchdog.finish(out);
    if original.is_kernel {
        let pointers = out.shared.instrumented.arguments.len();
        out.code.function[out.launch_argument].size = abi::launch_argument_bytes(pointers) as u64;
    }
    let tells_frequencies = frequencies::are_worth_telling(out.shared, out.code.statement_count());
    out.shared.with_frequencies.extend(tells_frequencies.then_some(id));
    Ok(emitter.code.finish(tells_frequencies))
}

impl<'a> Checks<'a> {
    fn start(&mut self, out: &mut Emitter<'a, '_>) {
        tensors::add_parameter(out);
        parking::start(out);
        self.calls.track_recursion(out);
        self.watchdog.tell_start(out);
        out.in_part(Part::Prologue, |out| {
            if self.races.start_stamp(out) | self.undefined.poison_variables(out) {
                // The poison must not land on what a bulk copy brings.
                if out.shared.plan.ordering.graph.instructions().any(|(_, it)| is_bulk_copy(it)) {
                    emit!(out.code, "fence.proxy.async");
                }
                emit!(out.code, "bar.sync", 0_i64);
            }
        });
        self.calls.pass_to_callees(self.races.hidden_argument());
    }

    fn end_segment(&mut self, out: &mut Emitter<'a, '_>) {
        out.kept_words = 0;
        self.undefined.end_segment(out);
        self.races.end_segment(out);
        self.nonfinite.end_segment(out);
    }

    fn check_bounds(&mut self, out: &mut Emitter<'a, '_>, group: &Group<'_>, skipped_to: &mut Option<LabelId>) {
        let (instruction, access) = &group.members[0];
        out.code.location = instruction.location;
        // A skipped access is a segment of its own, so that all of its work is skipped with it.
        if out.shared.options.keep_going {
            self.end_segment(out);
        }
        let Some(planned) = self.bounds.plan(out, group) else { return };
        self.indices.check(out, instruction);
        // An undefined address is the cause, and has to be reported before the check ends the thread.
        if matches!(access.address.base, Base::Register(base) if self.undefined.follows(base)) {
            self.undefined.check_address(out, instruction, access);
            self.end_segment(out);
        }
        self.bounds.check(out, group, planned, skipped_to);
    }

    /// Ends the segment if the instruction leaves it, or may let another thread go on.
    fn prepare_for(&mut self, out: &mut Emitter<'a, '_>, node: Node, instruction: &Instruction) {
        let plan = out.shared.plan;
        let role = plan.ordering.role(node);
        self.races.record_accesses(out, node, instruction);
        self.printf.check(out, &mut self.undefined, instruction);
        if let Some(guard) = instruction.guard
            && instruction.opcode == Opcode::Bra
        {
            let kind = self.printf.use_in(instruction);
            self.undefined.check_use(out, instruction, kind, &[Operand::Register(guard.predicate)]);
        }
        let tells_others = role.release != ReleaseScope::None || (role.publishes && plan.has_acquires);
        if instruction.transfers_control()
            || role.is_block_barrier
            || role.is_warp_operation
            || tells_others
            || is_bulk_copy(instruction)
        {
            self.end_segment(out);
        }
        if plan.only_watches && matches!(instruction.opcode, Opcode::Ret | Opcode::Exit) {
            self.undefined.note_if_dirty(out, instruction);
        }
    }

    /// Returns how many of the statements `after` the instruction it has written with it.
    fn write(
        &mut self,
        out: &mut Emitter<'a, '_>,
        node: Node,
        instruction: &'a Instruction,
        after: &'a [Statement],
    ) -> Result<usize, Refusal> {
        let role = out.shared.plan.ordering.role(node);
        if instruction.opcode == Opcode::St {
            self.undefined.check_escape(out, instruction);
        }
        match instruction.opcode {
            Opcode::Call => {
                let loads = self.calls.call(out, instruction, after)?;
                for written in after[..loads].iter().filter_map(Statement::instruction).chain([instruction]) {
                    self.undefined.pass_taints(out, written);
                }
                return Ok(loads);
            }
            Opcode::St if self.calls.hold_argument(out, instruction) => {}
            Opcode::Trap => self.calls.trap(out, instruction),
            _ if role.is_block_barrier => {
                out.only_if(instruction.guard, |out| self.block_barrier(out, node, instruction))?
            }
            _ if role.is_warp_operation => {
                out.only_if(instruction.guard, |out| self.warp_operation(out, instruction))?
            }
            _ => {
                let (prepared, ends_segment) = self.undefined.prepare(out, instruction);
                if ends_segment {
                    self.end_segment(out);
                }
                self.undefined.copy_following_values(out, instruction, &prepared)?;
            }
        }
        Ok(0)
    }

    fn block_barrier(&mut self, out: &mut Emitter<'a, '_>, node: Node, original: &Instruction) -> Result<(), Refusal> {
        let instruction = Instruction { guard: None, ..original.clone() };
        self.races.advance_stamp(out, original, true);
        self.undefined.pass_taints(out, &instruction);
        self.end_segment(out);
        sync::block_barrier(out, node, instruction, &mut self.attendance)
    }

    fn warp_operation(&mut self, out: &mut Emitter<'a, '_>, original: &Instruction) -> Result<(), Refusal> {
        let (plan, mut instruction) = (out.shared.plan, Instruction { guard: None, ..original.clone() });
        let mask = member_mask(original).map(|mask| sync::checked_mask(out, original, mask));
        if let Some((mask, place)) = mask.as_ref().zip(instruction.operands.last_mut()) {
            *place = mask.clone();
        }
        self.races.advance_stamp(out, &instruction, false);
        let is_followed = |value| plan.follows_loads || plan.follows_shuffles || self.undefined.may_be_spoiled(value);
        match mask {
            Some(mask) if is_shuffle(original) && is_followed(&original.operands[1]) => {
                self.undefined.follow_shuffle(out, original, &mask);
            }
            _ => self.undefined.pass_taints(out, &instruction),
        }
        out.copy(&instruction)?;
        if original.guard.is_some() {
            self.end_segment(out);
        }
        Ok(())
    }
}
