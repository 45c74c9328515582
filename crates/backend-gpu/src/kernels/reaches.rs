//! Applies a kernel's formulas to each launch, and remembers the results.

use super::proofs::{PROVING, values_of};
use super::{Kernel, Kernels, Prepared};
use crate::Request;
use crate::memory::Pointer;
use findings::Dim3;
use instrument::proof::owners::{Launch, private_objects};
use instrument::{Memory, Survey};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

const MAX_REMEMBERED: usize = 256;
/// Interpreting a launch can take a few tenths of a second, so it is done only so often for a kernel.
const MAX_INTERPRETED: usize = 32;
const MAX_FAILURES: usize = 2;

#[derive(Default)]
pub struct Reaches {
    /// The accesses that the first launch has made, and kept in bounds for sure. Later launches either do so too or get
    /// all checks of bounds, so there are only two variants.
    inside: Option<BTreeSet<u32>>,
    /// By the grid, the block and the arguments that matter.
    known: FxHashMap<(Dim3, Dim3, Vec<u8>), Known>,
    /// What the interpreter has found to be private, where the formulas have left something.
    interpreted: FxHashMap<Launch, u32>,
    /// How often that has been nothing more.
    failures: usize,
}

struct Known {
    private: u32,
    /// For each pointer argument, the hull of what the accesses on those lines touch. Absent if one is unknown.
    hulls: Option<Vec<Range<u64>>>,
}

/// What is proved of one launch.
#[derive(Default)]
pub struct Proved {
    /// One bit for each of the formulas' objects.
    pub private: u32,
    pub is_inside: bool,
}

impl Reaches {
    /// Lines of the PTX.
    pub fn inside(&self) -> BTreeSet<u32> {
        self.inside.clone().unwrap_or_default()
    }

    fn apply_formulas(&mut self, survey: &Survey, request: &Request, arguments: &[u8], pointers: &[Pointer]) -> Proved {
        let formulas = &survey.formulas;
        let fits = |index: usize, bytes: &Range<u64>| {
            let Pointer { value, bounds, .. } = &pointers[index];
            bytes.is_empty()
                || bounds.start <= bytes.start
                    && bytes.end <= bounds.end
                    && value.is_multiple_of(survey.arguments[index].alignment.into())
        };
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let key = (request.grid, request.block, formulas.inputs(arguments).flatten().copied().collect());
        let known = self.known.entry(key).or_insert_with(|| {
            let reach = formulas.reach(request.grid, request.block, arguments);
            let pointer_of = |memory: &Memory| survey.arguments.iter().position(|it| it.memory() == *memory);
            let accesses = || {
                formulas
                    .accesses
                    .iter()
                    .zip(&reach.bytes)
                    .map(|(it, bytes)| (it.line, pointer_of(&it.memory).zip(bytes.as_ref())))
            };
            let inside = self.inside.get_or_insert_with(|| {
                let is_proved =
                    |place: Option<(usize, &Range<u64>)>| place.is_some_and(|it| !it.1.is_empty() && fits(it.0, it.1));
                let lines =
                    |proved| accesses().filter(|it| is_proved(it.1) == proved).map(|it| it.0).collect::<BTreeSet<_>>();
                &lines(true) - &lines(false)
            });
            let mut hulls = vec![Range { start: u64::MAX, end: 0 }; pointers.len()];
            let all_known = accesses().filter(|(line, _)| inside.contains(line)).try_for_each(|(_, place)| {
                let (index, bytes) = place?;
                if !bytes.is_empty() {
                    hulls[index] = hulls[index].start.min(bytes.start)..hulls[index].end.max(bytes.end);
                }
                Some(())
            });
            Known { private: reach.private, hulls: all_known.map(|()| hulls) }
        });
        let all_fit = |hulls: &Vec<_>| hulls.iter().enumerate().all(|(index, hull)| fits(index, hull));
        let has_lines = self.inside.as_ref().is_some_and(|lines| !lines.is_empty());
        Proved { private: known.private, is_inside: has_lines && known.hulls.as_ref().is_some_and(all_fit) }
    }
}

impl Kernels {
    pub(crate) fn prove_globals(
        &self,
        (kernel, survey): (&Kernel, &Survey),
        prepared: &mut Prepared,
        request: &Request,
        (arguments, pointers): (&[u8], &[Pointer]),
    ) -> Proved {
        if !self.reporter.settings.fast_paths {
            return Proved::default();
        }
        let (reaches, objects) = (&mut prepared.reaches, &survey.formulas.objects);
        let mut proved = reaches.apply_formulas(survey, request, arguments, pointers);
        let is_useful = reaches.failures < MAX_FAILURES || reaches.interpreted.len() > reaches.failures;
        if proved.private.count_ones() as usize == objects.len() || !is_useful {
            return proved;
        }
        let arguments = values_of(&survey.steering_arguments, arguments);
        let launch = Launch { grid: request.grid, block: request.block, arguments };
        if reaches.interpreted.len() < MAX_INTERPRETED && !reaches.interpreted.contains_key(&launch) {
            let make = |module: &ptx::Module| private_objects(module, &kernel.name, objects, &launch);
            let private = self.cached(kernel, prepared.architectures, &(objects, &launch), PROVING, make).unwrap_or(0);
            reaches.failures += usize::from(private & !proved.private == 0);
            reaches.interpreted.insert(launch.clone(), private);
        }
        proved.private |= reaches.interpreted.get(&launch).copied().unwrap_or(0);
        proved
    }
}
