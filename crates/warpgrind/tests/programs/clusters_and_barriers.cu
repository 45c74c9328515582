// Bulk copies, cluster memory and barriers, whose bugs both back ends find. Usage: clusters_and_barriers SCENARIO [fixed]
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda/barrier>
#include <cuda/ptx>

namespace ptx = cuda::ptx;
namespace groups = cooperative_groups;

const int N = 64, BYTES = N * sizeof(int);
static bool fixed;
static int *in, *out;

__device__ void start(uint64_t *barrier, int count) {
  if (threadIdx.x == 0) ptx::mbarrier_init(barrier, count), ptx::fence_proxy_async();
  __syncthreads();
}

__device__ void expect(uint64_t *barrier, int bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}

__device__ void wait(uint64_t *barrier, int parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {} // wait
}

__global__ void fetch(const int *in, int first, int copied, int expected, int count, int *out) {
  __shared__ alignas(16) int tile[N];
  __shared__ uint64_t landed;
  start(&landed, count);
  if (threadIdx.x == 0) {
    expect(&landed, expected);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, in + first, copied, &landed); // fetch
  }
  wait(&landed, 0);
  if (threadIdx.x < copied / 4 && threadIdx.x < N) out[blockIdx.x * N + threadIdx.x] = tile[threadIdx.x];
}

static void source_overrun() { fetch<<<1, N>>>(in, fixed ? N : N + 4, BYTES, BYTES, 1, out); }
static void tile_overrun() { fetch<<<1, N>>>(in, 0, BYTES + (fixed ? 0 : 16), BYTES + (fixed ? 0 : 16), 1, out); }
static void missing_bytes() { fetch<<<2, N>>>(in, 0, BYTES, BYTES + (fixed ? 0 : 48), 1, out); }
static void missing_arrivals() { fetch<<<2, N>>>(in, 0, BYTES, BYTES, fixed ? 1 : 4, out); }
static void missing_both() { fetch<<<1, N>>>(in, 0, BYTES, BYTES + (fixed ? 0 : 32), fixed ? 1 : 2, out); }

__global__ void two_phases(int waits) {
  __shared__ uint64_t ring[2];
  start(&ring[1], N);
  ptx::mbarrier_arrive(&ring[1]);
  for (int phase = 0; phase < waits; phase++) wait(&ring[1], phase % 2);
}
static void one_phase_too_many() { two_phases<<<1, N>>>(fixed ? 1 : 2); }

__global__ void meet(int count) {
  __shared__ cuda::barrier<cuda::thread_scope_block> all;
  if (threadIdx.x == 0) init(&all, count);
  __syncthreads();
  all.arrive_and_wait(); // meet
}
static void library_barrier() { meet<<<1, N>>>(fixed ? N : N + 1); }

__global__ void deposit(int *out, int first) {
  __shared__ alignas(16) int tile[N];
  tile[threadIdx.x] = threadIdx.x;
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + first, tile, BYTES); // deposit
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
}
static void store_overrun() { deposit<<<1, N>>>(out, fixed ? N : N + 4); }

__global__ void __cluster_dims__(2) exchange(int shift, int step, int *out) {
  __shared__ int mine[N];
  auto cluster = groups::this_cluster();
  mine[threadIdx.x] = threadIdx.x;
  cluster.sync();
  int *theirs = cluster.map_shared_rank(mine, cluster.block_rank() ^ step);
  out[blockIdx.x * N + threadIdx.x] = theirs[threadIdx.x + shift]; // exchange
  cluster.sync();
}
static void remote_overrun() { exchange<<<2, N>>>(!fixed, 1, out); }
static void no_such_block() { exchange<<<2, N>>>(0, fixed ? 1 : 2, out); }

__global__ void __cluster_dims__(2) send(int shift, int *out) {
  __shared__ int inbox[N];
  __shared__ uint64_t landed;
  auto cluster = groups::this_cluster();
  start(&landed, 1);
  cluster.sync();
  if (threadIdx.x == 0) expect(&landed, BYTES);
  int other = 1 - cluster.block_rank();
  ptx::st_async(cluster.map_shared_rank(inbox, other) + threadIdx.x + shift, other, cluster.map_shared_rank(&landed, other)); // send
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &landed, 0)) {}
  out[blockIdx.x * N + threadIdx.x] = inbox[N - 1 - threadIdx.x];
  cluster.sync();
}
static void remote_store_overrun() { send<<<2, N>>>(!fixed, out); }

// The first warp only arrives, and the last two wait for the whole block.
__global__ void hand_over(int arrivals) {
  for (int round = 0; round < 3 && threadIdx.x < 96; round++) {
    asm volatile("bar.sync 2, 96;" ::: "memory");
    if (threadIdx.x >= 32) asm volatile("bar.sync 1, 96;" ::: "memory"); // named
    else if (round < arrivals) asm volatile("bar.arrive 1, 96;" ::: "memory");
  }
  __syncthreads();
}
static void named_barrier() { hand_over<<<3, 160>>>(fixed ? 3 : 2); }

template <int SHARE> __global__ void __launch_bounds__(384, 1) specialise(int *out) {
  if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(SHARE)); // registers
  asm volatile("barrier.sync 1, 384;" ::: "memory");
  if (threadIdx.x < N) out[threadIdx.x] = 1;
}
static void register_handover() { fixed ? specialise<232><<<1, 384>>>(out) : specialise<240><<<1, 384>>>(out); }

// Without launch bounds the assembler ignores `setmaxnreg`.
__global__ void unbounded(int *out) {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  out[threadIdx.x] = 1;
}
static void ignored_handover() { unbounded<<<1, 128>>>(out); }

// One lane sleeps for some seconds while the rest of its warp, and another warp, wait for it.
__global__ void dawdle() {
  for (int i = 0; i < 5000 && threadIdx.x == 5; i++) __nanosleep(1000000);
  asm volatile("barrier.sync 1, 64;" ::: "memory");
}
static void slow_partner() { dawdle<<<1, 64>>>(); }

int main(int argc, char **argv) {
  fixed = argc > 2;
  cudaMalloc(&in, 2 * BYTES), cudaMalloc(&out, 2 * BYTES), cudaMemset(in, 0, 2 * BYTES);
#define SCENARIO(name) if (!strcmp(argv[1], #name)) name();
  SCENARIO(source_overrun) SCENARIO(tile_overrun) SCENARIO(store_overrun) SCENARIO(remote_overrun) SCENARIO(no_such_block)
  SCENARIO(remote_store_overrun) SCENARIO(missing_bytes) SCENARIO(missing_arrivals) SCENARIO(missing_both)
  SCENARIO(one_phase_too_many) SCENARIO(library_barrier) SCENARIO(named_barrier) SCENARIO(register_handover)
  SCENARIO(ignored_handover) SCENARIO(slow_partner)
  int first;
  cudaMemcpy(&first, in, sizeof first, cudaMemcpyDeviceToHost);
  cudaFree(in), cudaFree(out);
  puts(cudaGetLastError() == cudaSuccess ? "ok" : "wrong");
}
