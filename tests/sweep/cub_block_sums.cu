// CUB's block-wide reductions, scans, histograms and decoding of runs.
#include "sweep.h"
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_run_length_decode.cuh>
#include <cub/block/block_scan.cuh>

#include "tiles.h"

template <int THREADS, cub::BlockReduceAlgorithm ALGORITHM> void block_reduce() {
  tiles<THREADS>([] __device__(Items &items, Tile tile) {
    using Reduce = cub::BlockReduce<int, THREADS, ALGORITHM>;
    __shared__ typename Reduce::TempStorage room;
    int largest = Reduce(room).Reduce(items, Larger());
    __syncthreads();
    int sum = Reduce(room).Sum(items[0], (tile.valid + ITEMS - 1) / ITEMS);
    if (tile.rank == 0) items[0] = sum, items[1] = largest;
  }, [](Keys &tile, int valid) {
    tile[1] = *std::max_element(tile.begin(), tile.end());
    sum_firsts(tile, valid);
  });
}
NAMED_CASE(reduce_raking, block_reduce<128, cub::BLOCK_REDUCE_RAKING>);
NAMED_CASE(reduce_raking_ragged, block_reduce<70, cub::BLOCK_REDUCE_RAKING>);
NAMED_CASE(reduce_commutative, block_reduce<128, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>);
NAMED_CASE(reduce_by_warps, block_reduce<128, cub::BLOCK_REDUCE_WARP_REDUCTIONS>);
NAMED_CASE(reduce_by_warps_ragged, block_reduce<70, cub::BLOCK_REDUCE_WARP_REDUCTIONS>);

struct Prefix {
  __device__ int operator()(int) const { return 3; }
};

template <int THREADS, cub::BlockScanAlgorithm ALGORITHM> void block_scan() {
  tiles<THREADS>([] __device__(Items &items, Tile) {
    using Scan = cub::BlockScan<int, THREADS, ALGORITHM>;
    __shared__ typename Scan::TempStorage room;
    int total;
    Prefix prefix;
    Scan(room).InclusiveScan(items, items, Larger()), __syncthreads();
    Scan(room).ExclusiveSum(items, items, total), __syncthreads();
    Scan(room).InclusiveScan(items, items, Larger(), prefix);
    items[0] += total;
  }, [](Keys &tile, int) {
    std::partial_sum(tile.begin(), tile.end(), tile.begin(), Larger());
    int total = 0;
    for (int &key : tile) total += std::exchange(key, std::max(total, 3));
    for (size_t i = 0; i < tile.size(); i += ITEMS) tile[i] += total;
  });
}
NAMED_CASE(scan_raking, block_scan<128, cub::BLOCK_SCAN_RAKING>);
NAMED_CASE(scan_raking_ragged, block_scan<70, cub::BLOCK_SCAN_RAKING>);
NAMED_CASE(scan_memoize, block_scan<96, cub::BLOCK_SCAN_RAKING_MEMOIZE>);
NAMED_CASE(scan_by_warps, block_scan<96, cub::BLOCK_SCAN_WARP_SCANS>);

template <cub::BlockHistogramAlgorithm ALGORITHM> void block_histogram() {
  tiles<64>([] __device__(Items &items, Tile tile) {
    using Histogram = cub::BlockHistogram<unsigned char, 64, ITEMS, 256, ALGORITHM>;
    __shared__ typename Histogram::TempStorage room;
    __shared__ unsigned counts[256];
    unsigned char samples[ITEMS];
    for (int i = 0; i < ITEMS; i++) samples[i] = items[i];
    Histogram(room).Histogram(samples, counts), __syncthreads();
    for (int i = 0; i < ITEMS; i++) items[i] = counts[tile.rank * ITEMS + i];
  }, [](Keys &tile, int) {
    for (int key : std::exchange(tile, Keys(256))) tile[key % 256]++;
  });
}
NAMED_CASE(histogram_by_sort, block_histogram<cub::BLOCK_HISTO_SORT>);
NAMED_CASE(histogram_by_atomics, block_histogram<cub::BLOCK_HISTO_ATOMIC>);

CASE(run_length_decode) {
  tiles<64>([] __device__(Items &items, Tile) {
    using Decode = cub::BlockRunLengthDecode<int, 64, ITEMS, ITEMS>;
    __shared__ Decode::TempStorage room;
    Items lengths;
    for (int i = 0; i < ITEMS; i++) lengths[i] = 1 + items[i] % 3;
    unsigned total;
    Decode(room, items, lengths, total).RunLengthDecode(items, 0);
  }, [](Keys &tile, int) {
    for (int key : std::exchange(tile, Keys())) tile.insert(tile.end(), 1 + key % 3, key);
    tile.resize(64 * ITEMS);
  });
}
