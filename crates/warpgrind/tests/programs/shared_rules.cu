// Programs on which two checkers with rules of their own would differ. Usage: shared_rules SCENARIO [fixed]
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>

const int N = 256;
const size_t BYTES = N * sizeof(int);
static bool fixed;
static int *a, *b;
static cudaStream_t one, two;

__global__ void set(int *out, int value) { out[threadIdx.x] = value; }
__global__ void copy(int *out, const int *in) { out[threadIdx.x] = in[threadIdx.x]; }

// Eleven stores that only agree meet one instruction, and so does the twelfth, which differs.
__global__ void many_writers(int *words, int last) {
  if (blockIdx.x == 0) {
#pragma unroll
    for (int at = 0; at < 12; at++) asm volatile("st.global.b32 [%0], %1;" ::"l"(words + at), "r"(at < 11 ? 1 : last));
  } else {
#pragma unroll 1
    for (int at = 0; at < 12; at++) asm volatile("st.global.b32 [%0], 1;" ::"l"(words + at));
  }
}
static void pairs_of_many_sites() { many_writers<<<2, 1>>>(a, fixed ? 1 : 2); }

// CUB makes flags of loads and stores that pass the cache by.
template <bool BYPASSES> __global__ void peek(int *flag, int *seen) {
  if (blockIdx.x == 0 && BYPASSES) __stcg(flag, 1);
  else if (blockIdx.x == 0) *flag = 1;
  else *seen = BYPASSES ? __ldcg(flag) : *flag;
}
static void cache_operators() {
  cudaMemset(a, 0, BYTES);
  fixed ? peek<true><<<2, 1>>>(a, b) : peek<false><<<2, 1>>>(a, b);
}

__global__ void __cluster_dims__(2) count_in_cluster(int *counter) {
  asm volatile("red.relaxed.cluster.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
static void cluster_scope() { cudaMemset(a, 0, BYTES), count_in_cluster<<<fixed ? 2 : 64, 1>>>(a); }

// As Triton updates a tile that is smaller than the block: every thread loads, and only the owners store.
__global__ void update_tile(int *tile, int owners, bool is_exchanged) {
  int *cell = tile + threadIdx.x % 16, value;
  asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(cell));
  if (is_exchanged) value += __shfl_xor_sync(~0u, value, 1);
  asm volatile("{ .reg .pred owns; setp.lt.u32 owns, %2, %3; @owns st.global.b32 [%0], %1; }" ::"l"(cell), "r"(value + 1),
               "r"(threadIdx.x), "r"(owners));
}
static void spare_threads() { cudaMemset(a, 0, BYTES), update_tile<<<1, 128>>>(a, fixed ? 16 : 128, false); }
static void spare_warps() { cudaMemset(a, 0, BYTES), update_tile<<<1, 128>>>(a, fixed ? 16 : 128, true); }

// As Triton changes a layout: each warp stores the whole row.
__global__ void store_in_every_warp(int *out, bool is_dynamic) {
  extern __shared__ int scratch[];
  __shared__ int named[32];
  if (is_dynamic) scratch[threadIdx.x % 32] = threadIdx.x % 32 + 1;
  else named[threadIdx.x % 32] = threadIdx.x % 32 + 2;
  __syncthreads();
  out[threadIdx.x] = is_dynamic ? scratch[31 - threadIdx.x % 32] : named[threadIdx.x / 4];
}
static void redundant_stores() { store_in_every_warp<<<1, 128, 128>>>(a, fixed); }

// The last threads read an element that is not theirs, work on it, and skip the store.
__global__ void decay(float *values, int count, int rounds) {
  float value = values[min(int(threadIdx.x), count - 1)];
#pragma unroll 1
  for (int round = 0; round < rounds; round++) value = value * 0.5f + 1;
  if (threadIdx.x < count) values[threadIdx.x] = value;
}
static void long_reader() { cudaMemset(a, 0, BYTES), decay<<<1, 33>>>((float *)a, 32, fixed ? 100 : 20000); }

// More accesses meet on one page than can be kept, and the grid's barrier orders them all.
__global__ void read_then_update(int *table) {
  int sum = 0;
  for (int step = 0; step < 2; step++) {
    for (int at = 0; at < N; at++) sum += table[at];
    cooperative_groups::this_grid().sync();
    if (threadIdx.x < N / gridDim.x) table[blockIdx.x * N / gridDim.x + threadIdx.x] += sum + 1;
    cooperative_groups::this_grid().sync();
  }
}
static void many_readers() {
  void *arguments[] = {&a};
  cudaMemset(a, 0, BYTES), cudaLaunchCooperativeKernel((void *)read_then_update, 64, N, arguments);
}

// Likewise with atomics, which the last block to finish reads.
__global__ void count_then_read(int *bins, int *finished) {
  __shared__ bool is_last;
  atomicAdd(bins + (threadIdx.x + blockIdx.x) % N, 1);
  __threadfence(), __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(finished, 1) == gridDim.x - 1;
  __syncthreads();
  if (is_last) __threadfence(), bins[threadIdx.x] *= 2;
}
static void many_atomics() { cudaMemset(a, 0, BYTES), cudaMemset(b, 0, BYTES), count_then_read<<<512, N>>>(a, b); }

static void pageable_upload() {
  static int numbers[N];
  cudaMemcpy(a, numbers, BYTES, cudaMemcpyHostToDevice);
  copy<<<1, N, 0, fixed ? cudaStreamLegacy : one>>>(b, a);
}

static void copy_batch(void *first_to, void *first_from, void *second_to, void *second_from, size_t bytes) {
  void *to[] = {first_to, second_to};
  const void *from[] = {first_from, second_from};
  size_t sizes[] = {bytes, bytes}, first = 0;
  cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
  cudaMemcpyBatchAsync(to, from, sizes, 2, &attributes, &first, 1, one);
}
static void batch_overrun() { copy_batch(b, a, b + N / 2 + !fixed, a, BYTES / 2); }
static void batch_dependent() { copy_batch(b, a, b + N / 2, fixed ? a : b, BYTES / 2); }
static void batch_race() {
  set<<<1, N, 0, fixed ? one : two>>>(a, 7), copy_batch(b, a, b + N / 2, a, BYTES / 2);
}

// Each device has a legacy stream of its own, and a wait covers only the current device.
static void two_devices() {
  cudaSetDevice(1), cudaDeviceEnablePeerAccess(0, 0), cudaSetDevice(0);
  set<<<1, N>>>(a, 7);
  cudaSetDevice(fixed ? 0 : 1), cudaDeviceSynchronize();
  cudaSetDevice(1), copy<<<1, N>>>(b, a), cudaDeviceSynchronize(), cudaSetDevice(0);
}

// The first finding leaves the context alone, and the second ends it.
__global__ void bad_mask_then_overrun(int *out, int past) {
  out[threadIdx.x] = __shfl_sync(0xffff, threadIdx.x, 0);
  __syncthreads();
  out[past] = 0;
}
static void sticky_note() { bad_mask_then_overrun<<<1, 32>>>(a, N); }

int main(int argc, char **argv) {
  fixed = argc > 2;
  cudaMalloc(&a, BYTES), cudaMalloc(&b, BYTES);
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
#define SCENARIO(name) if (!strcmp(argv[1], #name)) name();
  SCENARIO(pairs_of_many_sites) SCENARIO(cache_operators) SCENARIO(cluster_scope) SCENARIO(spare_threads)
  SCENARIO(spare_warps) SCENARIO(pageable_upload) SCENARIO(batch_overrun) SCENARIO(batch_dependent) SCENARIO(batch_race)
  SCENARIO(redundant_stores) SCENARIO(long_reader) SCENARIO(many_readers) SCENARIO(many_atomics)
  SCENARIO(two_devices) SCENARIO(sticky_note)
  cudaDeviceSynchronize(), cudaFree(a), cudaFree(b);
  puts(cudaGetLastError() == cudaSuccess ? "ok" : "wrong");
}
