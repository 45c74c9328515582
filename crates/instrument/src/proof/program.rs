//! The part of a kernel that decides where its threads touch some memory, as basic blocks.

use super::Premises;
use super::value::{self, Operation, UNKNOWN, Value};
use crate::analysis::conflicts::memory_of;
use crate::analysis::formulas::{EXTENTS, INDICES};
use crate::analysis::ordering::{Ordering, strength};
use crate::analysis::taint::closure;
use crate::extract::KERNEL;
use crate::{Memory, Strength};
use findings::{AccessKind, Dim3};
use ptx::{Base, Control, Function, Guard, Instruction, Modifier, Module, Opcode, Operand};
use ptx::{RegisterId, Space, Special, Statement, Symbol};
use ptx_analysis::Definitions;
use ptx_analysis::access::{Access, accesses};
use ptx_analysis::arguments::loaded_arguments;
use ptx_analysis::dependence::Dependents;
use ptx_analysis::graph::{Direction, Graph};
use ptx_analysis::origins::{Origins, Root};
use std::ops::Range;

/// The accesses that are of interest.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus<'f> {
    Shared,
    /// To these objects, in a launch with this grid. Barriers do not count then.
    Global(&'f [Memory], Dim3),
}

pub struct Program<'a> {
    /// Control leaves the last one only to end.
    pub blocks: Vec<Block<'a>>,
    pub sites: Vec<Site>,
    /// Each with its size. All dynamic shared memory is one.
    pub objects: Vec<(Memory, u32)>,
    /// The width of each register. The last is [`Program::warp_barriers`].
    pub widths: Vec<u32>,
    /// The bytes of the arguments that it depends on.
    pub arguments: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Block<'a> {
    pub steps: Vec<(Option<Guard>, Step<'a>)>,
    /// Unless this holds, control goes on to the next block.
    pub guard: Option<Guard>,
    /// Where control may go otherwise. None if the thread ends.
    pub targets: Vec<usize>,
    /// The way to the target leads through a barrier of the whole block.
    pub is_barrier: bool,
    /// The registers that may be read before they are written, from its start on.
    pub live: Vec<RegisterId>,
}

pub enum Step<'a> {
    Copy(RegisterId, Source),
    Compute(RegisterId, Operation<'a>, [Source; 3]),
    /// A site, and the base and the offset of its address.
    Touch(usize, Source, i64),
    /// With its mask.
    WarpBarrier(Source),
}

#[derive(Clone, Copy)]
pub enum Source {
    Register(RegisterId),
    Fixed(Value),
    /// The thread's index along an axis.
    Index(usize),
    Lane,
    /// The start and the length of its bytes, and its value.
    Argument(usize, usize, Value),
}

/// An access that may touch the memory of interest.
pub struct Site {
    /// Absent unless it is the kernel's own and its space is known.
    pub line: Option<u32>,
    pub access: Access,
    pub strength: Strength,
    /// The object that the check of bounds keeps it in.
    pub confined_to: Option<u16>,
}

impl Site {
    pub fn writes(&self) -> bool {
        self.access.kind != AccessKind::Read
    }
}

struct Decoder<'a, 'p> {
    module: &'a Module,
    kernel: &'a Function,
    definitions: &'p Definitions<'a>,
    premises: &'p Premises,
    focus: Focus<'p>,
    /// Without one, a generic access of unknown origin cannot reach shared memory.
    has_generic_addresses: bool,
    sites: Vec<Site>,
    objects: Vec<(Memory, u32)>,
}

impl<'a> Program<'a> {
    /// Only the kernel itself may have block barriers. `argument` gives the value of some bytes of the arguments, or
    /// `None` if they are to count as data.
    pub fn of(
        module: &'a Module,
        ordering: &Ordering<'_>,
        premises: &Premises,
        focus: Focus<'_>,
        argument: impl Fn(Range<usize>) -> Option<Value>,
    ) -> Program<'a> {
        let kernel = &module[KERNEL];
        let (definitions, graph) = (Definitions::of(kernel), Graph::within(kernel));
        let origins = Origins::of(module, kernel, &definitions);
        let makes_generic = |it: &Instruction| it.opcode == Opcode::Cvta && it.space() == Some(Space::Shared);
        let has_generic_addresses = ordering.graph.instructions().any(|(_, it)| makes_generic(it));
        let globals = if let Focus::Global(objects, _) = focus { objects } else { &[] };
        let (sites, objects) = (Vec::new(), globals.iter().map(|object| (object.clone(), u32::MAX)).collect());
        let mut decoder = Decoder {
            module,
            kernel,
            definitions: &definitions,
            premises,
            focus,
            has_generic_addresses,
            sites,
            objects,
        };
        let called_sites = decoder.add_sites_of_callees();
        let warp_barriers = RegisterId(kernel.registers.len() as u32);
        let is_data = |it: &Instruction| match loaded_arguments(kernel, &definitions, it) {
            Some(loaded) => loaded.into_iter().any(|(_, bytes)| argument(bytes).is_none()),
            None => Operation::of(it).is_none(),
        };
        let data = Dependents::of(kernel, is_data);

        let body = kernel.body.as_deref().unwrap_or_default();
        let is_barrier = |position| focus == Focus::Shared && ordering.role(position).is_block_barrier;
        let ends_block = |position: usize| {
            let leaves = |it: &Instruction| !matches!(it.effects().control, Control::Next | Control::Call);
            body[position].instruction().is_some_and(leaves) || is_barrier(position)
        };
        let is_start = |&position: &usize| {
            position == 0 || ends_block(position - 1) || matches!(body.get(position), Some(Statement::Label(_)))
        };
        let starts: Vec<_> = (0..body.len()).filter(is_start).chain([body.len()]).collect();
        let mut blocks = Vec::new();
        for (index, span) in starts.windows(2).enumerate() {
            let mut block = Block { targets: vec![index + 1], ..Block::default() };
            for instruction in body[span[0]..span[1]].iter().filter_map(Statement::instruction) {
                let mut steps = decoder.touches(kernel, &origins, instruction);
                if instruction.opcode == Opcode::Call {
                    steps.push(Step::Copy(warp_barriers, Source::Fixed(UNKNOWN)));
                    steps.extend(called_sites.clone().map(|site| Step::Touch(site, Source::Fixed(UNKNOWN), 0)));
                }
                steps.extend(decoder.computation(instruction, &data, &argument));
                block.steps.extend(steps.into_iter().map(|step| (instruction.guard, step)));
            }
            let last = span[1] - 1;
            if let Some(instruction) = body[last].instruction().filter(|_| ends_block(last)) {
                (block.guard, block.is_barrier) = (instruction.guard, is_barrier(last));
                // The graph's first way out of a guarded instruction is the one past it.
                let ways = &graph.next(last, Direction::Forward)[usize::from(block.guard.is_some())..];
                block.targets = ways.iter().map(|&way| starts.partition_point(|&start| start < way)).collect();
            }
            blocks.push(block);
        }
        blocks.push(Block::default());
        let widths = kernel.registers.iter().map(|it| it.ty.bits()).chain([64]).collect();
        let Decoder { sites, objects, .. } = decoder;
        let mut program = Program { blocks, sites, objects, widths, arguments: Vec::new() };
        program.slice();
        program.find_live_registers();
        program
    }

    /// A register of ours, which counts the barriers of the whole warp since the latest one of the block.
    pub fn warp_barriers(&self) -> RegisterId {
        RegisterId(self.widths.len() as u32 - 1)
    }

    pub fn registers_at_entry(&self) -> Vec<Value> {
        self.blocks[0].live.iter().map(|&it| if it == self.warp_barriers() { Value::of(0) } else { UNKNOWN }).collect()
    }

    /// Drops the steps that no address and no branch depends on.
    fn slice(&mut self) {
        let (mut needed, mut inputs) = (vec![self.warp_barriers()], vec![Vec::new(); self.widths.len()]);
        for block in &self.blocks {
            needed.extend(block.guard.map(|guard| guard.predicate));
            for (guard, step) in &block.steps {
                let list = step.result().map_or(&mut needed, |result| &mut inputs[result.index()]);
                list.extend(step.reads(*guard));
            }
        }
        let is_needed = closure(needed, &inputs);
        for block in &mut self.blocks {
            block.steps.retain(|(_, step)| step.result().is_none_or(|result| is_needed[result.index()]));
            for (_, step) in &block.steps {
                if let &Step::Copy(_, Source::Argument(start, length, _)) = step {
                    self.arguments.push(start..start + length);
                }
            }
        }
        self.arguments.sort_by_key(|bytes| (bytes.start, bytes.end));
        self.arguments.dedup();
    }

    fn find_live_registers(&mut self) {
        let count = self.blocks.len();
        let (mut readers, mut writers) = (vec![Vec::new(); self.widths.len()], vec![Vec::new(); self.widths.len()]);
        let mut predecessors = vec![Vec::new(); count];
        for (index, block) in self.blocks.iter().enumerate() {
            for next in block.targets.iter().copied().chain(block.guard.map(|_| index + 1)) {
                predecessors[next].push(index);
            }
            let steps = block.steps.iter().map(|(guard, step)| (step.reads(*guard), step.result(), guard.is_none()));
            let end = (block.guard.iter().map(|it| it.predicate).collect(), None, false);
            for (reads, result, is_certain) in steps.chain([end]) {
                for read in reads.into_iter().filter(|it: &RegisterId| writers[it.index()].last() != Some(&index)) {
                    readers[read.index()].push(index);
                }
                if let Some(result) = result.filter(|_| is_certain) {
                    writers[result.index()].push(index);
                }
            }
        }
        readers[self.warp_barriers().index()] = (0..count).collect();
        for (register, (mut pending, writers)) in (0..).map(RegisterId).zip(readers.into_iter().zip(writers)) {
            while let Some(index) = pending.pop() {
                if self.blocks[index].live.last() != Some(&register) {
                    self.blocks[index].live.push(register);
                    pending.extend(predecessors[index].iter().filter(|it| writers.binary_search(it).is_err()));
                }
            }
        }
    }
}

impl Step<'_> {
    fn result(&self) -> Option<RegisterId> {
        match *self {
            Step::Copy(result, _) | Step::Compute(result, ..) => Some(result),
            Step::Touch(..) | Step::WarpBarrier(_) => None,
        }
    }

    fn reads(&self, guard: Option<Guard>) -> Vec<RegisterId> {
        let sources = match self {
            Step::Compute(_, _, sources) => sources,
            Step::Copy(_, source) | Step::Touch(_, source, _) | Step::WarpBarrier(source) => {
                std::slice::from_ref(source)
            }
        };
        let registers = sources.iter().filter_map(|it| if let Source::Register(it) = it { Some(*it) } else { None });
        registers.chain(guard.map(|guard| guard.predicate)).collect()
    }
}

impl<'a> Decoder<'a, '_> {
    /// Their addresses are not followed, and any call may lead to any of them.
    fn add_sites_of_callees(&mut self) -> Range<usize> {
        for function in &self.module.functions[1..] {
            let definitions = Definitions::of(function);
            let origins = Origins::of(self.module, function, &definitions);
            for instruction in function.instructions() {
                self.touches(function, &origins, instruction);
            }
        }
        0..self.sites.len()
    }

    fn touches(&mut self, function: &Function, origins: &Origins<'_>, instruction: &Instruction) -> Vec<Step<'a>> {
        let mut steps = Vec::new();
        for access in accesses(instruction).unwrap_or_default() {
            let root = origins.provenance(access.address.base).root;
            let Some(memory) = memory_of(self.module, function, root, access.space) else { continue };
            let line = Some(instruction.ptx_line).filter(|_| function.is_kernel && memory != Memory::Any);
            let confined_to = match self.focus {
                Focus::Global(objects, _) if objects.contains(&memory) => self.object(memory),
                Focus::Global(..) => continue,
                Focus::Shared if !memory.may_be_shared() || memory == Memory::Any && !self.has_generic_addresses => {
                    continue;
                }
                Focus::Shared if matches!(root, Some(Root::Variable(_))) && self.premises.checks_bounds => {
                    self.object(memory)
                }
                Focus::Shared => None,
            };
            let base = match access.address.base {
                Base::Register(register) => Source::Register(register),
                Base::Symbol(symbol) if function.is_kernel && access.space.is_some() => self.address_of(symbol, 0),
                _ => Source::Fixed(UNKNOWN),
            };
            steps.push(Step::Touch(self.sites.len(), base, access.address.offset));
            self.sites.push(Site { line, access, strength: strength(instruction), confined_to });
        }
        steps
    }

    fn object(&mut self, memory: Memory) -> Option<u16> {
        if let Some(known) = self.objects.iter().position(|(it, _)| *it == memory) {
            return known.try_into().ok();
        }
        let size = match memory {
            Memory::SharedVariable { size, .. } => size.try_into().ok()?,
            Memory::DynamicShared => self.premises.dynamic_shared,
            _ => return None,
        };
        self.objects.push((memory, size.min(value::SMALL_OFFSET as u32)));
        (self.objects.len() - 1).try_into().ok()
    }

    /// If these bytes of the arguments point to one of the objects.
    fn pointer_in(&self, bytes: &Range<usize>) -> Option<Source> {
        let is_there = |(memory, _): &(Memory, u32)| match *memory {
            Memory::Argument { parameter, offset } => {
                let start = self.kernel.parameter_layout()[parameter as usize].start + offset as usize;
                *bytes == (start..start + 8)
            }
            _ => false,
        };
        let object = self.objects.iter().position(is_there)? as u16;
        let base = Some(value::Base { object, aligned_bits: 0, space: Some(Space::Global) });
        Some(Source::Fixed(Value { base, ..Value::of(0) }))
    }

    fn address_of(&mut self, symbol: Symbol, offset: i64) -> Source {
        let mut value = || {
            let variable = self.module.variable_of(self.kernel, symbol)?;
            let object = self.object(memory_of(self.module, self.kernel, Some(Root::Variable(symbol)), None)?)?;
            let aligned_bits = variable.align.max(1).ilog2().min(31) as u8;
            let base = Some(value::Base { object, aligned_bits, space: Some(variable.space) });
            Some(Value { base, ..Value::of(offset as u64) }.truncated(64))
        };
        Source::Fixed(value().unwrap_or(UNKNOWN))
    }

    fn source(&mut self, operand: &Operand) -> Source {
        let axis = |special| INDICES.iter().position(|&it| it == special);
        let extent = |special| EXTENTS.iter().position(|&it| it == special);
        match (operand, self.focus) {
            (&Operand::Register(register), _) => Source::Register(register),
            (&Operand::Int(number), _) => Source::Fixed(Value::of(number as u64)),
            (&Operand::Symbol { symbol, offset }, _) => self.address_of(symbol, offset),
            (&Operand::Special(Special::Laneid), _) => Source::Lane,
            (&Operand::Special(it), _) if let Some(axis @ 0..3) = axis(it) => Source::Index(axis),
            (&Operand::Special(it), _) if let Some(axis @ 0..3) = extent(it) => {
                Source::Fixed(Value::of(self.premises.block[axis].into()))
            }
            (&Operand::Special(it), Focus::Global(_, grid)) if let Some(axis) = axis(it) => {
                let (mut steps, last) = ([0; 4], grid[axis - 3].saturating_sub(1));
                (steps[axis - 3], steps[3]) = (last.min(1), last);
                Source::Fixed(Value { steps, ..Value::of(0) })
            }
            (&Operand::Special(it), Focus::Global(_, grid)) if let Some(axis) = extent(it) => {
                Source::Fixed(Value::of(grid[axis - 3].into()))
            }
            _ => Source::Fixed(UNKNOWN),
        }
    }

    fn computation(
        &mut self,
        instruction: &'a Instruction,
        data: &Dependents,
        argument: impl Fn(Range<usize>) -> Option<Value>,
    ) -> Vec<Step<'a>> {
        if let (Some(loaded), Some(ty)) =
            (loaded_arguments(self.kernel, self.definitions, instruction), instruction.ty())
        {
            let copy = |(result, bytes): (RegisterId, Range<usize>)| {
                let value = argument(bytes.clone()).unwrap_or(UNKNOWN).extended(ty);
                Step::Copy(result, self.pointer_in(&bytes).unwrap_or(Source::Argument(bytes.start, bytes.len(), value)))
            };
            return loaded.into_iter().map(copy).collect();
        }
        let inputs = instruction.inputs();
        // A comparison with data is rarely decided, and would keep the counters of most loops in the slice.
        let is_hopeless = instruction.opcode == Opcode::Setp && inputs.iter().any(|it| data.includes(it));
        match (instruction.result(), Operation::of(instruction), inputs) {
            (None, _, [mask]) if instruction.opcode == Opcode::Bar && instruction.has(Modifier::Warp) => {
                vec![Step::WarpBarrier(self.source(mask))]
            }
            (Some(&Operand::Register(result)), Some(operation), _) if !is_hopeless => {
                let sources = [0, 1, 2].map(|at| self.source(inputs.get(at).unwrap_or(&Operand::Int(0))));
                vec![Step::Compute(result, operation, sources)]
            }
            _ => {
                let mut steps = Vec::new();
                instruction.for_each_result(&mut |result| steps.push(Step::Copy(result, Source::Fixed(UNKNOWN))));
                steps
            }
        }
    }
}
