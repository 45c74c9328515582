//! Calls and returns.

use super::Context;
use super::group::{Group, Path, Status};
use crate::code::{Op, Program};
use crate::exec::{Frame, Registers, Write};
use crate::lanes::Lanes;
use crate::launch::Failure;
use crate::observer::Violation;
use findings::Fault;
use findings::UseKind;

const CALL_COST: u64 = 150;
/// Between frames, so that a small overrun whose origin was lost does not land in another call's variables.
const FRAME_GAP: u32 = 16;
const RETURN_ADDRESS_BYTES: u64 = 8;

impl Group {
    /// Sets up a call whose local variables start at or after `frame.local_start`. Its registers have no values yet.
    #[inline(always)]
    pub(super) fn open_frame(&mut self, program: &Program, mut frame: Frame) -> usize {
        let routine = &program.routines[frame.routine as usize];
        if routine.local_bytes > 0 {
            frame.local_start = (frame.local_start + FRAME_GAP).next_multiple_of(routine.local_align.max(FRAME_GAP));
        }
        frame.local_end = frame.local_start + routine.local_bytes;
        if routine.local_bytes > 0 {
            self.state.claim_local(frame.local_start..frame.local_end, &frame.lanes);
        }
        let index = self.free_frames.pop().unwrap_or(self.frames.len());
        match self.frames.get_mut(index) {
            Some(free) => *free = frame,
            None => self.frames.push(frame),
        }
        self.registers.resize_with(self.registers.len().max(index + 1), Registers::default);
        self.registers[index].reset(routine, self.state.warp_count());
        index
    }

    pub(super) fn vacate(&mut self, frame: usize, lanes: Lanes) {
        self.frames[frame].lanes &= !lanes;
        if self.frames[frame].lanes.is_empty() && frame != 0 {
            self.free_frames.push(frame);
        }
    }

    pub(super) fn call(&mut self, context: &mut Context<'_>, mut path: Path, op: &Op, direct: Option<u32>) {
        let (launch, program) = (context.launch, &*context.launch.program);
        context.worker_state.cost += CALL_COST;
        let Some(callee) = direct.or_else(|| self.indirect_callee(context, &mut path, op)) else { return };
        let (routine, caller, site) = (&program.routines[callee as usize], self.frames[path.frame], self.site(&path));
        // The compiler reserves room for any chain of direct calls, so only the others can overflow.
        let mut unplanned_stack = caller.unplanned_stack;
        if direct.is_none() || unplanned_stack > 0 || routine.is_recursive {
            // Not every value that outlives the call is spilled, so this errs on the low side.
            let saved_registers = program
                .live_slots(&program.routines[caller.routine as usize], path.pc + 1)
                .iter()
                .map(|word| word.count_ones());
            unplanned_stack +=
                u64::from(routine.local_bytes) + RETURN_ADDRESS_BYTES + 2 * u64::from(saved_registers.sum::<u32>());
            let is_planned = direct.is_some() && caller.unplanned_stack == 0;
            if !is_planned && !self.exec(context, &path).stack_fits(unplanned_stack, caller.depth + 1) {
                return self.retire(context, path.frame, path.lanes);
            }
        }
        let site_shift =
            *context.worker_state.site_shifts.entry((site, callee)).or_insert_with(|| program.site_shift(site, callee));
        let frame = Frame {
            routine: callee,
            caller: Some((path.frame, path.pc)),
            lanes: path.lanes,
            depth: caller.depth + 1,
            site_shift,
            local_start: caller.local_end,
            local_end: 0,
            unplanned_stack,
        };
        let frame = self.open_frame(&launch.program, frame);
        self.registers[frame].initialise(routine);
        let [outer, inner] =
            self.registers.get_disjoint_mut([path.frame, frame]).expect("a call has a frame of its own");
        let write = Write::new(&path.lanes, &context.worker_state.patterns);
        routine
            .parameters
            .iter()
            .zip(&op.sources)
            .for_each(|(&parameter, &argument)| inner.receive(parameter, outer, argument, &write));
        let entry = Path { lanes: path.lanes, frame, pc: routine.ops.start, status: Status::Ready };
        if !routine.unset.is_empty() {
            self.exec(context, &entry).leave_unset();
        }
        self.paths.push(entry);
    }

    /// Narrows `path` to the lanes that call the same function as its first. The rest will try again.
    fn indirect_callee(&mut self, context: &mut Context<'_>, path: &mut Path, op: &Op) -> Option<u32> {
        let pointer = *op.sources.last()?;
        let mut exec = self.exec(context, path);
        exec.use_value(pointer, UseKind::Branch);
        let (address, lanes) = exec.first_value(pointer);
        let callee = exec.launch.program.routine_by_address.get(&address).copied();
        if callee.is_none() {
            exec.fail(lanes, &Violation::BadCall { address }, Failure::Fault(Fault::InvalidPc));
            self.retire(context, path.frame, lanes);
        }
        self.park(context, path.ready_at(path.pc, path.lanes & !lanes));
        path.lanes = lanes;
        callee
    }

    pub(super) fn leave(&mut self, context: &mut Context<'_>, path: Path, op: &Op) {
        let program = &*context.launch.program;
        let (frame, call) = self.frames[path.frame].caller.expect("a kernel exits instead of returning");
        let back = Path { frame, pc: call + 1, ..path };
        self.vacate(path.frame, path.lanes);
        self.protect(program, &back);
        let [outer, inner] =
            self.registers.get_disjoint_mut([frame, path.frame]).expect("a call has a frame of its own");
        let write = Write::new(&path.lanes, &context.worker_state.patterns);
        program.ops[call as usize]
            .results
            .iter()
            .zip(&op.sources)
            .for_each(|(&result, &value)| outer.receive(result, inner, value, &write));
        self.park(context, back);
    }
}
