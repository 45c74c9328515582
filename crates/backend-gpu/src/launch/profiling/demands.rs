//! Puts a launch's counts through the forecast's model, which tells each line's part of the time that is measured.

use super::counts::{FunctionCounts, LaunchCounts};
use findings::{AccessKind, AccessProfile, Counters, LaunchProfile, MemorySpace, Route};
use forecast::memory::{Layout, Requests, guess_traffic};
use forecast::{Assembly, Call, Device, Residency, Workload};
use hardware::DeviceModel;
use std::collections::BTreeMap;
use std::sync::Arc;

/// `places` has each function's place numbers by statement.
pub fn add(counts: &LaunchCounts, places: &[BTreeMap<usize, u32>], model: &DeviceModel, profile: &mut LaunchProfile) {
    let (device, resources) = (Device::of(model), profile.resources.clone());
    let block_warps = profile.launch.shape.block.iter().product::<u32>().div_ceil(hardware::WARP);
    let call = |(function, places)| call_of(counts, function, places, block_warps, profile);
    let mut calls: Vec<Call> = counts.functions.iter().zip(places).map(call).collect();
    let requests = calls.iter_mut().flat_map(|call| &mut call.statements).flat_map(|it| &mut it.requests);
    let dram = guess_traffic(&device, requests, &counts.touched);
    let residency = Residency::of(&device, &profile.launch.shape, &resources);
    Workload::new(calls, resources, residency, &[], block_warps).forecast(&device, &dram).fill(profile);
}

fn call_of(
    launch: &LaunchCounts,
    counts: &FunctionCounts,
    places: &BTreeMap<usize, u32>,
    block_warps: u32,
    profile: &mut LaunchProfile,
) -> Call {
    let mut call = Call::new(
        Arc::new(Assembly::of(&launch.module, &launch.module[counts.function], profile.resources.registers)),
        counts.root,
    );
    for (positions, tally) in &counts.runs {
        for (&position, &place) in places.range(positions.clone()) {
            let executed = &mut call.statements[position];
            executed.threads = tally.threads;
            (executed.warps, executed.passes, executed.place) =
                (tally.warps, tally.warps.div_ceil(block_warps.into()), place);
        }
    }
    for access in &counts.accesses {
        let (Some(method), Some(&place)) = (call.assembly.access(access.position), places.get(&access.position)) else {
            continue;
        };
        let mut requests = Requests::of_sums(access.kind, &access.sums, &access.sample.access, &method);
        requests.object = access.sample.object.as_ref().map_or(0, |object| object.address);
        let own = access.sums.profile(access.attributes, access.kind, access.sample.clone());
        requests.profile =
            own.and_then(|own| hardware::tally::position(&profile.accesses, &AccessProfile { place, ..own }));
        if access.kind == AccessKind::Atomic && access.attributes.route == Route::Global {
            let bytes = launch.touched.get(&requests.object).copied().unwrap_or(u64::MAX);
            requests.guess_contention(&access.sums, &method, bytes);
            if let Some(index) = requests.profile {
                let addresses = (bytes / u64::from(access.attributes.size)).max(1);
                profile.accesses[index].atomics_on_one_address += access.sums.atomics / addresses;
            }
        }
        call.statements[access.position].requests.push(requests);
    }
    for (position, counters) in &counts.plain {
        call.statements[*position].requests.push(plain_requests(counters));
    }
    call
}

/// Of local memory, or of bulk copies, which count as loads.
fn plain_requests(it: &Counters) -> Requests {
    match (it.local_loads, it.local_stores) {
        (0, 0) => {
            let (sectors, lines) = (it.global_sectors, it.global_sectors.div_ceil(4));
            let layout =
                Layout { wavefronts: it.shared_wavefronts, sectors, lines, whole_lines: lines, short_requests: 0 };
            let misses = Some(forecast::memory::Misses::evenly(1.0));
            Requests { count: it.bulk_copies, layout, misses, ..Requests::new(MemorySpace::Global, AccessKind::Read) }
        }
        (loads, 0) => Requests::of_local(AccessKind::Read, loads, loads, it.local_sectors),
        (_, stores) => Requests::of_local(AccessKind::Write, stores, stores, it.local_sectors),
    }
}
