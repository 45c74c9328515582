//! Special registers, kernel arguments and the addresses of local variables.

use super::patterns::{Key, Recall};
use super::vector::extend;
use super::{Block, Exec};
use crate::code::{LocalPlace, Origin, PatternId, RESERVED_SHARED_BYTES, Reg, Tag, Value};
use crate::lanes::WARP;
use ptx::Special;

const CYCLES_PER_STEP: u64 = 4;
/// After this many reads the clock speeds up, so that code which spins on it does not take real seconds.
const HONEST_CLOCK_READS: u64 = 256;
const WARPS_PER_MULTIPROCESSOR: u64 = 64;

impl Exec<'_> {
    pub(super) fn special(&mut self, result: Reg, special: Special) {
        use Special::*;
        let (launch, block) = (self.launch, &self.blocks[self.group.rank]);
        let geometry = &launch.geometry;
        let [width, height, _] = geometry.block;
        let axis = |[x, y, _]: [Special; 3]| usize::from(special != x) + usize::from(special != x && special != y);
        let number = match special {
            TidX => return self.by_thread(result, |thread| thread % width),
            TidY => return self.by_thread(result, |thread| thread / width % height),
            TidZ => return self.by_thread(result, |thread| thread / (width * height)),
            Laneid => return self.by_thread(result, |thread| thread % 32),
            Warpid => return self.by_thread(result, |thread| thread / 32),
            LanemaskEq => return self.by_thread(result, |thread| 1 << (thread % 32)),
            LanemaskLt => return self.by_thread(result, |thread| !(!0 << (thread % 32))),
            LanemaskLe => return self.by_thread(result, |thread| !(!1 << (thread % 32))),
            LanemaskGe => return self.by_thread(result, |thread| !0 << (thread % 32)),
            LanemaskGt => return self.by_thread(result, |thread| !1 << (thread % 32)),
            CtaidX | CtaidY | CtaidZ => block.coordinates[axis([CtaidX, CtaidY, CtaidZ])].into(),
            NtidX | NtidY | NtidZ => geometry.block[axis([NtidX, NtidY, NtidZ])].into(),
            NctaidX | NctaidY | NctaidZ => geometry.grid[axis([NctaidX, NctaidY, NctaidZ])].into(),
            ClusteridX | ClusteridY | ClusteridZ => {
                let axis = axis([ClusteridX, ClusteridY, ClusteridZ]);
                (block.coordinates[axis] / geometry.cluster[axis]).into()
            }
            NclusteridX | NclusteridY | NclusteridZ => {
                geometry.clusters()[axis([NclusteridX, NclusteridY, NclusteridZ])].into()
            }
            ClusterCtaidX | ClusterCtaidY | ClusterCtaidZ => {
                let axis = axis([ClusterCtaidX, ClusterCtaidY, ClusterCtaidZ]);
                (block.coordinates[axis] % geometry.cluster[axis]).into()
            }
            ClusterNctaidX | ClusterNctaidY | ClusterNctaidZ => {
                geometry.cluster[axis([ClusterNctaidX, ClusterNctaidY, ClusterNctaidZ])].into()
            }
            ClusterCtarank => self.group.rank as u64,
            ClusterNctarank => self.blocks.len() as u64,
            IsExplicitCluster => (self.blocks.len() > 1).into(),
            Smid => block.id.number % u64::from(launch.gpu.options.multiprocessors),
            Nsmid => launch.gpu.options.multiprocessors.into(),
            Nwarpid => WARPS_PER_MULTIPROCESSOR,
            Gridid => {
                self.worker_state.has_read_clock = true;
                launch.number + 1
            }
            Clock | Clock64 => self.read_clock(),
            ClockHi => self.read_clock() >> 32,
            Globaltimer | GlobaltimerLo => launch.gpu.nanoseconds(self.read_clock()),
            GlobaltimerHi => launch.gpu.nanoseconds(self.read_clock()) >> 32,
            DynamicSmemSize => launch.dynamic_shared.into(),
            TotalSmemSize => launch.program.shared.static_bytes + u64::from(launch.dynamic_shared),
            AggrSmemSize => {
                launch.program.shared.static_bytes + u64::from(launch.dynamic_shared + RESERVED_SHARED_BYTES)
            }
            ReservedSmemOffsetEnd | ReservedSmemOffsetCap => RESERVED_SHARED_BYTES.into(),
            ReservedSmemOffset1 => (RESERVED_SHARED_BYTES / 2).into(),
            Envreg1 => launch.grid_workspace.as_ref().map_or(0, |object| object.address() >> 32),
            Envreg2 => launch.grid_workspace.as_ref().map_or(0, |object| object.address()),
            // The other driver registers and the performance counters, which read as zero unless a tool sets them.
            _ => 0,
        };
        self.set(result, Value::uniform(number & result.width.mask()));
    }

    #[inline]
    fn by_thread(&mut self, result: Reg, of_thread: impl Fn(u32) -> u32) {
        let (first, [width, height, depth]) = (self.group.first_thread, self.launch.geometry.block);
        let key =
            Key { numbers: [first.into(), u64::from(width) << 32 | u64::from(height), depth.into()], patterns: 0 };
        let base = of_thread(first);
        let pattern = match self.worker_state.patterns.recall(self.pc, &key) {
            Recall::Known(pattern) => pattern,
            Recall::Unknown => {
                let threads = first..first + self.group.lane_count as u32;
                let offsets: Vec<i32> = threads.map(|thread| of_thread(thread).wrapping_sub(base) as i32).collect();
                self.worker_state.patterns.learn(self.pc, &key, Some(&offsets))
            }
        };
        match pattern {
            PatternId::LANES => self.set_each(result, |_, lane| of_thread(first + lane as u32).into()),
            _ => self.set(result, Value::new(base.into(), Tag::NONE, pattern)),
        }
    }

    fn read_clock(&mut self) -> u64 {
        let steps = self.group.steps - std::mem::replace(&mut self.group.clocked_steps, self.group.steps);
        let Block { cycles, clock_reads, .. } = &mut self.blocks[self.group.rank];
        *clock_reads += 1;
        *cycles += (steps + 1) * CYCLES_PER_STEP + clock_reads.saturating_sub(HONEST_CLOCK_READS) * WARP as u64;
        self.group.spin.note_write();
        self.worker_state.has_read_clock = true;
        self.launch.start_cycles + *cycles
    }

    #[inline]
    pub(super) fn argument(&mut self, result: Reg, offset: u32, size: u32, signed: bool) {
        let word = &self.launch.arguments[offset as usize / 8];
        let value = match size {
            8 => *word,
            _ => Value::uniform(extend(word.base >> (offset % 8 * 8) & ((1 << (8 * size)) - 1), size, signed)),
        };
        self.set(result, value);
    }

    pub(super) fn local_address(&mut self, result: Reg, LocalPlace { offset, array }: LocalPlace) {
        let frame = &self.frames[self.frame];
        self.set(
            result,
            Value::pointer((frame.local_start + offset).into(), Origin::Frame { depth: frame.depth, array }),
        );
    }
}
