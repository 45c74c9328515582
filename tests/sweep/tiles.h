// For CUB's block and warp primitives: each group of threads works on one tile of the keys.
#pragma once

constexpr int ITEMS = 4;
using Items = int[ITEMS];

struct Tile {
  // The tile's keys, and as much memory that is not initialised.
  int *keys, *scratch;
  // The last tile is cut short.
  int valid;
  // Of the thread in its group, and of the group in its block.
  int rank, group;
};

// Each thread starts with consecutive keys, or zeros past the end, and the items that it is left with are the result.
template <int WIDTH, class Body> __global__ void on_tiles(int *keys, int *scratch, int *results, int n, Body body) {
  int first = (blockIdx.x * blockDim.x + threadIdx.x) / WIDTH * WIDTH * ITEMS, rank = threadIdx.x % WIDTH;
  if (first >= n) return;
  Tile tile{keys + first, scratch + first, min(n - first, WIDTH * ITEMS), rank, int(threadIdx.x / WIDTH)};
  Items items;
  for (int i = 0; i < ITEMS; i++) items[i] = rank * ITEMS + i < tile.valid ? tile.keys[rank * ITEMS + i] : 0;
  body(items, tile);
  for (int i = 0; i < ITEMS; i++) results[first + rank * ITEMS + i] = items[i];
}

// `on_host` does to a whole tile what the threads do to their items.
template <int WIDTH, int GROUPS = 1, class Body, class OnHost> void tiles(Body body, OnHost on_host) {
  int size = WIDTH * ITEMS, count = (n + size - 1) / size, *results = fresh(count * size);
  if (on_device) on_tiles<WIDTH><<<(count + GROUPS - 1) / GROUPS, WIDTH * GROUPS>>>(a, fresh(n), results, n, body);
  for (int first = 0; first < n && !on_device; first += size) {
    int valid = std::min(size, n - first);
    Keys tile(a + first, a + first + valid);
    tile.resize(size);
    on_host(tile, valid);
    std::copy(tile.begin(), tile.end(), results + first);
  }
  keep(results, results + count * size);
}

inline void unchanged(Keys &, int) {}
inline void sort_tile(Keys &tile, int) { tile = sorted(tile); }

// Each thread's items lie a whole group apart.
inline void stripe(Keys &tile, int) {
  Keys old = tile;
  for (size_t i = 0; i < tile.size(); i++) tile[i] = old[i % ITEMS * (tile.size() / ITEMS) + i / ITEMS];
}

// The first item becomes the sum of the first items of the threads that have keys.
inline void sum_firsts(Keys &tile, int valid) {
  for (int i = ITEMS; i < valid; i += ITEMS) tile[0] += tile[i];
}
