// CUB's primitives for whole warps and for parts of them.
#include "sweep.h"
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cub/warp/warp_store.cuh>

#include "tiles.h"

template <int WIDTH, cub::WarpLoadAlgorithm LOAD, cub::WarpStoreAlgorithm STORE> void warp_load_store() {
  tiles<WIDTH, 64 / WIDTH>([] __device__(Items &items, Tile tile) {
    using Load = cub::WarpLoad<int, ITEMS, LOAD, WIDTH>;
    using Store = cub::WarpStore<int, ITEMS, STORE, WIDTH>;
    __shared__ union { typename Load::TempStorage load; typename Store::TempStorage store; } rooms[64 / WIDTH];
    auto &room = rooms[tile.group];
    unsigned lanes = cub::WarpMask<WIDTH>(tile.group % (32 / WIDTH));
    Items loaded;
    if (tile.valid == WIDTH * ITEMS) Load(room.load).Load(tile.keys, loaded);
    else Load(room.load).Load(tile.keys, loaded, tile.valid);
    __syncwarp(lanes);
    if (tile.valid == WIDTH * ITEMS) Store(room.store).Store(tile.scratch, loaded);
    else Store(room.store).Store(tile.scratch, loaded, tile.valid);
    __syncwarp(lanes);
    Load(room.load).Load(tile.scratch, items, tile.valid, 0);
  }, LOAD == cub::WARP_LOAD_STRIPED ? stripe : unchanged);
}
#define WARP_LOAD_CASE(name, width) \
  NAMED_CASE(warp_##name##_##width, warp_load_store<width, cub::WARP_LOAD_##name, cub::WARP_STORE_##name>)
WARP_LOAD_CASE(DIRECT, 32);
WARP_LOAD_CASE(STRIPED, 16);
WARP_LOAD_CASE(VECTORIZE, 32);
WARP_LOAD_CASE(TRANSPOSE, 32);
WARP_LOAD_CASE(TRANSPOSE, 8);

template <int WIDTH, cub::WarpExchangeAlgorithm ALGORITHM> void warp_exchange() {
  tiles<WIDTH, 64 / WIDTH>([] __device__(Items &items, Tile tile) {
    using Exchange = cub::WarpExchange<int, ITEMS, WIDTH, ALGORITHM>;
    __shared__ typename Exchange::TempStorage rooms[64 / WIDTH];
    unsigned lanes = cub::WarpMask<WIDTH>(tile.group % (32 / WIDTH));
    Exchange exchange(rooms[tile.group]);
    exchange.BlockedToStriped(items, items), __syncwarp(lanes);
    exchange.StripedToBlocked(items, items), __syncwarp(lanes);
    if constexpr (ALGORITHM == cub::WARP_EXCHANGE_SMEM) {
      Items ranks;
      for (int i = 0; i < ITEMS; i++) ranks[i] = tile.rank * ITEMS + i;
      exchange.ScatterToStriped(items, ranks);
    } else {
      exchange.BlockedToStriped(items, items);
    }
  }, stripe);
}
NAMED_CASE(warp_exchange, warp_exchange<16, cub::WARP_EXCHANGE_SMEM>);
NAMED_CASE(warp_exchange_by_shuffles, warp_exchange<ITEMS, cub::WARP_EXCHANGE_SHUFFLE>);

template <int WIDTH> void warp_merge_sort() {
  tiles<WIDTH, 64 / WIDTH>([] __device__(Items &items, Tile tile) {
    using Sort = cub::WarpMergeSort<int, ITEMS, WIDTH>;
    __shared__ typename Sort::TempStorage rooms[64 / WIDTH];
    Sort(rooms[tile.group]).Sort(items, Less(), tile.valid, INT_MAX);
    for (int i = 0; i < ITEMS; i++) items[i] = tile.rank * ITEMS + i < tile.valid ? items[i] : 0;
  }, [](Keys &tile, int valid) { std::sort(tile.begin(), tile.begin() + valid); });
}
NAMED_CASE(warp_merge_sort, warp_merge_sort<32>);
NAMED_CASE(warp_merge_sort_of_8, warp_merge_sort<8>);

// A width that is no power of two takes shared memory instead of shuffles, and a warp to itself.
template <int WIDTH, int GROUPS> void warp_reduce() {
  tiles<WIDTH, GROUPS>([] __device__(Items &items, Tile tile) {
    using Reduce = cub::WarpReduce<int, WIDTH>;
    __shared__ typename Reduce::TempStorage rooms[4][GROUPS];
    int sum = Reduce(rooms[0][tile.group]).Sum(items[0], (tile.valid + ITEMS - 1) / ITEMS);
    int largest = Reduce(rooms[1][tile.group]).Reduce(items[1], Larger());
    int from_head = Reduce(rooms[2][tile.group]).HeadSegmentedSum(items[2], int(tile.rank % 3 == 0));
    int to_tail = Reduce(rooms[3][tile.group]).TailSegmentedSum(items[3], int(tile.rank % 3 == 2));
    if (tile.rank == 0) items[0] = sum, items[1] = largest, items[2] = from_head, items[3] = to_tail;
  }, [](Keys &tile, int valid) {
    sum_firsts(tile, valid);
    for (size_t i = 1; i < tile.size(); i += ITEMS) tile[1] = std::max(tile[1], tile[i]);
    for (int i : {2, 3}) tile[i] += tile[i + ITEMS] + tile[i + 2 * ITEMS];
  });
}
NAMED_CASE(warp_reduce, warp_reduce<32, 2>);
NAMED_CASE(warp_reduce_of_8, warp_reduce<8, 8>);
NAMED_CASE(warp_reduce_of_7, warp_reduce<7, 1>);

template <int WIDTH, int GROUPS> void warp_scan() {
  tiles<WIDTH, GROUPS>([] __device__(Items &items, Tile tile) {
    using Scan = cub::WarpScan<int, WIDTH>;
    __shared__ typename Scan::TempStorage rooms[4][GROUPS];
    int total;
    Scan(rooms[0][tile.group]).InclusiveSum(items[0], items[0], total);
    Scan(rooms[1][tile.group]).ExclusiveSum(items[1], items[1]);
    Scan(rooms[2][tile.group]).InclusiveScan(items[2], items[2], Larger());
    items[3] = total + Scan(rooms[3][tile.group]).Broadcast(items[3], 2);
  }, [](Keys &tile, int) {
    int sum = 0, before = 0, largest = 0, third = tile[2 * ITEMS + 3];
    for (size_t i = 0; i < tile.size(); i += ITEMS) {
      tile[i] = sum += tile[i];
      before += std::exchange(tile[i + 1], before);
      tile[i + 2] = largest = std::max(largest, tile[i + 2]);
    }
    for (size_t i = 3; i < tile.size(); i += ITEMS) tile[i] = sum + third;
  });
}
NAMED_CASE(warp_scan, warp_scan<32, 2>);
NAMED_CASE(warp_scan_of_8, warp_scan<8, 8>);
NAMED_CASE(warp_scan_of_7, warp_scan<7, 1>);
