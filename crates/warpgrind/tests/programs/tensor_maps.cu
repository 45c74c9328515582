// Tensor maps in every place, and their bugs. Usage: tensor_maps SCENARIO [fixed]
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <cuda/ptx>
#include <vector>

namespace ptx = cuda::ptx;

const int ROWS = 16, COLUMNS = 32, BOX_ROWS = 8, BOX = BOX_ROWS * COLUMNS, BYTES = ROWS * COLUMNS * sizeof(int);
static bool fixed, is_wrong;
static int *in, *out;

template <class Function> Function *find(const char *name) {
  void *entry = nullptr;
  cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault);
  return (Function *)entry;
}
#define DRIVER(name) find<decltype(name)>(#name)

static CUtensorMap encode(void *address, cuuint64_t rows, cuuint64_t pitch = COLUMNS * sizeof(int)) {
  CUtensorMap map = {};
  cuuint64_t sizes[] = {COLUMNS, rows};
  cuuint32_t box[] = {COLUMNS, BOX_ROWS}, steps[] = {1, 1};
  DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, address, sizes, &pitch, box, steps, {}, {}, {}, {}); // encode
  return map;
}

// `out` must hold so many rows of `in`, from `first` on.
static void expect_rows(int first, int rows) {
  std::vector<int> seen(rows * COLUMNS);
  cudaMemcpy(seen.data(), out, seen.size() * sizeof(int), cudaMemcpyDeviceToHost);
  for (size_t i = 0; i < seen.size(); i++) is_wrong |= seen[i] != first * COLUMNS + i;
}

template <int ROOM = BOX> __device__ void fetch(const CUtensorMap *map, int column, int row, int *out) {
  __shared__ alignas(128) int tile[ROOM];
  __shared__ uint64_t landed;
  if (threadIdx.x == 0) ptx::mbarrier_init(&landed, 1), ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    const int corner[] = {column, row};
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &landed, BOX * sizeof(int));
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, map, corner, &landed); // load
  }
  while (!ptx::mbarrier_try_wait_parity(&landed, 0)) {}
  for (int i = threadIdx.x; i < ROOM; i += blockDim.x) out[i] = tile[i];
}

template <int ROOM = BOX> __global__ void load(const __grid_constant__ CUtensorMap map, int column, int row, int *out) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.tile [%0, {0, 0}];" ::"l"(&map));
  fetch<ROOM>(&map, column, row, out);
}

__global__ void store(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[BOX];
  tile[threadIdx.x] = blockIdx.x * BOX + threadIdx.x;
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    const int corner[] = {0, int(blockIdx.x * BOX_ROWS)};
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner, tile); // store
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
}

static void odd_pitch() { encode(in, 2, fixed ? 144 : 136); }

static void load_overruns() {
  load<<<1, 32>>>(encode(in, fixed ? ROWS : ROWS + 1), 0, ROWS - 4, out);
  expect_rows(ROWS - 4, 4);
}

static void store_overruns() {
  store<<<3, BOX>>>(encode(out, fixed ? ROWS : ROWS + 1));
  expect_rows(0, ROWS);
}

static void oversized() {
  load<<<1, 32>>>(encode(in, fixed ? ROWS : ROWS + 1), 0, 0, out);
  expect_rows(0, BOX_ROWS);
}

static void freed_tensor() {
  CUtensorMap map = encode(in, ROWS);
  if (!fixed) cudaFree(in);
  load<<<1, 32>>>(map, 0, 0, out);
}

static void small_tile() {
  if (fixed) load<<<1, 32>>>(encode(in, ROWS), 0, 0, out);
  else load<BOX / 2><<<1, 32>>>(encode(in, ROWS), 0, 0, out);
}

static void odd_column() { load<<<1, 32>>>(encode(in, ROWS), fixed ? 4 : 2, 0, out); }

static void blank_map() { load<<<1, 32>>>(fixed ? encode(in, ROWS) : CUtensorMap{}, 0, 0, out); }

__global__ void load_by_value(const CUtensorMap map, int *out) { fetch(&map, 0, 0, out); }

static void map_by_value() {
  if (fixed) load<<<1, 32>>>(encode(in, ROWS), 0, 0, out);
  else load_by_value<<<1, 32>>>(encode(in, ROWS), out);
}

// The placeholder overruns its allocation, and is never used.
static void moved_map() {
  int *small;
  cudaMalloc(&small, 16);
  CUtensorMap map = encode(small, ROWS);
  DRIVER(cuTensorMapReplaceAddress)(&map, in);
  ((uint64_t *)&map)[1] &= ~(1ull << 21);
  load<<<1, 32>>>(map, 0, BOX_ROWS, out);
  expect_rows(BOX_ROWS, BOX_ROWS);
  cudaFree(small);
}

// As in Triton's ragged maps, a size that has no bound leaves it to the kernel to stay inside.
static void unbounded() {
  load<<<1, 32>>>(encode(in, 1 << 30), 0, BOX_ROWS, out);
  expect_rows(BOX_ROWS, BOX_ROWS);
}

__constant__ CUtensorMap constant_map;
__device__ CUtensorMap global_map;
__global__ void load_by_constant(int *out) { fetch(&constant_map, 0, 1, out); }
__global__ void load_by_global(int *out) { fetch(&global_map, 0, 2, out); }

static void maps_in_memory() {
  CUtensorMap map = encode(in, ROWS);
  cudaMemcpyToSymbol(constant_map, &map, sizeof map), cudaMemcpyToSymbol(global_map, &map, sizeof map);
  load_by_constant<<<1, 32>>>(out), expect_rows(1, BOX_ROWS);
  load_by_global<<<1, 32>>>(out), expect_rows(2, BOX_ROWS);
}

__global__ void redirect(int *in, int *out, bool releases, bool acquires) {
  if (threadIdx.x == 0) {
    ptx::tensormap_replace_global_address(ptx::space_global, &global_map, in); // replace
    if (releases) ptx::fence_proxy_tensormap_generic(ptx::sem_release, ptx::scope_gpu);
    if (acquires) ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_gpu, &global_map, ptx::n32_t<128>());
  }
  fetch(&global_map, 0, 0, out);
}

static void change(bool releases, bool acquires) {
  CUtensorMap map = encode(in, BOX_ROWS);
  cudaMemcpyToSymbol(global_map, &map, sizeof map);
  redirect<<<1, 32>>>(in + 3 * COLUMNS, out, releases, acquires), expect_rows(3, BOX_ROWS);
}
static void no_release() { change(fixed, true); }
static void no_acquire() { change(true, fixed); }

__global__ void __cluster_dims__(2) broadcast(const __grid_constant__ CUtensorMap map, int *out) {
  __shared__ alignas(128) int tile[2 * BOX];
  __shared__ uint64_t landed;
  auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) ptx::mbarrier_init(&landed, 1), ptx::fence_proxy_async();
  cluster.sync();
  if (threadIdx.x == 0) {
    const int corner[] = {0, int(blockIdx.x * BOX_ROWS)};
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &landed, sizeof tile);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile + blockIdx.x * BOX, &map, corner, &landed, uint16_t(3));
  }
  while (!ptx::mbarrier_try_wait_parity(&landed, 0)) {}
  int other = (1 - blockIdx.x) * BOX + threadIdx.x;
  out[other] = tile[other];
  cluster.sync();
}
static void multicast() { broadcast<<<2, BOX>>>(encode(in, ROWS), out), expect_rows(0, ROWS); }

// The tensor is an argument only through its map.
static void streams_race() {
  cudaStream_t side;
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  store<<<2, BOX, 0, side>>>(encode(out, ROWS));
  if (fixed) cudaStreamSynchronize(side);
  expect_rows(0, ROWS);
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  std::vector<int> numbers(ROWS * COLUMNS);
  for (size_t i = 0; i < numbers.size(); i++) numbers[i] = i;
  cudaMalloc(&in, BYTES), cudaMalloc(&out, BYTES);
  cudaMemcpy(in, numbers.data(), BYTES, cudaMemcpyHostToDevice), cudaDeviceSynchronize();
#define SCENARIO(name) if (!strcmp(argv[1], #name)) name();
  SCENARIO(odd_pitch) SCENARIO(load_overruns) SCENARIO(store_overruns) SCENARIO(oversized) SCENARIO(freed_tensor)
  SCENARIO(small_tile) SCENARIO(odd_column) SCENARIO(blank_map) SCENARIO(moved_map) SCENARIO(unbounded)
  SCENARIO(maps_in_memory) SCENARIO(no_release) SCENARIO(no_acquire) SCENARIO(multicast) SCENARIO(streams_race)
  SCENARIO(map_by_value)
  cudaDeviceSynchronize(), cudaFree(in), cudaFree(out);
  puts(cudaGetLastError() == cudaSuccess && !is_wrong ? "ok" : "wrong");
}
