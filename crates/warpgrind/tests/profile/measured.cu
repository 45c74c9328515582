// Scenarios for a profile on a real GPU. The first argument chooses one, and each prints `ok` if its results are those of
// one run of each launch. A mark says that the counts must be the virtual GPU's, that there must be some, or why there
// are none.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <mma.h>
#include <thread>
#include <vector>

constexpr int N = 1024;
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

static int *zeros(size_t count = N) {
  int *cells;
  cudaMalloc(&cells, count * sizeof(int)), cudaMemset(cells, 0, count * sizeof(int));
  return cells;
}

static bool all_are(const int *cells, int value, int count = N) {
  std::vector<int> host(count);
  cudaMemcpy(host.data(), cells, count * sizeof(int), cudaMemcpyDefault);
  return host == std::vector<int>(count, value);
}

__global__ void add(int *cells, int amount) { cells[INDEX] += amount; }
__global__ void closed_add(int *cells, int amount) { cells[INDEX] += amount; }
__global__ void tally(int *total) { atomicAdd(total, 1); }

__device__ int calls[N];
__constant__ int step = 3;
__global__ void call(int *out) { out[INDEX] = calls[INDEX] += step; }

struct Lists { int *first, **others; };
__global__ void follow(Lists lists) { lists.first[INDEX]++, lists.others[INDEX / (N / 2)][INDEX % (N / 2)]++; }

// `base` points into one object, and the index leads to another.
__global__ void rebased(int *base, long distance) { base[distance + INDEX]++; }

__device__ __noinline__ int gather(const int *from, int stride) { return from[threadIdx.x * stride]; }
__device__ __noinline__ int depth(int n) { return n < 2 ? n : depth(n - 1) + depth(n - 2); }
__global__ void callers(int *cells) {
  __shared__ int tile[1024];
  for (int k = threadIdx.x; k < 1024; k += 32) tile[k] = 1;
  __syncwarp();
  int sum = gather(cells + 32, 1);
  sum += gather(cells + 32, 16);
  sum += gather(tile, 32);
  cells[threadIdx.x] += sum + depth(6);
}

__global__ void grid_sum(int *cells) {
  cells[INDEX]++;
  cooperative_groups::this_grid().sync();
  cells[N - 1 - INDEX]++;
}

__global__ void fragments(const half *a, float *c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(left, a, 16), load_matrix_sync(right, a, 32), load_matrix_sync(sum, c, 16, mem_row_major);
  mma_sync(sum, left, right, sum);
  for (float &element : sum.x) element = __int_as_float(__float_as_int(element) + 1);
  store_matrix_sync(c, sum, 16, mem_row_major);
}

__global__ void bulk_add(int *cells) {
  __shared__ alignas(128) int ones[N];
  for (int k = threadIdx.x; k < N; k += 32) ones[k] = 1;
  asm volatile("fence.proxy.async;");
  __syncwarp();
  if (threadIdx.x == 0)
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], 4096;\n"
                 "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group 0;" ::"l"(cells),
                 "r"((unsigned)__cvta_generic_to_shared(ones)) : "memory");
}

// Lanes part and meet in ways that have no nesting, leave early, and shuffle while others wait.
__device__ __noinline__ int steps(int n) {
  for (int count = 0;; count++) {
    if (n == 1 || count == 20) return count;
    n = n % 2 ? 3 * n + 1 : n / 2;
  }
}
__global__ void tangle(const int *in, int *out) {
  int lane = threadIdx.x % 32, sum = 0;
  if (threadIdx.x >= 50) return;
  for (int outer = 0; outer < lane % 5; outer++) {
    for (int inner = lane; inner > 0; inner -= 3) {
      if (inner % 7 == 0 && in[inner] == 0) continue;
      if (inner == 4 || in[inner + 32] != 0) break;
      sum += in[inner * outer];
    }
    if (lane % 3 == outer) sum += steps(lane + 1);
  }
  if (lane < 8) sum += __shfl_xor_sync(0xff, sum, 1);
  sum += in[8 * lane];
  __syncthreads();
  out[threadIdx.x] += sum >= 0;
}

__global__ void greet(int *cells) {
  if (cells[INDEX]++ == 0 && INDEX == 0) printf("hello\n");
}

__global__ void from_heap(int *cells) {
  int *mine = (int *)malloc(sizeof(int));
  *(volatile int *)mine = 1, cells[INDEX] += *mine, free(mine);
}

__global__ void wait_for(volatile int *flag, int *cells) {
  while (!*flag) {}
  cells[INDEX]++;
}

__global__ void paint(int *cells, cudaSurfaceObject_t surface) {
  if (surface) surf1Dwrite(1, surface, 0);
  cells[INDEX]++;
}

#ifdef __CUDACC_RDC__
__global__ void parent(int *cells) { add<<<4, 256>>>(cells, 1); }
#endif

__global__ void overrun(int *cells) { cells[INDEX + 1] = 1; }
__global__ void refuse(int *cells) { assert(cells[INDEX] == 1); }

static bool in_place() {
  int *cells = zeros(), *total = zeros(1);
  for (int round = 0; round < 3; round++) add<<<4, 256>>>(cells, 1), tally<<<4, 256>>>(total);
  add<<<8, 128>>>(cells, 1);
  return all_are(cells, 4) && all_are(total, 3 * N, 1);
}

static bool variables() {
  int *out = zeros();
  call<<<4, 256>>>(out);
  return all_are(out, 3);
}

static bool through(int *far) {
  int *cells = zeros(), *halves[] = {zeros(N / 2), far}, **others = (int **)zeros(4);
  cudaMemcpy(others, halves, sizeof halves, cudaMemcpyHostToDevice);
  follow<<<4, 256>>>({cells, others});
  return all_are(cells, 1) && all_are(halves[0], 1, N / 2) && all_are(far, 1, N / 2);
}

static bool pointers() { return through(zeros(N / 2)); }

static bool other_object() {
  int *near = zeros(), *far = zeros();
  rebased<<<4, 256>>>(near + 1, far - near - 1);
  return all_are(near, 0) && all_are(far, 1);
}

static bool functions() {
  int *cells = zeros();
  callers<<<1, 32>>>(cells);
  return all_are(cells, 9, 32);
}

static bool divergent() {
  int *cells = zeros();
  tangle<<<1, 64>>>(zeros(), cells);
  return all_are(cells, 1, 50);
}

static bool cooperative() {
  int *cells = zeros();
  void *arguments[] = {&cells};
  cudaLaunchCooperativeKernel((void *)grid_sum, 4, 256, arguments, 0, 0);
  return all_are(cells, 2);
}

static bool matrices() {
  int *cells = zeros();
  fragments<<<1, 32>>>((half *)zeros(), (float *)cells);
  return all_are(cells, 1, 256);
}

static bool bulk() {
  int *cells = zeros();
  bulk_add<<<1, 32>>>(cells);
  return all_are(cells, 1);
}

static bool printing() {
  int *cells = zeros();
  greet<<<4, 256>>>(cells);
  return all_are(cells, 1);
}

// Each thread has its own stream, and its own part of one allocation.
static bool threads() {
  int *cells = zeros(4 * N);
  cudaDeviceSynchronize();
  std::vector<std::thread> all;
  for (int part = 0; part < 4; part++)
    all.emplace_back([=] {
      cudaStream_t stream;
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
      for (int round = 0; round < 60; round++) add<<<4 << round % 6, 256 / (1 << round % 6), 0, stream>>>(cells + part * N, 1);
      cudaStreamSynchronize(stream);
    });
  for (auto &thread : all) thread.join();
  return all_are(cells, 60, 4 * N);
}

static int *pinned() {
  int *cells;
  cudaMallocHost(&cells, N * sizeof(int));
  return (int *)memset(cells, 0, N * sizeof(int));
}

static bool add_once(int *cells) {
  add<<<4, 256>>>(cells, 1);
  return all_are(cells, 1);
}

static bool pinned_argument() { return add_once(pinned()); }
static bool pinned_pointer() { return through(pinned()); }

static bool managed() {
  int *cells;
  cudaMallocManaged(&cells, N * sizeof(int)), cudaMemset(cells, 0, N * sizeof(int));
  return add_once(cells);
}

static bool heap() {
  int *cells = zeros();
  from_heap<<<1, 32>>>(cells);
  return all_are(cells, 1, 32);
}

// The copy that releases the kernel comes after its launch.
static bool waiting() {
  int *flag = zeros(1), *cells = zeros(), *one = pinned(), *other = zeros();
  cudaStream_t streams[2];
  for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  // The driver would wait for the device to load it.
  tally<<<1, 1>>>(other), cudaDeviceSynchronize();
  wait_for<<<1, 32, 0, streams[0]>>>(flag, cells);
  tally<<<1, 32, 0, streams[0]>>>(other);
  *one = 1, cudaMemcpyAsync(flag, one, sizeof(int), cudaMemcpyHostToDevice, streams[1]);
  cudaDeviceSynchronize();
  return all_are(cells, 1, 32) && all_are(other, 33, 1);
}

static bool no_room() {
  size_t free, total;
  cudaMemGetInfo(&free, &total);
  int *cells;
  cudaMalloc(&cells, free / 3 * 2), cudaMemset(cells, 0, N * sizeof(int));
  return add_once(cells);
}

static bool surface() {
  int *cells = zeros();
  paint<<<4, 256>>>(cells, 0);
  return all_are(cells, 1);
}

static bool exported() {
  int *cells = zeros();
  cudaIpcMemHandle_t handle;
  return !cudaIpcGetMemHandle(&handle, cells) && add_once(cells);
}

static void *entry_point(const char *name) {
  void *function;
  return cudaGetDriverEntryPointByVersion(name, &function, 12000, 0, nullptr), function;
}
#define DRIVER(name) ((decltype(&name))entry_point(#name))

static bool mapped() {
  constexpr size_t BYTES = 2 << 20;
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory;
  CUdeviceptr cells;
  cudaFree(nullptr), DRIVER(cuMemCreate)(&memory, BYTES, &properties, 0), DRIVER(cuMemAddressReserve)(&cells, BYTES, 0, 0, 0);
  DRIVER(cuMemMap)(cells, BYTES, 0, memory, 0), DRIVER(cuMemSetAccess)(cells, BYTES, &access, 1);
  cudaMemset((int *)cells, 0, BYTES);
  return add_once((int *)cells);
}

static bool peer() {
  cudaSetDevice(1);
  int *cells = zeros();
  cudaDeviceSynchronize(), cudaSetDevice(0), cudaDeviceEnablePeerAccess(1, 0);
  add<<<4, 256>>>(cells, 1), cudaDeviceSynchronize();
  return all_are(cells, 1);
}

static bool beside_capture() {
  int *cells = zeros();
  cudaStream_t streams[2];
  cudaGraph_t graph;
  for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaDeviceSynchronize(), cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
  add<<<4, 256, 0, streams[1]>>>(cells, 1);
  return !cudaStreamEndCapture(streams[0], &graph) && !cudaDeviceSynchronize() && all_are(cells, 1);
}

static bool children() {
  int *cells = zeros();
#ifdef __CUDACC_RDC__
  parent<<<1, 1>>>(cells);
#endif
  return all_are(cells, 1);
}

static bool closed() {
  int *cells = zeros();
  closed_add<<<4, 256>>>(cells, 1);
  return all_are(cells, 1);
}

static bool graph() {
  int *cells = zeros();
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add<<<4, 256, 0, stream>>>(cells, 1), add<<<4, 256, 0, stream>>>(cells, 2);
  cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph, 0);
  for (int round = 0; round < 2; round++) cudaGraphLaunch(executable, stream);
  return all_are(cells, 6);
}

static bool overrunning() {
  overrun<<<4, 256>>>(zeros());
  return cudaDeviceSynchronize() == cudaSuccess;
}

static bool asserting() {
  refuse<<<1, 1>>>(zeros());
  return cudaDeviceSynchronize() == cudaErrorAssert;
}

int main(int argc, char **argv) {
#define SCENARIO(name) \
  if (argc > 1 && !strcmp(argv[1], #name)) return puts(name() ? "ok" : "wrong"), 0;
  SCENARIO(in_place)        // profile: same counts
  SCENARIO(variables)       // profile: same counts
  SCENARIO(pointers)        // profile: same counts
  SCENARIO(other_object)    // profile: counted
  SCENARIO(functions)       // profile: same counts
  SCENARIO(divergent)       // profile: same counts
  SCENARIO(cooperative)     // profile: counted
  SCENARIO(matrices)        // profile: same counts
  SCENARIO(bulk)            // profile: same counts
  SCENARIO(printing)        // profile: same counts
  SCENARIO(threads)         // profile: same counts
  SCENARIO(pinned_argument) // profile: the host or another device
  SCENARIO(pinned_pointer)  // profile: the host or another device
  SCENARIO(managed)         // profile: the host or another device
  SCENARIO(heap)            // profile: the device's heap
  SCENARIO(waiting)         // profile: waits for the host or for another kernel
  SCENARIO(no_room)         // profile: no room for a copy
  SCENARIO(surface)         // profile: writes to a surface
  SCENARIO(exported)        // profile: shares device memory
  SCENARIO(mapped)          // profile: cannot restore
  SCENARIO(beside_capture)  // profile: a graph is being captured
  SCENARIO(peer)
  SCENARIO(children)
  SCENARIO(closed)
  SCENARIO(graph)           // profile: as a whole
  SCENARIO(overrunning)
  SCENARIO(asserting)
  return 2;
}
