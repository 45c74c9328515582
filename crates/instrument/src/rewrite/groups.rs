//! Merges the checks of accesses that differ only by a constant offset.
//!
//! Within a straight run of instructions, a thread that makes the first access makes them all. So one check, before
//! the first, covers the whole span, and the accesses stay free to be reordered and vectorized.

use super::Shared;
use crate::analysis::bulk::{Reach, checked_accesses, map_offset};
use crate::analysis::ends_run;
use ptx::{Base, Function, Guard, Instruction, LabelId, Opcode, Operand, RegisterId, Space, Statement};
use ptx_analysis::Definitions;
use ptx_analysis::access::{Access, accesses};
use ptx_analysis::origins::{Origins, Provenance, Root};
use rustc_hash::FxHashMap;

pub struct Group<'a> {
    /// The statement that the check stands before.
    pub position: usize,
    pub provenance: Provenance,
    pub reach: Reach,
    pub members: Vec<(&'a Instruction, Access)>,
}

/// What members have in common.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    base: Base,
    guard: Option<Guard>,
    space: Option<Space>,
    reach: Reach,
    /// The position from which the base and the guard have had their values.
    inputs_from: usize,
}

/// An offset must fit a site's row.
const MAX_OFFSET: u64 = 1 << 30;

/// The groups in order of position. Accesses that cannot be checked are noted in `shared`.
pub fn plan<'a>(
    shared: &mut Shared<'_>,
    function: &'a Function,
    definitions: &Definitions<'a>,
    origins: &Origins<'_>,
) -> Vec<Group<'a>> {
    if !shared.options.memory {
        return Vec::new();
    }
    let body = function.body.as_deref().unwrap_or_default();
    let mut groups: Vec<Group<'a>> = Vec::new();
    let mut open = FxHashMap::<Key, usize>::default();
    // Where the latest check of this run stands, and where each register has had its value from.
    let mut latest_check = None;
    let mut valid_from = vec![0; function.registers.len()];
    for (position, statement) in body.iter().enumerate() {
        let Some(instruction) = statement.instruction().filter(|it| !ends_run(it)) else {
            if let Some(instruction) = statement.instruction() {
                instruction.for_each_result(&mut |it| valid_from[it.index()] = position + 1);
            }
            open.clear();
            latest_check = None;
            continue;
        };
        let is_near = |(access, _): &(Access, _)| access.address.offset.unsigned_abs() < MAX_OFFSET;
        let offset = map_offset(function, definitions, instruction);
        let map = shared.instrumented.tensor_maps.iter().position(|&it| Some(it) == offset);
        let found = checked_accesses(instruction, map).ok().filter(|all| all.iter().all(is_near));
        if found.is_none() {
            shared.unchecked.insert(instruction.mnemonic());
        }
        for (access, mut reach) in found.into_iter().flatten() {
            let is_own_shared =
                function.is_kernel && access.space == Some(Space::Shared) && accesses(instruction).is_ok();
            if is_own_shared && shared.options.proof.in_bounds.contains(&instruction.ptx_line) {
                continue;
            }
            let mut provenance = origins.provenance(access.address.base);
            if let Some(symbol) = provenance.remote_root {
                (provenance.root, reach.is_remote) = (Some(Root::Variable(symbol)), true);
            }
            let inputs_from = inputs(instruction, &access).map(|it| valid_from[it.index()]).max().unwrap_or(0);
            let key =
                Key { base: access.address.base, guard: instruction.guard, space: access.space, reach, inputs_from };
            // An access that is to be skipped needs a branch of its own, right before it.
            let is_movable = !shared.options.keep_going && access.cancelled_by.is_none() && reach.length.is_none();
            match open.get(&key).map(|&index| &mut groups[index]) {
                Some(group) if is_movable && group.aligns_with(&access) => group.members.push((instruction, access)),
                _ => {
                    let position =
                        latest_check.filter(|&latest| is_movable && inputs_from <= latest).unwrap_or(position);
                    latest_check = Some(position);
                    if is_movable {
                        open.insert(key, groups.len());
                    }
                    groups.push(Group { position, provenance, reach, members: vec![(instruction, access)] });
                }
            }
        }
        instruction.for_each_result(&mut |register| valid_from[register.index()] = position + 1);
    }
    if !shared.options.keep_going {
        hoist_out_of_loops(function, &mut groups);
    }
    groups
}

/// The registers that the check of an access reads.
fn inputs(instruction: &Instruction, access: &Access) -> impl Iterator<Item = RegisterId> {
    let base = if let Base::Register(register) = access.address.base { Some(register) } else { None };
    base.into_iter().chain(instruction.guard.map(|guard| guard.predicate)).chain(access.cancelled_by)
}

/// An access that every round of a loop makes to the same address is checked once, before the loop.
fn hoist_out_of_loops(function: &Function, groups: &mut [Group<'_>]) {
    let body = function.body.as_deref().unwrap_or_default();
    // The first position that mentions each label, and the last that writes each register.
    let mut uses = FxHashMap::<LabelId, usize>::default();
    let mut last_write = vec![0; function.registers.len()];
    for (position, instruction) in body.iter().enumerate().filter_map(|(at, it)| Some((at, it.instruction()?))) {
        match instruction.operands.last() {
            Some(&Operand::Label(label)) => _ = uses.entry(label).or_insert(position),
            _ if instruction.opcode == Opcode::Brx => return,
            _ => instruction.for_each_result(&mut |register| last_write[register.index()] = position),
        }
    }
    // The label of the loop whose straight beginning this is, if the loop is entered only by falling into it.
    let mut head = None;
    let mut falls_through = true;
    let mut remaining = groups.iter_mut().peekable();
    for (position, statement) in body.iter().enumerate() {
        while let Some(group) = remaining.next_if(|group| group.position == position) {
            let (instruction, access) = &group.members[0];
            let is_invariant = |&head: &usize| {
                group.reach.length.is_none()
                    && inputs(instruction, access).all(|input| last_write[input.index()] < head)
            };
            group.position = head.filter(is_invariant).unwrap_or(position);
        }
        match statement {
            Statement::Label(label) => {
                let is_loop = uses.get(label).is_some_and(|&first| first > position);
                head = if is_loop && falls_through { Some(position) } else { None };
            }
            Statement::Instruction(instruction) => {
                if instruction.transfers_control() {
                    head = None;
                }
                falls_through = !instruction.transfers_control()
                    || instruction.guard.is_some()
                    || instruction.opcode == Opcode::Call;
            }
            Statement::Pragma(_) => {}
        }
    }
    groups.sort_by_key(|group| group.position);
}

impl Group<'_> {
    /// The member whose alignment implies that of all others.
    pub fn widest(&self) -> &Access {
        self.members
            .iter()
            .map(|(_, access)| access)
            .fold(&self.members[0].1, |widest, it| if it.size > widest.size { it } else { widest })
    }

    fn aligns_with(&self, access: &Access) -> bool {
        let widest = self.widest();
        (widest.address.offset - access.address.offset) % i64::from(widest.size.min(access.size)) == 0
    }

    /// From the member's address: where the object may start at the latest, and where it may end at the earliest.
    /// An aligned-down word only has to overlap it.
    pub fn needed(&self, access: &Access) -> (i64, i64) {
        let (start, end) = (i64::from(access.needed.start), i64::from(access.needed.end));
        if self.provenance.aligned_down { (end - 1, start + 1) } else { (start, end) }
    }

    /// The same for all members, from the base.
    pub fn span(&self) -> (i64, i64) {
        self.members.iter().fold((i64::MAX, i64::MIN), |(low, high), (_, access)| {
            let (first, end) = self.needed(access);
            (low.min(access.address.offset + first), high.max(access.address.offset + end))
        })
    }
}
