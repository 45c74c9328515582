//! Collects one function's ops in basic blocks, with as many registers as it likes.

use super::Unsupported;
use super::fresh::FreshRegisters;
use super::in_flight::FragmentRegisters;
use super::linker::Linker;
use super::parameters::Variables;
use crate::code::{DecodeMode, Kind, Op, OpClass, Probe, Reg, SourceRef, Value, Watch, Width};
use crate::module::Module;
use crate::simd::Function;
use findings::AccessKind;
use ptx::{Guard, Instruction, Opcode, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

/// Set in the slot of a constant until registers are allocated.
pub(super) const CONSTANT: u32 = 1 << 31;

/// The last op says where to go next.
#[derive(Default)]
pub(super) struct CodeBlock {
    pub ops: Vec<(Op, SourceRef)>,
    /// The block's position in the PTX, which the layout keeps where it can.
    pub rank: u32,
}

/// A function before layout and register allocation.
pub(super) struct Draft {
    pub blocks: Vec<CodeBlock>,
    pub entry: u32,
    pub widths: Vec<Width>,
    /// The first so many are the PTX's own.
    pub named_registers: u32,
    /// Registers that nothing writes. They hold the NaN to which the compiler has folded a variable that was never set.
    pub folded_unset: Vec<Reg>,
    pub constants: Vec<Value>,
    pub parameters: Vec<Reg>,
    /// The registers that keep their values from block to block.
    pub lasting: FxHashSet<u32>,
    pub local_bytes: u32,
    pub local_align: u32,
    pub local_arrays: Vec<std::ops::Range<u32>>,
    pub format_mismatches: Vec<(usize, findings::FormatMismatch)>,
    pub frame_offsets: FxHashMap<ptx::LocalId, u32>,
}

pub(super) struct Builder<'a> {
    pub module: &'a Module,
    pub linker: &'a mut Linker,
    pub function: &'a ptx::Function,
    pub draft: Draft,
    pub variables: Variables,
    pub return_block: u32,
    /// For each register, whether anything but float arithmetic reads it, and so could tell one NaN from another.
    pub bits_matter: Vec<bool>,
    /// Second halves of 128-bit registers, and the carry flag under `None`.
    pub extra_registers: FxHashMap<Option<ptx::RegisterId>, Reg>,
    pub fragment_registers: FragmentRegisters,
    /// Which operand of this instruction stands for a variable that was never set.
    pub folded_unset: Option<*const ptx::Operand>,
    constant_slots: FxHashMap<Value, u32>,
    /// `None` after an op that ends a block.
    current: Option<u32>,
    started_blocks: u32,
    source: SourceRef,
    /// The instructions since the last [`Kind::BasicBlock`].
    basic_block: Vec<SourceRef>,
}

/// With a `refusal`, the function does nothing but stop the run.
pub(super) fn draft(module: &Module, linker: &mut Linker, function: &ptx::Function, refusal: Option<String>) -> Draft {
    let draft = Draft {
        blocks: function.labels.iter().map(|_| CodeBlock::default()).collect(),
        entry: 0,
        widths: function.registers.iter().map(|register| Width::of_bits(register.ty.bits())).collect(),
        named_registers: function.registers.len() as u32,
        folded_unset: Vec::new(),
        constants: Vec::new(),
        parameters: Vec::new(),
        lasting: FxHashSet::default(),
        local_bytes: 0,
        local_align: 1,
        local_arrays: Vec::new(),
        format_mismatches: Vec::new(),
        frame_offsets: FxHashMap::default(),
    };
    let first_location = function.instructions().find_map(|instruction| instruction.location);
    let mut builder = Builder {
        module,
        fragment_registers: FragmentRegisters::of(function, &mut linker.fragment_registers),
        linker,
        function,
        draft,
        variables: Variables::default(),
        return_block: 0,
        bits_matter: super::float::registers_whose_bits_matter(function),
        extra_registers: FxHashMap::default(),
        folded_unset: None,
        constant_slots: FxHashMap::default(),
        current: None,
        started_blocks: 0,
        source: SourceRef { statement: 0, location: first_location },
        basic_block: Vec::new(),
    };
    builder.body(refusal);
    Draft { frame_offsets: builder.variables.frame_offsets, ..builder.draft }
}

impl Builder<'_> {
    fn body(&mut self, refusal: Option<String>) {
        (self.draft.entry, self.return_block) = (self.new_block(), self.new_block());
        self.start_block(self.draft.entry);
        self.prologue();
        if let Some(what) = refusal {
            return self.emit(Kind::Unsupported(what), &[], &[]);
        }
        let mut fresh = FreshRegisters::new(self.function);
        let definitions = ptx_analysis::Definitions::of(self.function);
        let maths_results = ptx_analysis::maths::maths_results(self.function, &definitions);
        for (index, statement) in (0..).zip(self.function.body.iter().flatten()) {
            match statement {
                Statement::Label(label) => {
                    self.end_basic_block(None);
                    fresh.pass_label(*label);
                    self.start_block(label.0);
                }
                Statement::Instruction(instruction) => {
                    // Line 0 is code that the compiler made up; the line before is the best to blame.
                    let location = instruction.location.filter(|&location| self.function[location].line != 0);
                    self.source = SourceRef { statement: index, location: location.or(self.source.location) };
                    self.count(instruction);
                    self.probe(Probe::Instruction);
                    for register in fresh.pass(index, instruction) {
                        let zero = self.constant(0, self.register(register).width);
                        self.copy(self.register(register), zero);
                    }
                    self.folded_unset = definitions.folded_unset(instruction).map(std::ptr::from_ref);
                    self.guarded(instruction);
                    if let Some(found) = maths_results.get(&index) {
                        self.watch_maths(found);
                    }
                }
                Statement::Pragma(_) => {}
            }
        }
        self.end_basic_block(None);
        self.start_block(self.return_block);
        self.epilogue();
    }

    /// A basic block ends wherever lanes can part, meet or leave.
    fn count(&mut self, it: &Instruction) {
        if self.linker.decode_mode == DecodeMode::Counted {
            self.basic_block.push(self.source);
            if ptx_analysis::graph::ends_basic_block(it) {
                self.end_basic_block(it.guard);
            }
        }
    }

    fn end_basic_block(&mut self, guard: Option<Guard>) {
        if !self.basic_block.is_empty() {
            let (instructions, is_negated) = (self.basic_block.drain(..).collect(), guard.is_some_and(|it| it.negated));
            let predicate = guard.map(|guard| self.register(guard.predicate));
            self.emit(Kind::BasicBlock { instructions, is_negated }, &[], predicate.as_slice());
        }
    }

    fn probe(&mut self, probe: Probe) {
        if self.linker.decode_mode == DecodeMode::Stepped {
            self.emit(Kind::Probe(probe), &[], &[]);
        }
    }

    /// A guard becomes a branch around the instruction, so no other op needs one.
    fn guarded(&mut self, instruction: &Instruction) {
        let after = instruction.guard.filter(|_| instruction.opcode != Opcode::Bra).map(|guard| {
            let (body, after) = (self.new_block(), self.new_block());
            self.branch_on(guard, body, after);
            self.start_block(body);
            after
        });
        if self.current.is_none() {
            self.start_new_block();
        }
        let block = self.current.expect("a block was just started");
        let ops_before = self.draft.blocks[block as usize].ops.len();
        self.watch_fragments(instruction);
        if let Err(Unsupported(what)) = self.instruction(instruction) {
            // Nothing of a refused instruction may run. The blocks that it began are now out of reach.
            self.draft.blocks[block as usize].ops.truncate(ops_before);
            self.current = Some(block);
            self.emit(
                Kind::Unsupported(what.unwrap_or_else(|| format!("the instruction `{}`", instruction.mnemonic()))),
                &[],
                &[],
            );
        }
        if let Some(after) = after {
            self.start_block(after);
        }
    }

    pub fn branch_on(&mut self, guard: Guard, taken: u32, otherwise: u32) {
        let (if_set, if_clear) = if guard.negated { (otherwise, taken) } else { (taken, otherwise) };
        self.emit(Kind::Branch { if_set, if_clear }, &[], &[self.register(guard.predicate)]);
    }

    pub fn new_block(&mut self) -> u32 {
        self.draft.blocks.push(CodeBlock::default());
        self.draft.blocks.len() as u32 - 1
    }

    pub fn start_block(&mut self, block: u32) {
        if self.current.is_some() {
            self.emit(Kind::Jump(block), &[], &[]);
        }
        self.started_blocks += 1;
        self.draft.blocks[block as usize].rank = self.started_blocks;
        self.current = Some(block);
    }

    fn start_new_block(&mut self) {
        let block = self.new_block();
        self.start_block(block);
    }

    pub fn emit(&mut self, kind: Kind, results: &[Reg], sources: &[Reg]) {
        match kind {
            Kind::Load(_) => self.probe(Probe::Access(AccessKind::Read)),
            Kind::Store(_) => self.probe(Probe::Access(AccessKind::Write)),
            Kind::Atomic(..) => self.probe(Probe::Access(AccessKind::Atomic)),
            _ => {}
        }
        // Liveness is kept for the start of each block, and lanes that wait need it.
        let (parks_lanes, ends_block) = (kind.parks_lanes(), kind.ends_block());
        if parks_lanes || self.current.is_none() {
            self.start_new_block();
        }
        let block = self.current.expect("a block was just started") as usize;
        self.draft.blocks[block].ops.push((Op::new(kind, results, sources), self.source));
        if ends_block {
            self.current = None;
        } else if parks_lanes {
            self.start_new_block();
        }
    }

    /// Tells the check `numeric` what the op is that was just emitted.
    pub fn watch(&mut self, watch: Watch) {
        let block = self.current.expect("no watched op ends a block") as usize;
        self.draft.blocks[block].ops.last_mut().expect("an op was just emitted").0.set_watch(watch);
    }

    pub fn register(&self, register: ptx::RegisterId) -> Reg {
        Reg::new(register.0, self.draft.widths[register.index()])
    }

    pub fn temporary(&mut self, width: Width) -> Reg {
        self.draft.widths.push(width);
        Reg::new(self.draft.widths.len() as u32 - 1, width)
    }

    pub fn extra_register(&mut self, key: Option<ptx::RegisterId>, width: Width) -> Reg {
        if !self.extra_registers.contains_key(&key) {
            let reg = self.temporary(width);
            self.extra_registers.insert(key, reg);
        }
        self.extra_registers[&key]
    }

    pub fn constant_value(&mut self, value: Value, width: Width) -> Reg {
        let value = value.with_base(value.base & width.mask());
        let index = *self.constant_slots.entry(value).or_insert_with(|| {
            self.draft.constants.push(value);
            self.draft.constants.len() as u32 - 1
        });
        Reg::new(CONSTANT | index, width)
    }

    pub fn constant(&mut self, bits: u64, width: Width) -> Reg {
        self.constant_value(Value::uniform(bits), width)
    }

    pub fn word(&mut self, bits: u32) -> Reg {
        self.constant(bits.into(), Width::Word)
    }

    /// The bits of a constant that is no pointer.
    pub fn known(&self, reg: Reg) -> Option<u64> {
        let value = self.draft.constants.get((reg.slot ^ CONSTANT) as usize)?;
        (*value == Value::uniform(value.base)).then_some(value.base)
    }

    /// `function`'s operand and result types must have the registers' sizes.
    pub fn compute(&mut self, op_class: OpClass, function: Function, result: Reg, sources: &[Reg]) {
        let widths = std::iter::once(&result).chain(sources).map(|reg| reg.width.stored());
        assert!(widths.eq(function.widths().into_iter().flatten()), "operands of the wrong size");
        let zero = self.constant(0, Width::Absent);
        let padded: [Reg; 3] = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(zero));
        self.emit(Kind::Compute(op_class, function), &[result], &padded);
    }

    /// Like [`Self::compute`], into a new register. Constants are folded.
    pub fn value(&mut self, op_class: OpClass, function: Function, width: Width, sources: &[Reg]) -> Reg {
        let known = [0, 1, 2].map(|index| sources.get(index).map_or(Some(0), |&source| self.known(source)));
        if let [Some(a), Some(b), Some(c)] = known {
            return self.constant(function.one(a, b, c), width);
        }
        let result = self.temporary(width);
        self.compute(op_class, function, result, sources);
        result
    }

    /// An op that runs lane by lane. Operands come without the bits that their registers do not have.
    pub fn general<const N: usize>(
        &mut self,
        result: Reg,
        sources: [Reg; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        let function = move |operands: &[u64], results: &mut [u64]| {
            results[0] = function(std::array::from_fn(|index| operands[index]))
        };
        self.emit(Kind::General(Box::new(function)), &[result], &sources);
    }

    pub fn copy(&mut self, result: Reg, source: Reg) {
        self.emit(Kind::Copy, &[result], &[source]);
    }
}
