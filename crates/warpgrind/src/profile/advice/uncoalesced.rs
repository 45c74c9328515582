//! Lanes that step through global memory with gaps between them. A gather that data steers gets no advice: the
//! table shows its cost, but no change of index would mend it.

use super::{Access, Draft, Evidence, Waste, also_at};
use crate::diagnose::phrases::verb;
use crate::profile::figures::{share, three_digits};
use findings::{AdviceKind, Bound};
use hardware::access::SECTOR_BYTES;
use std::cmp::Reverse;
use std::ops::RangeInclusive;

/// A wider stride is more likely a row than a struct.
const MAX_STRUCT: u32 = 64;
/// cuRAND decides the layout of its generators' states.
const RANDOM_STATE_BYTES: RangeInclusive<u32> = 48..=72;

pub fn find(evidence: &Evidence) -> Vec<Draft> {
    evidence.accesses_by_object(true).iter().filter_map(|accesses| of_object(evidence, accesses)).collect()
}

fn is_as_good_as_can_be(evidence: &Evidence, access: &Access, all: &[&Access]) -> bool {
    let stride = access.stride();
    // As for a `float3`, a complex number or an RGB pixel: the cache keeps each sector until its few fields are used.
    // Whether wider elements are used whole is not recorded.
    let has_few_fields =
        stride <= 3 * access.profile.sample.size && (stride > u32::BITS || access.has_gaps_filled(all));
    has_few_fields || evidence.summary.symbol.contains("curandState") && RANDOM_STATE_BYTES.contains(&stride)
}

/// A cache may have spared the next level the gaps already, so a level saves only what it moves beyond the ideal.
fn waste(evidence: &Evidence, access: &Access) -> Waste {
    let (it, kernel) = (&access.profile, evidence.kernel);
    let mut waste = access.turns(it.strided_excess as f64, access.strided_share());
    let needed = (it.cost.saturating_sub(it.strided_excess) * SECTOR_BYTES) as f64;
    for (bound, all_bytes) in [(Bound::L2, kernel.traffic.l2_bytes), (Bound::Dram, kernel.traffic.dram_bytes)] {
        let moved = all_bytes as f64 * share(it.demands[bound], kernel.demands[bound]);
        waste.demands[bound] = it.demands[bound] * share((moved - needed).max(0.0), moved);
    }
    waste
}

fn of_object(evidence: &Evidence, all: &[&Access]) -> Option<Draft> {
    let mut strided = all.to_vec();
    strided.retain(|it| it.is_strided() && evidence.is_users(&it.location) && !is_as_good_as_can_be(evidence, it, all));
    strided.sort_by_key(|access| Reverse(access.profile.strided_excess));
    let waste: Waste = strided.iter().map(|access| waste(evidence, access)).sum();
    let worst = strided.first()?;

    let (it, stride, size) = (&worst.profile, worst.stride(), worst.profile.sample.size);
    let message = format!("threads {} {} with a stride of {stride} bytes", verb(it.kind), worst.name.phrase);
    let [actual, ideal] = [it.cost, it.ideal].map(|sectors| three_digits(sectors as f64 / it.requests as f64));
    let label = format!("{actual} sectors for each warp, where {ideal} would do");
    let mut advice = Draft::new(AdviceKind::Uncoalesced, waste, message, &worst.location, label);
    let step = format!("neighbouring lanes are {} elements of {size} bytes apart", stride / size);
    let others = also_at(strided.iter().map(|access| &access.location));
    advice.explanation.help.push(if stride <= MAX_STRUCT {
        "keep each field in an array of its own, or move a whole element at once as an aligned vector such as `float4`"
            .into()
    } else {
        "let `threadIdx.x` run along the contiguous index; if another access needs it the other way, go through a \
         shared tile"
            .into()
    });
    Some(Draft { access: Some(it.sample.clone()), ..advice.with_notes([Some(step), others]) })
}
