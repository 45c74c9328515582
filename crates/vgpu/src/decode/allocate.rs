//! Register allocation. PTX gives nearly every value a register of its own, and at a kilobyte or two for each, a
//! group would not fit in the cache. Values whose lives do not overlap therefore share a slot.

use super::builder::{CONSTANT, Draft};
use super::layout::predecessors;
use super::{Decoded, limits};
use crate::code::{Kind, Reg};
use crate::exec::SCRATCH_UNITS;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) struct Allocation {
    pub registers: Vec<Reg>,
    pub units: u32,
    /// For each block, the slots that are live at its start.
    pub live_in: Vec<Vec<u32>>,
    pub unset: Vec<Reg>,
    /// Unless slots are shared, where each of the draft's registers is.
    pub named: Vec<Option<Reg>>,
}

#[derive(Clone, Default)]
struct Life {
    /// The first and the last position at which the value is needed.
    span: Option<(u32, u32)>,
    /// The blocks that read it before they write it.
    read_in: Vec<u32>,
    written_in: Vec<u32>,
}

impl Life {
    fn reach(&mut self, position: u32) {
        self.span =
            Some(self.span.map_or((position, position), |(first, last)| (first.min(position), last.max(position))));
    }
}

/// Rewrites the draft's registers to slots. Constants follow the registers.
pub(super) fn allocate(draft: &mut Draft, order: &[u32], shares_slots: bool) -> Decoded<Allocation> {
    let (lives, mut live_in) = lives(draft, order)?;
    let mut unset = super::unset::unset_registers(draft, order, &live_in[order[0] as usize]);
    draft.folded_unset.retain(|reg| lives[reg.slot as usize].span.is_some());
    unset.extend(&draft.folded_unset);
    let mut by_start: Vec<_> =
        lives.iter().enumerate().filter_map(|(register, life)| Some((life.span?, register))).collect();
    by_start.sort_unstable();
    let (mut registers, mut units, mut slots): (Vec<Reg>, _, _) = (Vec::new(), SCRATCH_UNITS, vec![0; lives.len()]);
    let mut taken: BinaryHeap<Reverse<(u32, u32)>> = BinaryHeap::new();
    let mut free: [Vec<u32>; 4] = Default::default();
    for ((first, last), register) in by_start {
        while let Some(&Reverse((_, slot))) = taken.peek().filter(|Reverse((end, _))| shares_slots && *end < first) {
            taken.pop();
            free[registers[slot as usize].width as usize].push(slot);
        }
        let width = draft.widths[register].stored();
        // The slot freed last is still in the cache, and often makes a copy needless.
        limits::REGISTERS.admit(registers.len())?;
        slots[register] = free[width as usize].pop().unwrap_or_else(|| {
            registers.push(Reg::new(registers.len() as u32, width).at_unit(units));
            units += width.rows() as u32;
            registers.len() as u32 - 1
        });
        taken.push(Reverse((last, slots[register])));
    }
    limits::REGISTERS.admit(registers.len())?;
    // Each block keeps a bit for every slot.
    limits::LIVE_PAIRS.admit(order.len() * registers.len().div_ceil(64))?;
    let place = |reg: &mut Reg| match reg.slot & CONSTANT {
        0 => *reg = registers[slots[reg.slot as usize] as usize].with_width(reg.width),
        _ => reg.slot = registers.len() as u32 + (reg.slot ^ CONSTANT),
    };
    draft.parameters.iter_mut().chain(&mut unset).chain(&mut draft.folded_unset).for_each(place);
    for &block in order {
        draft.blocks[block as usize].ops.retain_mut(|(op, _)| {
            op.results.iter_mut().chain(&mut op.sources).for_each(place);
            !(matches!(op.kind, Kind::Copy) && op.results[0].slot == op.sources[0].slot)
        });
    }
    for register in live_in.iter_mut().flatten() {
        *register = slots[*register as usize];
    }
    let named = lives.iter().zip(&draft.widths).zip(&slots).filter(|_| !shares_slots);
    let named = named.map(|((life, &width), &slot)| life.span.map(|_| registers[slot as usize].with_width(width)));
    Ok(Allocation { named: named.collect(), registers, units, live_in, unset })
}

/// Each register's life, and the registers that are live at the start of each block.
fn lives(draft: &Draft, order: &[u32]) -> Decoded<(Vec<Life>, Vec<Vec<u32>>)> {
    let mut lives = vec![Life::default(); draft.widths.len()];
    let (mut spans, mut position) = (vec![(0, 0); draft.blocks.len()], 0);
    for parameter in &draft.parameters {
        lives[parameter.slot as usize].reach(0);
    }
    for &block in order {
        let start = position;
        for (op, _) in &draft.blocks[block as usize].ops {
            position += 2;
            for source in op.sources.iter().filter(|source| source.slot & CONSTANT == 0) {
                let life = &mut lives[source.slot as usize];
                life.reach(position);
                if life.written_in.last() != Some(&block) && life.read_in.last() != Some(&block) {
                    life.read_in.push(block);
                }
            }
            let works_in_place = matches!(op.kind, Kind::Copy | Kind::Compute(..) | Kind::Logic(_));
            for result in &op.results {
                let life = &mut lives[result.slot as usize];
                life.reach(position + u32::from(works_in_place));
                if life.written_in.last() != Some(&block) {
                    life.written_in.push(block);
                }
            }
        }
        spans[block as usize] = (start, position + 1);
        position += 2;
    }
    let predecessors = predecessors(&draft.blocks, order.iter().copied());
    // The pairs are sorted into their blocks only at the end, so that too many of them are refused sooner.
    let (mut pairs, mut last_live) = (Vec::new(), vec![u32::MAX; draft.blocks.len()]);
    let mut last_written = vec![u32::MAX; draft.blocks.len()];
    for (register, life) in (0..).zip(&mut lives) {
        if draft.lasting.contains(&register) {
            // Nothing writes it again, so lanes that wait need not count it as live.
            life.reach(u32::MAX);
            continue;
        }
        for &block in &life.written_in {
            last_written[block as usize] = register;
        }
        while let Some(block) = life.read_in.pop() {
            if std::mem::replace(&mut last_live[block as usize], register) == register {
                continue;
            }
            pairs.push((block, register));
            limits::LIVE_PAIRS.admit(pairs.len())?;
            life.reach(spans[block as usize].0);
            for &earlier in &predecessors[block as usize] {
                life.reach(spans[earlier as usize].1);
                if last_written[earlier as usize] != register {
                    life.read_in.push(earlier);
                }
            }
        }
    }
    let mut live_in = vec![Vec::new(); draft.blocks.len()];
    for (block, register) in pairs {
        live_in[block as usize].push(register);
    }
    Ok((lives, live_in))
}
