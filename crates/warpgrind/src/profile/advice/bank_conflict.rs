//! Lanes that step through shared memory onto the same banks. A padding is proposed only after it has been tried on
//! every access to the variable, since one that mends a read can spoil a write.

use super::{Access, Draft, Evidence, Waste, also_at};
use crate::diagnose::phrases::verb;
use crate::profile::figures::three_digits;
use findings::{AdviceKind, WarpAccess};
use hardware::access::{BANK_BYTES, WAVEFRONT_BYTES, cost_of_sample};
use std::cmp::Reverse;

const WIDEST_VECTOR: u32 = 16;
const SHORTEST_ROW: u64 = 32;
const MAX_PADDING_ELEMENTS: u64 = 8;
/// A conflict this deep is worth telling even if no padding cures it.
const DEEP: u64 = 4;

/// `bytes` are left unused after each `row` bytes.
#[derive(Clone, Copy)]
struct Padding {
    row: u64,
    bytes: u64,
    /// Whether the array has such rows already.
    is_natural: bool,
}

pub fn find(evidence: &Evidence) -> Vec<Draft> {
    evidence.accesses_by_object(false).iter().filter_map(|accesses| of_variable(evidence, accesses)).collect()
}

fn excess(access: &WarpAccess) -> f64 {
    let cost = cost_of_sample(access);
    f64::from(cost.actual - cost.ideal)
}

impl Padding {
    /// The wavefronts beyond the ideal that would be left, if each access fared as its sample does.
    fn excess_left(self, all: &[&Access]) -> f64 {
        let left = |Access { profile: it, .. }: &Access| {
            let offsets = it.sample.offsets.map(|offset| offset.map(|at| at + at / self.row * self.bytes));
            let (before, after) = (excess(&it.sample), excess(&WarpAccess { offsets, ..it.sample.clone() }));
            after * if before > 0.0 { (it.cost - it.ideal) as f64 / before } else { it.requests as f64 }
        };
        all.iter().map(|access| left(access)).sum()
    }
}

fn cure(worst: &Access, all: &[&Access]) -> Option<Padding> {
    let (it, stride) = (&worst.profile, u64::from(worst.stride()));
    // A stride that changes from turn to turn, as in a tree, is not the length of a row.
    let is_steady = (it.cost - it.ideal) as f64 >= 0.9 * excess(&it.sample) * it.requests as f64
        && all.iter().all(|other| !other.is_strided() || other.stride() == worst.stride());
    let alignment = all.iter().map(|access| u64::from(access.profile.sample.size)).fold(BANK_BYTES, u64::max);
    let rows = [(is_steady && stride >= SHORTEST_ROW).then_some((stride, true)), Some((WAVEFRONT_BYTES, false))];
    let present: u64 = all.iter().map(|access| access.profile.cost - access.profile.ideal).sum();
    rows.into_iter().flatten().filter(|(row, _)| row.is_multiple_of(alignment)).find_map(|(row, is_natural)| {
        let counts = 1..=if is_natural { MAX_PADDING_ELEMENTS } else { 1 };
        let paddings = counts.map(|count| Padding { row, bytes: count * alignment, is_natural });
        let tried = paddings.map(|it| (it.excess_left(all), it));
        let (left, best) = tried.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (left <= present as f64 / 4.0).then_some(best)
    })
}

fn of_variable(evidence: &Evidence, all: &[&Access]) -> Option<Draft> {
    let mut strided = all.to_vec();
    strided.retain(|access| access.is_strided() && evidence.is_users(&access.location));
    // ptxas merges such neighbours into one vector access, which has no conflict.
    strided.retain(|access| access.stride() > WIDEST_VECTOR || !access.has_gaps_filled(all));
    strided.sort_by_key(|access| Reverse(access.profile.strided_excess));
    let waste = |it: &&Access| {
        let as_vectors = 1.0 - f64::from(WIDEST_VECTOR) / f64::from(it.stride());
        let fraction = if it.has_gaps_filled(all) { as_vectors } else { it.strided_share() };
        it.turns(it.profile.strided_excess as f64, fraction)
    };
    let waste: Waste = strided.iter().map(waste).sum();
    let worst = strided.first()?;
    let (it, name, cure) = (&worst.profile, &worst.name.phrase, cure(worst, all));
    if cure.is_none() && it.cost < DEEP * it.ideal {
        return None;
    }

    let (sample, size) = (cost_of_sample(&it.sample), u64::from(it.sample.size));
    let ways = sample.actual.div_ceil(sample.ideal.max(1));
    let message = format!("threads {} {name} with {ways}-way bank conflicts", verb(it.kind));
    let [actual, ideal] = [it.cost, it.ideal].map(|wavefronts| three_digits(wavefronts as f64 / it.requests as f64));
    let label = format!("{actual} wavefronts for each warp, where {ideal} would do");
    let mut advice = Draft::new(AdviceKind::BankConflict, waste, message, &worst.location, label);
    let step = format!("neighbouring lanes are {} bytes apart, and the banks repeat every 128", worst.stride());
    let others = also_at(strided.iter().map(|access| &access.location));
    // A padding would part neighbours that ptxas loads as vectors.
    let is_merged = worst.has_gaps_filled(all);
    if is_merged {
        let (own, vector) = (u64::from(worst.stride()) / size, u64::from(WIDEST_VECTOR) / size);
        let help = format!(
            "give each thread runs of {vector} neighbouring elements, not of {own}, \
             with those of neighbouring lanes side by side"
        );
        advice.explanation.help.push(help);
    }
    advice.explanation.help.extend(cure.filter(|_| !is_merged).map(|Padding { row, bytes, is_natural }| {
        let (length, more) = (row / size, bytes / size);
        if is_natural {
            format!("pad each row of {name} from {length} to {} elements: `[{length} + {more}]`", length + more)
        } else {
            let term = if more == 1 { format!("i / {length}") } else { format!("i / {length} * {more}") };
            format!(
                "pad {name} by {more} in every {length} elements, indexing it with `i + {term}`, \
                 or let neighbouring lanes take neighbouring elements"
            )
        }
    }));
    Some(Draft { access: Some(it.sample.clone()), ..advice.with_notes([Some(step), others]) })
}
