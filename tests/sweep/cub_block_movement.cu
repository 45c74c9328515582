// CUB's block-wide loads, stores, exchanges and comparisons of neighbours.
#include "sweep.h"
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/block/block_store.cuh>

#include "tiles.h"

// Stores the valid keys from items that are not initialised past the end, and loads them again.
template <cub::BlockLoadAlgorithm LOAD, cub::BlockStoreAlgorithm STORE> void block_load_store() {
  tiles<96>([] __device__(Items &items, Tile tile) {
    using Load = cub::BlockLoad<int, 96, ITEMS, LOAD>;
    using Store = cub::BlockStore<int, 96, ITEMS, STORE>;
    __shared__ union { typename Load::TempStorage load; typename Store::TempStorage store; } room;
    Items loaded;
    if (tile.valid == 96 * ITEMS) Load(room.load).Load(tile.keys, loaded);
    else Load(room.load).Load(tile.keys, loaded, tile.valid);
    __syncthreads();
    if (tile.valid == 96 * ITEMS) Store(room.store).Store(tile.scratch, loaded);
    else Store(room.store).Store(tile.scratch, loaded, tile.valid);
    __syncthreads();
    Load(room.load).Load(tile.scratch, items, tile.valid, 0);
  }, LOAD == cub::BLOCK_LOAD_STRIPED ? stripe : unchanged);
}
#define BLOCK_LOAD_CASE(name) \
  NAMED_CASE(block_##name, block_load_store<cub::BLOCK_LOAD_##name, cub::BLOCK_STORE_##name>)
BLOCK_LOAD_CASE(DIRECT);
BLOCK_LOAD_CASE(STRIPED);
BLOCK_LOAD_CASE(VECTORIZE);
BLOCK_LOAD_CASE(TRANSPOSE);
BLOCK_LOAD_CASE(WARP_TRANSPOSE);
BLOCK_LOAD_CASE(WARP_TRANSPOSE_TIMESLICED);

template <bool SLICED> void block_exchange() {
  tiles<96>([] __device__(Items &items, Tile tile) {
    using Exchange = cub::BlockExchange<int, 96, ITEMS, SLICED>;
    __shared__ typename Exchange::TempStorage room;
    Items ranks;
    for (int i = 0; i < ITEMS; i++) ranks[i] = 96 * ITEMS - 1 - tile.rank * ITEMS - i;
    Exchange(room).BlockedToStriped(items, items), __syncthreads();
    Exchange(room).StripedToBlocked(items, items), __syncthreads();
    Exchange(room).BlockedToWarpStriped(items, items), __syncthreads();
    Exchange(room).WarpStripedToBlocked(items, items), __syncthreads();
    Exchange(room).ScatterToBlocked(items, items, ranks), __syncthreads();
    Exchange(room).ScatterToStriped(items, items, ranks);
  }, stripe);
}
NAMED_CASE(block_exchange, block_exchange<false>);
NAMED_CASE(block_exchange_sliced, block_exchange<true>);

CASE(block_shuffle) {
  tiles<70>([] __device__(Items &items, Tile) {
    using Shuffle = cub::BlockShuffle<int, 70>;
    __shared__ Shuffle::TempStorage room;
    Shuffle(room).Up(items, items), __syncthreads();
    Shuffle(room).Down(items, items), __syncthreads();
    Shuffle(room).Rotate(items[0], items[0], 1), __syncthreads();
    Shuffle(room).Rotate(items[0], items[0], 69), __syncthreads();
    Shuffle(room).Offset(items[1], items[1], 1);
  }, [](Keys &tile, int) {
    tile.back() = tile[tile.size() - 2];
    for (size_t i = 1; i + ITEMS < tile.size(); i += ITEMS) tile[i] = tile[i + ITEMS];
  });
}
CASE(block_adjacent_difference) {
  tiles<70>([] __device__(Items &items, Tile tile) {
    using Difference = cub::BlockAdjacentDifference<int, 70>;
    __shared__ Difference::TempStorage room;
    Items other;
    Difference(room).SubtractLeft(items, other, Minus()), __syncthreads();
    Difference(room).SubtractRight(other, items, Minus()), __syncthreads();
    Difference(room).SubtractLeftPartialTile(items, other, Minus(), tile.valid), __syncthreads();
    Difference(room).SubtractRightPartialTile(other, items, Minus(), tile.valid);
  }, [](Keys &tile, int valid) {
    for (int end : {int(tile.size()), valid}) {
      std::adjacent_difference(tile.begin(), tile.begin() + end, tile.begin());
      for (int i = 0; i + 1 < end; i++) tile[i] -= tile[i + 1];
    }
  });
}
CASE(block_discontinuity) {
  tiles<70>([] __device__(Items &items, Tile) {
    using Flags = cub::BlockDiscontinuity<int, 70>;
    __shared__ Flags::TempStorage room;
    Items heads, tails, heads_too, tails_too;
    Flags(room).FlagHeads(heads, items, Less()), __syncthreads();
    Flags(room).FlagTails(tails, items, Less()), __syncthreads();
    Flags(room).FlagHeadsAndTails(heads_too, tails_too, items, Less());
    for (int i = 0; i < ITEMS; i++) items[i] = heads[i] + heads_too[i] + 4 * (tails[i] + tails_too[i]);
  }, [](Keys &tile, int) {
    Keys old = tile;
    for (size_t i = 0; i < old.size(); i++)
      tile[i] = 2 * (i == 0 || old[i - 1] < old[i]) + 8 * (i + 1 == old.size() || old[i] < old[i + 1]);
  });
}
