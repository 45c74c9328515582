//! Finds the instructions that touch the registers of a `wgmma`, and puts a step of their check before each.

use super::builder::Builder;
use crate::code::{FragmentStep, Kind};
use ptx::{Function, Instruction, Modifier, Opcode, Operand, RegisterId, Space};
use rustc_hash::FxHashMap;

/// The registers that can hold an accumulator or a fragment of A, with their numbers in the whole program.
#[derive(Default)]
pub(super) struct FragmentRegisters(FxHashMap<RegisterId, u32>);

fn is_product(it: &Instruction) -> bool {
    it.opcode == Opcode::Wgmma && it.has(Modifier::MmaAsync)
}

/// Compilers rename accumulators in flight, and the assembler makes no instruction of that.
fn is_renaming(it: &Instruction) -> bool {
    matches!(it.opcode, Opcode::Mov | Opcode::Selp)
}

/// A descriptor in place of A is read at once.
fn a_fragment(it: &Instruction) -> &[Operand] {
    if let Some(Operand::Vector(registers)) = it.operands.get(1) { registers } else { &[] }
}

fn registers<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Vec<RegisterId> {
    let mut registers = Vec::new();
    for operand in operands {
        operand.for_each_register(&mut |register| registers.push(register));
    }
    registers
}

impl FragmentRegisters {
    /// `count` is how many the program has so far.
    pub fn of(function: &Function, count: &mut u32) -> FragmentRegisters {
        let products = function.instructions().filter(|it| is_product(it));
        let mut pending = registers(products.flat_map(|it| it.result().into_iter().chain(a_fragment(it))));
        let mut copies: FxHashMap<RegisterId, Vec<RegisterId>> = FxHashMap::default();
        for it in function.instructions().take_while(|_| !pending.is_empty()).filter(|it| is_renaming(it)) {
            for source in registers(it.inputs()) {
                copies.entry(source).or_default().extend(registers(it.result()));
            }
        }
        let mut numbers = FxHashMap::default();
        while let Some(register) = pending.pop() {
            numbers.entry(register).or_insert_with(|| {
                pending.extend(copies.remove(&register).unwrap_or_default());
                *count += 1;
                *count - 1
            });
        }
        FragmentRegisters(numbers)
    }

    fn among<'a>(&self, operands: impl IntoIterator<Item = &'a Operand>) -> Box<[u32]> {
        registers(operands).iter().filter_map(|register| self.0.get(register).copied()).collect()
    }
}

impl Builder<'_> {
    pub(super) fn watch_fragments(&mut self, it: &Instruction) {
        let watched = &self.fragment_registers;
        if watched.0.is_empty() {
            return;
        }
        let (reads, writes) = (watched.among(it.inputs()), watched.among(it.result()));
        let step = if is_product(it) {
            let shape = it.modifiers().find(|modifier| modifier.as_str().starts_with("m64n"));
            FragmentStep::Issue { accumulator: writes, factor: watched.among(a_fragment(it)), shape }
        } else if reads.is_empty() && writes.is_empty() || self.is_spill(it) {
            return;
        } else if is_renaming(it) {
            FragmentStep::Rename { from: reads, to: writes }
        } else {
            FragmentStep::Use { reads, writes }
        };
        self.emit(Kind::Fragments(step), &[], &[]);
    }

    /// Whether it may only put a variable of the source where that lives. The assembler waits before it does that.
    fn is_spill(&self, it: &Instruction) -> bool {
        let may_have_frame =
            || !self.function.is_kernel || self.function.variables.iter().any(|it| it.space == Space::Local);
        match (it.opcode, it.spaces().next().map(Space::unqualified)) {
            (Opcode::Call, _) | (Opcode::St, Some(Space::Local | Space::Param)) => true,
            (Opcode::St, None) => may_have_frame(),
            _ => false,
        }
    }
}
