//! Walks one function, and lets each check add its code.

use super::bounds::BoundsState;
use super::calls::Recursion;
use super::code::{Code, Part, in_variable, variable};
use super::races::Stamp;
use super::segments::Segment;
use super::taints::Taints;
use super::watchdog::Watchdog;
use super::{Shared, groups};
use crate::analysis::flow::{Definitions, leaves};
use crate::analysis::graph::Node;
use crate::analysis::loops::loops;
use crate::analysis::origins::Origins;
use crate::analysis::taint::followed;
use crate::{Refusal, Site, SiteKind, abi};
use findings::{DeviceFrame, DevicePlace, UseKind};
use ptx::{
    Function, FunctionId, Guard, Instruction, LocalId, LocationId, Opcode, Operand, Parameter, RegisterId, Space,
    Statement, Symbol,
};

pub struct Rewriter<'a, 's> {
    pub shared: &'s mut Shared<'a>,
    pub id: FunctionId,
    pub original: &'a Function,
    pub definitions: &'s Definitions<'a>,
    pub origins: &'s Origins<'s>,
    pub code: Code,
    /// A kernel's launch argument, or the first word of it, which every other function is passed.
    pub launch_argument: LocalId,
    /// The latest location that is a real line.
    last_line: Option<LocationId>,
    pub bounds: BoundsState,
    pub watchdog: Option<Watchdog>,
    pub recursion: Option<Recursion>,
    pub held_arguments: Vec<(&'a Instruction, Instruction)>,
    pub stamp: Option<Stamp>,
    pub epoch_mask: Option<RegisterId>,
    pub taints: Taints,
    pub segment: Segment,
}

pub fn rewrite(shared: &mut Shared<'_>, id: FunctionId) -> Result<Function, Refusal> {
    let original = &shared.module[id];
    let body = original.body.as_deref().unwrap_or_default();
    let definitions = Definitions::of(original);
    let origins = Origins::of(shared.module, original, &definitions);
    let loops = loops(original, &definitions, &origins);
    let mut groups = groups::plan(shared, original, &origins).into_iter().peekable();

    let mut code = Code::new(original);
    let bytes = variable("__warpgrind_launch", Space::Param, 8, 8);
    let word = ptx::Variable { ty: ptx::Type::B64, is_array: false, ..bytes.clone() };
    let launch_argument = code.function.add_variable(if original.is_kernel { bytes } else { word });
    code.function.params.push(Parameter::Variable(launch_argument));
    let (definitions, bounds) = (&definitions, BoundsState::default());
    let taints = Taints::new(
        followed(original, shared.plan.follows_loads, shared.plan.follows_shuffles),
        shared.plan.only_watches,
    );
    let mut rewriter = Rewriter {
        shared,
        id,
        original,
        definitions,
        origins: &origins,
        code,
        launch_argument,
        last_line: None,
        bounds,
        watchdog: None,
        recursion: None,
        held_arguments: Vec::new(),
        stamp: None,
        epoch_mask: None,
        taints,
        segment: Segment::default(),
    };
    rewriter.track_recursion();
    rewriter.tell_start();
    let exits = loops.values().filter_map(|found| found.waits.as_ref()).flatten();
    let exits: rustc_hash::FxHashMap<_, _> = exits.copied().collect();
    rewriter.in_part(Part::Prologue, |it| {
        if it.start_stamp() | it.poison_variables() {
            emit!(it.code, "bar.sync", 0_i64);
        }
    });

    let mut statements = body.iter().enumerate();
    while let Some((position, statement)) = statements.next() {
        let mut skipped_to = None;
        while let Some(group) = groups.next_if(|group| group.position == position) {
            rewriter.code.location = group.members[0].0.location;
            // A skipped access is a segment of its own, so that all of its work is skipped with it.
            if rewriter.shared.options.keep_going {
                rewriter.end_segment();
            }
            rewriter.check(&group, &mut skipped_to);
        }
        let Statement::Instruction(instruction) = statement else {
            if matches!(statement, Statement::Label(_)) {
                rewriter.end_segment();
            }
            rewriter.code.push(statement.clone());
            continue;
        };
        let node = rewriter.shared.plan.ordering.graph.node(id, position);
        rewriter.code.location = instruction.location;
        rewriter.last_line = instruction.location.filter(|&it| original[it].line > 0).or(rewriter.last_line);
        let synchronises = rewriter.prepare_for(node, instruction);
        if let Some(&guard) = exits.get(&position) {
            rewriter.tell_release(guard);
        }
        if let Some(found) = loops.get(&position) {
            rewriter.watch(instruction, found);
        }
        match instruction.opcode {
            Opcode::Call => statements.by_ref().take(rewriter.call(instruction, &body[position + 1..])?).for_each(drop),
            Opcode::St if rewriter.hold_argument(instruction) => {}
            Opcode::Trap => rewriter.trap(instruction),
            _ if synchronises => rewriter.synchronise(node, instruction)?,
            _ => rewriter.copy_following_values(instruction)?,
        }
        rewriter.close_batches(instruction);
        if skipped_to.is_some() || rewriter.is_segment_full() {
            rewriter.end_segment();
        }
        skipped_to.into_iter().for_each(|label| rewriter.code.place(label));
    }
    Ok(rewriter.finish())
}

impl Rewriter<'_, '_> {
    /// Ends the segment if the instruction leaves it, or may let another thread go on.
    /// Returns whether it is a block barrier or a warp operation.
    fn prepare_for(&mut self, node: Node, instruction: &Instruction) -> bool {
        let plan = self.shared.plan;
        let role = plan.ordering.role(node);
        self.record_accesses(node, instruction);
        if let Some(guard) = instruction.guard.filter(|_| instruction.opcode == Opcode::Bra) {
            self.check_use(instruction, UseKind::Branch, &[Operand::Register(guard.predicate)]);
        }
        let synchronises = role.is_block_barrier || role.is_warp_operation;
        let tells_others = role.release != crate::Reach::None || (role.signals && plan.has_listeners);
        if leaves(instruction) || synchronises || tells_others {
            self.end_segment();
        }
        if plan.only_watches && matches!(instruction.opcode, Opcode::Ret | Opcode::Exit) {
            self.note_if_dirty(instruction);
        }
        synchronises
    }

    /// Writes code that is jumped over unless the guard holds.
    pub fn only_if<T>(&mut self, guard: Option<Guard>, write: impl FnOnce(&mut Self) -> T) -> T {
        let Some(guard) = guard else { return write(self) };
        let skipped = self.code.label();
        emit!(self.code, if Some(Guard { negated: !guard.negated, ..guard }); "bra", skipped);
        let result = write(self);
        self.code.place(skipped);
        result
    }

    fn finish(mut self) -> Function {
        self.end_segment();
        self.finish_bounds();
        self.finish_watchdog();
        if self.original.is_kernel {
            let pointers = self.shared.twin.arguments.len();
            self.code.function[self.launch_argument].size = abi::launch_argument_bytes(pointers) as u64;
        }
        self.code.finish()
    }

    /// Runs `write` with another part of the body as the one that grows.
    pub fn in_part<T>(&mut self, part: Part, write: impl FnOnce(&mut Self) -> T) -> T {
        let previous = std::mem::replace(&mut self.code.part, part);
        let result = write(self);
        self.code.part = previous;
        result
    }

    /// Loaded at each use, which in a kernel costs no register.
    pub fn context(&mut self) -> RegisterId {
        value!(self.code, B64, "ld.param.b64", in_variable(Symbol::Local(self.launch_argument), 0))
    }

    pub fn state(&mut self) -> RegisterId {
        value!(self.code, B64, "ld.const.b64", in_variable(Symbol::Variable(self.shared.support.links), 0))
    }

    pub fn frames(&self, instruction: &Instruction) -> Vec<DeviceFrame> {
        let (module, function) = (self.shared.module, self.original);
        let location = instruction.location.filter(|&it| function[it].line > 0).or(self.last_line);
        let frames = location.into_iter().flat_map(|location| module.frames(function, location));
        let frame = |it: ptx::Frame<'_>| DeviceFrame {
            function: it.function.to_owned(),
            file: Some(it.file.to_owned()),
            line: it.line,
            column: it.column,
        };
        let mut frames: Vec<_> = frames.map(frame).collect();
        if frames.is_empty() {
            frames.push(DeviceFrame { function: function.name.clone(), ..DeviceFrame::default() });
        }
        frames
    }

    /// `shape` is the start of the site's row, which `support.ptx` describes.
    pub fn add_site(&mut self, instruction: &Instruction, kind: SiteKind, shape: &[i32]) -> i64 {
        let site = self.shared.reserve_sites(1);
        self.set_site(site, instruction, kind, shape);
        site as i64
    }

    pub fn set_site(&mut self, site: usize, instruction: &Instruction, kind: SiteKind, shape: &[i32]) {
        let (module, function, frames) = (self.shared.module, self.original, self.frames(instruction));
        let (ptx_line, instruction) = (instruction.ptx_line, module.show(function, instruction).to_string());
        self.shared.twin.sites[site] = Site { place: DevicePlace { frames, ptx_line, instruction }, kind };
        let row = self.shared.site_rows[site * abi::SITE_BYTES as usize..].as_chunks_mut().0;
        row.iter_mut().zip(shape).for_each(|(place, word)| *place = word.to_le_bytes());
    }

    pub fn refuse<T>(&self, instruction: &Instruction) -> Result<T, Refusal> {
        Err(Refusal::Instruction(self.shared.module.show(self.original, instruction).to_string()))
    }
}
