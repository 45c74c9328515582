// CUB's block-wide sorts and ranks.
#include "sweep.h"
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_radix_sort.cuh>

#include "tiles.h"

CASE(block_merge_sort) {
  tiles<64>([] __device__(Items &items, Tile tile) {
    using Sort = cub::BlockMergeSort<int, 64, ITEMS, int>;
    __shared__ Sort::TempStorage room;
    Items copies;
    for (int i = 0; i < ITEMS; i++) copies[i] = items[i];
    Sort(room).Sort(copies, items, Less(), tile.valid, INT_MAX), __syncthreads();
    for (int i = 0; i < ITEMS; i++) items[i] = tile.rank * ITEMS + i < tile.valid ? items[i] : 0;
    Sort(room).StableSort(items, Less());
  }, sort_tile);
}
CASE(block_radix_sort) {
  tiles<96>([] __device__(Items &items, Tile) {
    using Sort = cub::BlockRadixSort<int, 96, ITEMS, int>;
    __shared__ Sort::TempStorage room;
    Items copies;
    for (int i = 0; i < ITEMS; i++) copies[i] = items[i];
    Sort(room).SortDescending(copies, items, 0, 15), __syncthreads();
    Sort(room).SortBlockedToStriped(items, copies, 0, 15);
  }, [](Keys &tile, int valid) { sort_tile(tile, valid), stripe(tile, valid); });
}

// Some algorithms rank equal keys in another order, so the keys are put where their ranks say.
template <cub::RadixRankAlgorithm ALGORITHM> void block_radix_rank() {
  tiles<64>([] __device__(Items &items, Tile tile) {
    using Rank = cub::detail::block_radix_rank_t<ALGORITHM, 64, 5, false, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Rank::TempStorage room;
    __shared__ int ranked[64 * ITEMS];
    unsigned digits[ITEMS];
    Items ranks;
    for (int i = 0; i < ITEMS; i++) digits[i] = items[i] % 32;
    Rank(room).RankKeys(digits, ranks, cub::BFEDigitExtractor<unsigned>(0, 5));
    for (int i = 0; i < ITEMS; i++) ranked[ranks[i]] = digits[i];
    __syncthreads();
    for (int i = 0; i < ITEMS; i++) items[i] = ranked[tile.rank * ITEMS + i];
  }, [](Keys &tile, int valid) {
    for (int &key : tile) key %= 32;
    sort_tile(tile, valid);
  });
}
NAMED_CASE(rank_basic, block_radix_rank<cub::RADIX_RANK_BASIC>);
NAMED_CASE(rank_memoize, block_radix_rank<cub::RADIX_RANK_MEMOIZE>);
NAMED_CASE(rank_match, block_radix_rank<cub::RADIX_RANK_MATCH>);
NAMED_CASE(rank_early_counts, block_radix_rank<cub::RADIX_RANK_MATCH_EARLY_COUNTS_ANY>);
NAMED_CASE(rank_atomic_or, block_radix_rank<cub::RADIX_RANK_MATCH_EARLY_COUNTS_ATOMIC_OR>);
