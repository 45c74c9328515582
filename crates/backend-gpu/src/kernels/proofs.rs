//! Keeps, for each kernel, a proof that holds for all of its launches so far.
//!
//! A launch that the proof does not cover weakens it, and the kernel is compiled again. It never grows back, so launches
//! of different shapes soon share one instrumented kernel.

use super::{Kernel, Kernels, Made, Prepared};
use crate::Request;
use findings::{Check, Stats};
use instrument::InstrumentedKernel;
use instrument::proof::{Analysis, Obstacle, Premises, Proof, prove};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub const PROVING: &str = "proving which checks are needless";
/// A kernel whose shape or arguments change more often than this gets all of its checks instead.
const MAX_ANALYSES: usize = 32;

#[derive(Default)]
pub struct Proofs {
    /// Absent before the first launch.
    in_use: Option<Proof>,
    /// How often it has been weakened.
    version: u32,
    /// For all launches of a shape.
    general: FxHashMap<Premises, Arc<Analysis>>,
    /// Those that are known to imply the proof in use.
    covered: FxHashSet<Premises>,
    obstacles: BTreeMap<u32, Obstacle>,
}

impl Proofs {
    pub fn in_use(&self) -> Proof {
        self.in_use.clone().unwrap_or_default()
    }

    fn weaken_to(&mut self, proof: &Proof) {
        let weaker = self.in_use.as_ref().map_or_else(|| proof.clone(), |known| known.intersection(proof));
        if self.in_use.as_ref() != Some(&weaker) {
            (self.in_use, self.version) = (Some(weaker), self.version + 1);
        }
    }

    /// What `--stats` tells of an instrumented kernel's accesses.
    pub fn stats(&self, instrumented: &InstrumentedKernel) -> Stats {
        let (mut stats, proof) = (Stats::default(), self.in_use());
        let proved =
            [("shared accesses cannot race", proof.race_free), ("shared accesses stay in bounds", proof.in_bounds)];
        let counts = proved.into_iter().map(|(what, lines)| (what.into(), lines.len() as u64));
        stats.proofs.extend(counts.filter(|&(_, count)| count > 0));
        for (site, attributes) in instrumented.sites.iter().zip(instrumented.recorded()) {
            let why = match self.obstacles.get(&site.place.ptx_line) {
                _ if attributes.memory.may_be_global() => continue,
                Some(Obstacle::UnknownAddress) => "data decides its address",
                Some(Obstacle::Conflict) => "another thread's may meet it",
                Some(Obstacle::CalledBarrier) => "a called function has a barrier",
                Some(Obstacle::TooLong) => "the proof would take too long",
                None => "it is in a called function, or proofs are off",
            };
            stats.add_slow_path(format!("a shared access in the code is recorded, since {why}"), 1);
        }
        stats
    }
}

/// A number of more than 32 bits is mostly a pointer, which changes from launch to launch and decides nothing.
pub fn values_of(wanted: &[Range<usize>], arguments: &[u8]) -> Vec<(Range<usize>, u64)> {
    let value = |bytes: &Range<usize>| {
        let number = arguments.get(bytes.clone())?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        u32::try_from(number).is_ok().then(|| (bytes.clone(), number))
    };
    wanted.iter().filter_map(value).collect()
}

impl Kernels {
    /// Makes the kernel's proof hold for this launch too, and gives its version. `arguments` are absent if they may
    /// change unseen, as a graph's can.
    pub(crate) fn prove(
        &self,
        kernel: &Kernel,
        prepared: &mut Prepared,
        request: &Request,
        arguments: Option<&[u8]>,
    ) -> Made<u32> {
        let (settings, architectures, proofs) = (&self.reporter.settings, prepared.architectures, &mut prepared.proofs);
        let mut premises = Premises {
            block: request.block,
            dynamic_shared: request.dynamic_shared,
            checks_bounds: settings.has(Check::Memory),
            checks_barriers: settings.has(Check::Sync),
            arguments: None,
        };
        if !settings.fast_paths || proofs.covered.contains(&premises) {
            return Ok(proofs.version);
        }
        let analyse = |premises: &Premises| {
            let make = |module: &ptx::Module| prove(module, &kernel.name, premises);
            self.cached(kernel, architectures, premises, PROVING, make)
        };
        let is_spent = proofs.covered.len() >= MAX_ANALYSES;
        let general = match proofs.general.get(&premises) {
            Some(known) => known.clone(),
            None if is_spent => {
                proofs.weaken_to(&Proof { race_free: [].into(), in_bounds: [].into(), ..proofs.in_use() });
                return Ok(proofs.version);
            }
            None => proofs.general.entry(premises.clone()).insert_entry(Arc::new(analyse(&premises)?)).get().clone(),
        };
        let values = general.arguments.as_ref().zip(arguments).map(|(wanted, all)| values_of(wanted, all));
        let closer = Premises { arguments: values, ..premises.clone() };
        if proofs.covered.contains(&closer) {
            return Ok(proofs.version);
        }
        proofs.obstacles.extend(&general.obstacles);
        let is_enough = proofs.in_use.as_ref().is_some_and(|in_use| general.proof.covers(in_use));
        if closer.arguments.is_none() || is_enough || is_spent {
            proofs.weaken_to(&general.proof);
        } else {
            proofs.weaken_to(&general.refined_by(&analyse(&closer)?));
            premises = closer;
        }
        proofs.covered.insert(premises);
        Ok(proofs.version)
    }
}
