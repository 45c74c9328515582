//! One call of one group, as a debugger reads and changes it.

use super::Point;
use crate::code::{Kind, Reg, Routine};
use crate::exec::{Block, Frame, GroupState, Patterns, Registers, SHARED_RANK_SHIFT, Write};
use crate::lanes::{GROUP_LANES, Lanes};
use crate::launch::LaunchState;
use crate::memory::LOCAL_PIECE;
use crate::memory::{Storage, WINDOW_BYTES};
use findings::MemorySpace;
use ptx::{RegisterId, Space, Symbol};
use std::ops::Range;

/// Addresses are generic.
pub struct FrameView<'a> {
    pub(crate) launch: &'a LaunchState,
    pub(crate) patterns: &'a Patterns,
    pub(crate) blocks: &'a [Block],
    pub(crate) group: &'a GroupState,
    pub(crate) frame: Frame,
    /// Where the thread's innermost call ends in local memory.
    pub(crate) stack_end: u32,
    pub(crate) registers: &'a mut Registers,
    pub(crate) pc: u32,
}

impl FrameView<'_> {
    fn routine(&self) -> &Routine {
        &self.launch.program.routines[self.frame.routine as usize]
    }

    pub fn point(&self) -> Point {
        self.launch.program.point(self.pc)
    }

    fn slot(&self, register: RegisterId) -> Option<Reg> {
        *self.routine().named_registers.get(register.index())?
    }

    /// `None` for a register that no reachable instruction uses.
    pub fn register(&self, register: RegisterId, lane: usize) -> Option<u64> {
        Some(self.registers.lane(self.slot(register)?, lane, self.patterns))
    }

    /// Like [`Self::register`], for every lane of the warps of `lanes`.
    pub fn register_lanes(&mut self, register: RegisterId, lanes: &Lanes, into: &mut [u64; GROUP_LANES]) -> bool {
        self.slot(register).map(|reg| self.registers.read_lanes(reg, lanes.warps(), self.patterns, into)).is_some()
    }

    pub fn set_register(&mut self, register: RegisterId, lane: usize, value: u64) -> bool {
        let write = Write { lanes: &Lanes::only(lane), patterns: self.patterns, keep_others: true };
        self.slot(register).map(|reg| self.registers.set_lanes(reg, &[value; _], &write)).is_some()
    }

    /// What the call just before this instruction returned.
    pub fn returned(&self, lane: usize) -> Option<Vec<u8>> {
        let call = &self.launch.program.ops[self.pc.checked_sub(1)? as usize];
        let bytes = |&cell: &Reg| self.registers.lane(cell, lane, self.patterns).to_le_bytes();
        matches!(call.kind, Kind::Call(_)).then(|| call.results.iter().flat_map(bytes).collect())
    }

    /// For an op that accesses memory: its size, and each lane's address.
    pub(crate) fn access(&mut self, lanes: &Lanes, addresses: &mut [u64; GROUP_LANES]) -> Option<u32> {
        let op = &self.launch.program.ops[self.pc as usize + 1];
        let (Kind::Load(transfer) | Kind::Store(transfer) | Kind::Atomic(transfer, _)) = &op.kind else { return None };
        self.registers.read_lanes(op.sources[0], lanes.warps(), self.patterns, addresses);
        let (windows, offset) = (&self.launch.gpu.memory.windows, transfer.offset);
        let (window, mask) = match transfer.space {
            Some(MemorySpace::Shared) => (windows.shared, u32::MAX.into()),
            Some(MemorySpace::Local) => (windows.local, u32::MAX.into()),
            _ => (0, u64::MAX),
        };
        for address in addresses.iter_mut() {
            *address = window + (address.wrapping_add_signed(offset) & mask);
        }
        Some(transfer.size())
    }

    /// Where a variable of the function, or a shared one, is. `None` if the kernel does not use it.
    pub fn address(&self, symbol: Symbol) -> Option<u64> {
        let (program, windows) = (&self.launch.program, &self.launch.gpu.memory.windows);
        let function = &program.module[self.routine().function];
        let variable = program.module.variable_of(function, symbol)?;
        if variable.space == Space::Shared {
            let mut shared = program.shared.variables.iter();
            let found = match variable.is_dynamic_shared() {
                true => shared.next_back(),
                false => shared.find(|it| it.name.as_ref() == Some(&variable.name)),
            };
            return Some(windows.shared + u64::from(found?.start));
        }
        let Symbol::Local(id) = symbol else { return None };
        if let Some(offset) = self.routine().frame_offsets.get(&id) {
            return Some(windows.local + u64::from(self.frame.local_start + offset));
        }
        let index = function.params.iter().position(|&it| it == ptx::Parameter::Variable(id));
        Some(windows.parameters + self.launch.kernel.parameters()[index.filter(|_| function.is_kernel)?].start as u64)
    }

    /// The pieces of storage that hold a lane's local or shared bytes.
    fn pieces(&self, lane: usize, address: u64, length: usize) -> Option<(&Storage, Vec<Range<usize>>)> {
        let (space, offset) = self.launch.gpu.memory.window_of(address)?;
        if space == MemorySpace::Local {
            let (start, end) = (offset as usize, (offset as usize).checked_add(length)?);
            let piece = |number: usize| {
                let bytes = (number * LOCAL_PIECE).max(start)..((number + 1) * LOCAL_PIECE).min(end);
                let position = self.group.local_position(bytes.start, lane);
                position..position + bytes.len()
            };
            let pieces = (start / LOCAL_PIECE..end.div_ceil(LOCAL_PIECE)).map(piece);
            return (end <= self.stack_end as usize).then(|| (&self.group.local, pieces.collect()));
        }
        let rank = (offset >> SHARED_RANK_SHIFT).checked_sub(1).map_or(self.group.rank, |rank| rank as usize);
        let start = offset as usize % (1 << SHARED_RANK_SHIFT);
        let mut variables = self.launch.program.shared.variables.iter().map(|it| it.range(self.launch.dynamic_shared));
        let fits = variables.any(|it| it.start as usize <= start && start + length <= it.end as usize);
        let storage = &self.blocks.get(rank).filter(|_| fits && space == MemorySpace::Shared)?.shared;
        Some((storage, std::iter::once(start..start + length).collect()))
    }

    /// Reads local or shared memory, or the kernel's arguments. Tells whether all of the bytes are defined.
    pub fn read(&self, lane: usize, address: u64, mut into: &mut [u8]) -> Option<bool> {
        if let Some((MemorySpace::Parameter, offset)) = self.launch.gpu.memory.window_of(address) {
            for (byte, at) in into.iter_mut().zip(offset as usize..) {
                *byte = self.launch.arguments.get(at / 8)?.base.to_le_bytes()[at % 8];
            }
            return Some(true);
        }
        let (storage, pieces) = self.pieces(lane, address, into.len())?;
        let mut is_defined = true;
        for piece in pieces {
            storage.data.read(piece.start, into.split_off_mut(..piece.len())?);
            is_defined &= !self.launch.tracking.undefined_memory || storage.is_defined(piece);
        }
        Some(is_defined)
    }

    /// Writes local or shared memory.
    pub fn write(&self, lane: usize, address: u64, mut from: &[u8]) -> Option<()> {
        let (storage, pieces) = self.pieces(lane, address, from.len())?;
        for piece in pieces {
            storage.data.write(piece.start, from.split_off(..piece.len())?);
            storage.shadow.fill(piece.start, piece.len(), 0xff);
        }
        Some(())
    }
}

impl crate::AddressSpace {
    /// The space and the offset that a generic address stands for, unless it is global.
    pub fn window_of(&self, address: u64) -> Option<(MemorySpace, u64)> {
        use MemorySpace::*;
        let windows =
            [(Shared, self.windows.shared), (Local, self.windows.local), (Parameter, self.windows.parameters)];
        windows.into_iter().map(|(space, start)| (space, address.wrapping_sub(start))).find(|it| it.1 < WINDOW_BYTES)
    }

    /// The generic address of a byte of a block's own shared memory.
    pub fn shared_address(&self, offset: u64) -> u64 {
        self.windows.shared + offset
    }

    /// The function that a pointer leads to, if the address is among those of functions.
    pub fn function_at(&self, address: u64) -> Option<ptx::FunctionId> {
        let offset = address.checked_sub(self.windows.functions).filter(|&offset| offset < WINDOW_BYTES)?;
        Some(ptx::FunctionId((offset / 16) as u32))
    }
}
