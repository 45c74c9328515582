//! Names an instruction together with the calls that led to it by one small number.

use super::{Program, SourceRef};
use findings::DevicePlace;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

/// An instruction in one calling context. Recursive calls share a context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub u32);

impl Site {
    /// Observers may pack a site into this many bits.
    pub const BITS: u32 = rules::limits::kernels::MAX_SITE_BITS;
}

/// Sites below the number of ops have no caller; each further context takes a run as long as its routine.
#[derive(Default)]
pub(crate) struct SiteTable(RwLock<Contexts>);

#[derive(Default)]
struct Contexts {
    list: Vec<Context>,
    by_call: FxHashMap<(Site, u32), u32>,
    /// Some call found no sites left, and its instructions have the sites that name no caller.
    is_full: bool,
}

#[derive(Clone, Copy)]
struct Context {
    first_site: u32,
    end_site: u32,
    entry: u32,
    caller: Site,
}

impl Contexts {
    fn of(&self, site: Site) -> Option<Context> {
        self.list.get(self.list.partition_point(|context| context.first_site <= site.0).checked_sub(1)?).copied()
    }

    fn chain(&self, site: Site) -> impl Iterator<Item = Context> {
        std::iter::successors(self.of(site), |context| self.of(context.caller))
    }
}

impl Program {
    /// What to add to a position in `routine` to get its site when it is called from `caller`.
    pub fn site_shift(&self, caller: Site, routine: u32) -> u32 {
        let ops = &self.routines[routine as usize].ops;
        let mut contexts = self.sites.0.write();
        if let Some(&shift) = contexts.by_call.get(&(caller, routine)) {
            return shift;
        }
        let next = contexts.list.last().map_or(self.ops.len() as u32, |last| last.end_site);
        let end_site = next + ops.len() as u32;
        let recursion = contexts.chain(caller).find(|context| context.entry == ops.start);
        let first_site = match recursion {
            Some(context) => context.first_site,
            None if end_site >> Site::BITS != 0 => {
                contexts.is_full = true;
                ops.start
            }
            None => {
                contexts.list.push(Context { first_site: next, end_site, entry: ops.start, caller });
                next
            }
        };
        contexts.by_call.insert((caller, routine), first_site - ops.start);
        first_site - ops.start
    }

    pub fn has_lost_callers(&self) -> bool {
        self.sites.0.read().is_full
    }

    /// The positions of the instruction and of the calls that led to it.
    fn positions(&self, mut site: Site) -> Vec<u32> {
        let contexts = self.sites.0.read();
        let mut positions = Vec::new();
        while let Some(context) = contexts.of(site) {
            positions.push(site.0 - context.first_site + context.entry);
            site = context.caller;
        }
        positions.push(site.0);
        positions
    }

    /// The position of the call in the kernel that led to `site`.
    pub fn outermost_call(&self, site: Site) -> Option<u32> {
        self.positions(site)[1..].last().copied()
    }

    pub fn position(&self, site: Site) -> u32 {
        self.positions(site)[0]
    }

    /// The first op of the same calling context that has the same place in the source, and is watched alike.
    pub fn first_copy(&self, site: Site) -> Site {
        let pc = self.position(site);
        let identity = |pc: u32| (self.sources[pc as usize].location, self.ops[pc as usize].watch);
        let first = (self.routine_at(pc).ops.start..pc)
            .find(|&other| identity(pc).0.is_some() && identity(other) == identity(pc));
        first.map_or(site, |first| Site(site.0 - (pc - first)))
    }

    pub fn instruction(&self, pc: u32, source: SourceRef) -> Option<&ptx::Instruction> {
        self.module[self.routine_at(pc).function].body.as_ref()?.get(source.statement as usize)?.instruction()
    }

    pub fn place(&self, site: Site) -> DevicePlace {
        self.place_beside(site, self.sources[self.position(site) as usize])
    }

    /// The place of `source`, which is in the same function and calling context as `site`.
    pub fn place_beside(&self, site: Site, source: SourceRef) -> DevicePlace {
        let (mut place, positions) = (DevicePlace::default(), self.positions(site));
        if let Some(instruction) = self.instruction(positions[0], source) {
            place.ptx_line = instruction.ptx_line;
            let function = &self.module[self.routine_at(positions[0]).function];
            place.instruction = self.module.show(function, instruction).to_string();
        }
        for (depth, pc) in positions.into_iter().enumerate() {
            let function = &self.module[self.routine_at(pc).function];
            let location = if depth == 0 { source.location } else { self.sources[pc as usize].location };
            place.frames.extend(ptx_analysis::frames(&self.module, function, location));
        }
        place
    }
}
