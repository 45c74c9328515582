//! Launches that leave multiprocessors without a block, or lanes without a thread.

use super::{ARITHMETIC, Draft, Evidence, LEAST_SHARE, Waste};
use crate::diagnose::phrases::volume;
use crate::profile::figures::share;
use crate::profile::kernel::Example;
use crate::source::expression::{code_only, split_list};
use crate::text::counted;
use findings::{Advice, AdviceKind, Bound, LaunchProfile};
use hardware::{Rates, WARP, overlap};

/// A block that costs less is over within about the time that a launch takes anyway.
const LEAST_BLOCK_COST: f64 = 8000.0;
/// With less data than this for each thread, the grid has grown with the input as far as it can.
const LEAST_THREAD_BYTES: u64 = 64;
/// No grid that follows its input gives a thread this much.
const MOST_THREAD_BYTES: u64 = 16 << 10;
/// With this much data for each multiprocessor, the input could fill the GPU.
const LEAST_MULTIPROCESSOR_BYTES: f64 = 4096.0;
/// A launch that would save this much is worth a word, however little data it has.
const LONG_SECONDS: f64 = 1e-3;
const LEAST_EMPTY_LANES: f64 = 0.3;

/// If most multiprocessors have no block and the launch is long: what they could have done meanwhile, in the unit of
/// `cost`, and the share of the launch's time that they would have saved.
pub fn idle_multiprocessors(rates: &Rates, profile: &LaunchProfile, cost: f64) -> Option<(f64, f64)> {
    let blocks = volume(profile.launch.shape.grid) as f64;
    if 2.0 * blocks > rates.multiprocessors || cost / blocks < LEAST_BLOCK_COST {
        return None;
    }
    let saving = match &profile.forecast {
        Some(it) => share(overlap::saving(&it.demands, &it.idle), overlap::seconds(&it.demands)),
        None => 1.0 - blocks / rates.multiprocessors,
    };
    Some((cost / blocks * (rates.multiprocessors - blocks), saving))
}

/// Whether the source gives the grid as a number, as in `<<<1, 256>>>`.
fn is_literal(launch: &Example) -> bool {
    let code = launch.location.source.as_ref().map(|source| code_only(&source.text)).unwrap_or_default();
    code.split_once("<<<").is_some_and(|(_, rest)| split_list(rest)[0].parse::<u32>().is_ok())
}

pub fn small_grid(evidence: &Evidence) -> Option<Advice> {
    let (small, multiprocessors) = (&evidence.kernel.small_grids, evidence.rates.multiprocessors);
    let (launch, device) = (&small.worst, &evidence.model.name);
    let blocks = volume(launch.shape.grid);
    let thread_bytes = launch.bytes_touched / blocks.saturating_mul(volume(launch.shape.block)).max(1);
    let has_work_to_split = thread_bytes >= LEAST_THREAD_BYTES || small.worst_saving >= LONG_SECONDS;
    if small.saving < LEAST_SHARE * evidence.all_seconds || !has_work_to_split {
        return None;
    }
    let is_input_large = launch.bytes_touched as f64 >= LEAST_MULTIPROCESSOR_BYTES * multiprocessors;
    let depends_on_input = !is_input_large || !is_literal(launch) && thread_bytes < MOST_THREAD_BYTES;

    let message = format!("`{}` keeps {blocks} of the {multiprocessors} multiprocessors busy", evidence.name());
    let label = format!("{}, with much to do", counted(blocks, "block"));
    let waste = Waste { cost: small.waste, ..Waste::default() };
    let draft = Draft::new(AdviceKind::SmallGrid, waste, message, &launch.location, label);
    let mut advice = evidence.given(draft, small.saving);
    advice.saving.depends_on_input = depends_on_input;
    if depends_on_input {
        advice
            .explanation
            .notes
            .push("this is expected if the input was made small for profiling, so it ranks last".into());
    }
    advice.explanation.help.push(format!("split the work over at least {multiprocessors} blocks for the {device}"));
    Some(advice)
}

pub fn partial_warps(evidence: &Evidence) -> Option<Draft> {
    let (launch, instructions) = (&evidence.kernel.slowest, evidence.summary.counters.warp_instructions as f64);
    let (blocks, threads) = (volume(launch.shape.grid), volume(launch.shape.block));
    let lanes = threads.next_multiple_of(WARP.into());
    let empty = 1.0 - share(threads as f64, lanes as f64);
    let bounds = [&ARITHMETIC[..], &[Bound::L1, Bound::Blocks]].concat();
    let waste = Waste::of(evidence.rates.issue_cycles(instructions * empty), &evidence.kernel.demands, &bounds, empty);
    // A few small blocks are a small job, which could not fill many warps anyway.
    if empty < LEAST_EMPTY_LANES || blocks < WARP.into() {
        return None;
    }
    let message = format!("blocks of {} leave {} of {lanes} lanes empty", counted(threads, "thread"), lanes - threads);
    let label = format!("{} of {}", counted(blocks, "block"), counted(threads, "thread"));
    let mut advice = Draft::new(AdviceKind::PartialWarp, waste, message, &launch.location, label);
    advice.explanation.help.push("make the block a multiple of 32 threads, such as 128 or 256".into());
    Some(advice)
}
