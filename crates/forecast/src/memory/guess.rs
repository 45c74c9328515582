//! Requests for a back end that has only their sums and one sample of each, as a real GPU's does. With no addresses to
//! follow through the caches, the result is good for sharing out a measured time, and is no forecast.

use super::contention::cycles_if_even;
use super::{DramTraffic, Layout, Method, Misses, ObjectTraffic, Requests};
use crate::Device;
use findings::{AccessKind, MemorySpace, Route, WarpAccess};
use hardware::access::{Request, SECTOR_BYTES};
use hardware::tally::AccessSums;
use rustc_hash::FxHashMap;

impl Requests {
    /// All requests are taken to be laid out as the `sample` is.
    pub fn of_sums(kind: AccessKind, sums: &AccessSums, sample: &WarpAccess, method: &Method) -> Requests {
        let (offsets, mask) = hardware::access::lanes_of(sample);
        let request = Request { route: sample.route, size: sample.size, mask, offsets: &offsets };
        let (space, layout) = match (sample.route, method.merged_bytes) {
            (Route::Global, _) => (MemorySpace::Global, Layout::of_global(&request, &mut Vec::new())),
            (_, size) => {
                let wavefronts = Request { size: size.unwrap_or(sample.size), ..request }.cost().actual.into();
                (MemorySpace::Shared, Layout { wavefronts, ..Layout::default() })
            }
        };
        let mut all = Requests { layout, ..Requests::new(space, kind) };
        all.scale(sums.cost as f64 / f64::from(request.cost().actual.max(1)));
        all.layout.wavefronts = all.layout.wavefronts.max(sums.requests);
        // Lanes of different warps meet as often as those of one.
        let rivals = sums.requests as f64 * sums.collisions as f64 / (sums.atomics - sums.collisions).max(1) as f64;
        let misses = method.skips_l1.then(|| Misses::evenly(1.0));
        Requests { count: sums.requests, rivals, misses, ..all }
    }

    /// The atomics are taken to spread evenly over the `bytes` of their allocation that are touched.
    pub fn guess_contention(&mut self, sums: &AccessSums, method: &Method, bytes: u64) {
        let turns = if method.is_aggregated { sums.requests } else { sums.cost + sums.collisions };
        self.hottest_share = 4.0 / bytes.max(4) as f64;
        self.contended_cycles = cycles_if_even(turns, method, bytes);
    }
}

/// Fills in the misses of loads. `touched` has the bytes of each allocation.
pub fn guess_traffic<'a>(
    device: &Device,
    requests: impl Iterator<Item = &'a mut Requests>,
    touched: &FxHashMap<u64, u64>,
) -> DramTraffic {
    let mut global: Vec<_> = requests.filter(|it| it.space == MemorySpace::Global).collect();
    let mut asked: FxHashMap<u64, [u64; 2]> = FxHashMap::default();
    for it in &global {
        let sectors = asked.entry(it.object).or_default();
        sectors[0] += if it.kind == AccessKind::Write { 0 } else { it.layout.sectors };
        sectors[1] += it.written_sectors();
    }
    let once =
        |object: u64, sectors: u64| touched.get(&object).copied().unwrap_or(0).min(sectors * SECTOR_BYTES) as f64;
    for it in global.iter_mut().filter(|it| it.kind == AccessKind::Read) {
        // Between each sector missing once and its missing every time.
        let sectors = asked[&it.object][0].max(1);
        it.misses =
            it.misses.or(Some(Misses::evenly((once(it.object, sectors) / (sectors * SECTOR_BYTES) as f64).sqrt())));
    }
    if touched.values().sum::<u64>() <= device.l2_bytes {
        return DramTraffic::default();
    }
    let traffic = |(object, [read, written]): (u64, [u64; 2])| {
        let (for_reads, for_writes) = (once(object, read), once(object, written));
        (object, ObjectTraffic { missed_sectors: for_reads / SECTOR_BYTES as f64, for_reads, for_writes })
    };
    DramTraffic::of_objects(asked.into_iter().map(traffic).collect())
}
