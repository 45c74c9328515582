//! Pairs of PTX instructions that become one machine instruction, and neighbouring accesses that become a vector.

use super::facts::Facts;
use super::selection::{self, Kind, Op};
use ptx::{Address, Base, Category, Instruction, Modifier, Opcode, Operand, Space, Statement, Type};
use rustc_hash::FxHashMap;

pub fn fuse(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    fold_producers(body, facts, ops);
    share_divisions(body, facts, ops);
    share_read_only_loads(body, facts, ops);
    merge_shared_accesses(body, facts, ops);
    mark_swap_loops(body, facts, ops);
}

fn instructions(body: &[Statement]) -> impl Iterator<Item = (usize, &Instruction)> {
    body.iter().enumerate().filter_map(|(statement, it)| Some((statement, it.instruction()?)))
}

/// An instruction is free if all that read its result can take its operands instead. Each can do so only once.
fn fold_producers(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    let mut has_absorbed = vec![false; ops.len()];
    for (statement, producer) in instructions(body) {
        let Some(result @ Operand::Register(register)) = producer.result() else { continue };
        let readers = facts.readers(*register);
        let is_candidate = facts.only_writer(result).is_some() && producer.guard.is_none() && !readers.is_empty();
        if !is_candidate || has_absorbed[statement] || ops[statement].kind != Kind::Compute {
            continue;
        }
        let can_absorb = |&reader: &u32| {
            let consumer = body[reader as usize].instruction();
            !has_absorbed[reader as usize] && consumer.is_some_and(|it| absorbs(it, producer, readers.len()))
        };
        if !readers.iter().all(can_absorb) {
            continue;
        }
        ops[statement] = Op::default();
        for &reader in readers {
            has_absorbed[reader as usize] = true;
            if producer.has(Modifier::Wide) {
                ops[reader as usize] = selection::wide_multiplication();
            }
        }
    }
}

fn absorbs(consumer: &Instruction, producer: &Instruction, readers: usize) -> bool {
    let is_sum = |it: &Instruction| matches!(it.opcode, Opcode::Add | Opcode::Sub);
    let is_logic = |it: &Instruction| matches!(it.opcode, Opcode::And | Opcode::Or | Opcode::Xor);
    let rounds =
        |it: &Instruction| [Modifier::Rn, Modifier::Rz, Modifier::Rm, Modifier::Rp].iter().any(|&mode| it.has(mode));
    if producer.ty().is_some_and(Type::is_float) && producer.opcode != Opcode::Setp {
        return producer.opcode == Opcode::Mul && is_sum(consumer) && !rounds(producer) && !rounds(consumer);
    }
    match (producer.opcode, producer.inputs()) {
        (Opcode::Mul, _) => {
            is_sum(consumer)
                && (producer.has(Modifier::Wide)
                    || producer.has(Modifier::Lo) && producer.ty().is_some_and(|ty| ty.bits() <= 32))
        }
        (Opcode::Shl, [_, Operand::Int(_)]) => is_sum(consumer),
        (Opcode::Add | Opcode::Sub | Opcode::Neg, _) => is_sum(consumer) && readers == 1,
        (Opcode::And | Opcode::Or | Opcode::Xor | Opcode::Setp, _) => is_logic(consumer) && readers == 1,
        _ => false,
    }
}

/// A divisor's reciprocal is worked out once: before the loops that do not change it, or at its first use.
fn share_divisions(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    let loops = super::regions::loops(body);
    let mut divided: FxHashMap<usize, &Operand> = FxHashMap::default();
    for (statement, it) in instructions(body) {
        let (Opcode::Div | Opcode::Rem, [dividend, divisor]) = (it.opcode, it.inputs()) else { continue };
        let Some(writer) = facts.only_writer(divisor) else { continue };
        if it.ty().is_some_and(|ty| ty.is_float() || ty.bits() > 32) {
            continue;
        }
        match divided.insert(writer, dividend) {
            Some(earlier) if earlier == dividend => ops[statement] = selection::addition(3.0),
            Some(_) => ops[statement] = selection::division_by_invariant(),
            None if loops.iter().any(|it| it.contains(&statement) && !it.contains(&writer)) => {
                ops[statement] = selection::division_by_invariant();
            }
            None => {}
        }
    }
}

/// nvcc makes each `__ldg` a load of its own, and ptxas keeps one for each address.
fn share_read_only_loads(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    let mut loaded = FxHashMap::default();
    for (statement, item) in body.iter().enumerate() {
        let Some(it) = item.instruction() else {
            loaded.clear();
            continue;
        };
        let is_steady =
            |address: &Address| !matches!(address.base, Base::Register(base) if facts.writers(base).len() > 1);
        if let Some(address) = it.addresses().next().filter(is_steady)
            && it.has(Modifier::Nc)
            && it.guard.is_none()
        {
            let first = *loaded.entry((address, &it.suffixes)).or_insert(statement);
            if first != statement {
                ops[statement] = merged_into(first);
            }
        }
    }
}

fn merged_into(leader: usize) -> Op {
    let mut op = Op::default();
    op.method.merged_into = Some(leader as u32);
    op
}

/// Accesses of one kind and size, from one base.
type Family = (Base, Opcode, u32);

fn merge_shared_accesses(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    let mut families: FxHashMap<Family, FxHashMap<i64, usize>> = FxHashMap::default();
    let mut flush = |families: &mut FxHashMap<Family, _>, is_ended: &dyn Fn(&Family) -> bool| {
        families.retain(|family, members| {
            if is_ended(family) {
                merge(family, members, facts, ops);
            }
            !is_ended(family)
        });
    };
    for (statement, item) in body.iter().enumerate() {
        let Some(it) = item.instruction() else {
            flush(&mut families, &|_| matches!(item, Statement::Label(_)));
            continue;
        };
        let is_shared = it.space().is_none_or(|space| space == Space::Shared);
        match it.opcode.category() {
            // Neither kind moves across the other.
            Category::Load | Category::Store if is_shared => flush(&mut families, &|family| family.1 != it.opcode),
            Category::Load | Category::Store => {}
            _ if !it.effects().is_pure => flush(&mut families, &|_| true),
            _ => {}
        }
        it.for_each_result(&mut |register| {
            if facts.writers(register).len() > 1 {
                flush(&mut families, &|family| family.0 == Base::Register(register));
            }
        });
        let is_plain = it.space() == Some(Space::Shared) && it.guard.is_none() && !it.order().is_strong();
        if let (Opcode::Ld | Opcode::St, Some(Address { base, offset }), Some(ty)) =
            (it.opcode, it.addresses().next(), it.ty())
            && is_plain
        {
            let size = ty.bytes() * it.vector_width();
            families.entry((base, it.opcode, size)).or_default().entry(offset).or_insert(statement);
        }
    }
    flush(&mut families, &|_| true);
}

/// `members` are statements by their offsets.
fn merge(&(base, opcode, size): &Family, members: &mut FxHashMap<i64, usize>, facts: &Facts, ops: &mut [Op]) {
    let alignment =
        if let Base::Register(register) = base { facts.alignment(&Operand::Register(register)) } else { 16 };
    let size = i64::from(size.max(1));
    for width in [16, 8, 4].into_iter().filter(|&width| width <= alignment && width > size) {
        let starts: Vec<i64> = members.keys().map(|offset| offset & -width).collect();
        for start in starts {
            let offsets = (start..start.saturating_add(width)).step_by(size as usize);
            // A load may bring a few bytes that nothing wants.
            let present = offsets.clone().filter(|offset| members.contains_key(offset)).count() as i64;
            if 4 * present * size < width * if opcode == Opcode::Ld { 3 } else { 4 } {
                continue;
            }
            let mut statements: Vec<usize> = offsets.filter_map(|offset| members.remove(&offset)).collect();
            statements.sort_unstable();
            ops[statements[0]].method.merged_bytes = Some(width as u32);
            for &follower in &statements[1..] {
                ops[follower] = merged_into(statements[0]);
            }
        }
    }
}

/// A compare-and-swap whose result is what it expects in the next round.
fn mark_swap_loops(body: &[Statement], facts: &Facts, ops: &mut [Op]) {
    for (statement, it) in instructions(body).filter(|(_, it)| it.has(Modifier::Cas)) {
        let [_, Operand::Register(expected), _] = it.inputs() else { continue };
        let mut pending = vec![*expected];
        // Moves can form a cycle.
        for _ in 0..8 {
            let Some(register) = pending.pop() else { break };
            for &writer in facts.writers(register) {
                ops[statement].method.is_swap_loop |= writer as usize == statement;
                if let Some(Instruction { opcode: Opcode::Mov, operands, .. }) = body[writer as usize].instruction()
                    && let [_, Operand::Register(source)] = **operands
                {
                    pending.push(source);
                }
            }
        }
    }
}
