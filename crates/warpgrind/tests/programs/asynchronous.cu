// Mistakes with bulk copies, mbarriers, clusters and dependent launches, for sm_90. The first argument names one.
// With a second argument, the kernel does what the report's help says, and the program prints "ok".
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda/barrier>
#include <cuda/ptx>
#include <cuda_pipeline.h>

namespace ptx = cuda::ptx;
namespace cg = cooperative_groups;

// Each kernel copies `in` to `out`, with blocks of this many threads.
constexpr int T = 64, ROUNDS = 4, COUNT = T * ROUNDS, BYTES = T * sizeof(int);
#define KERNEL(name) __global__ void name(const int *in, int *out, bool fixed)
#define PAIR(name) __global__ void __cluster_dims__(2, 1, 1) name(const int *in, int *out, bool fixed)
#define TILE __shared__ alignas(128) int tile[T]; __shared__ uint64_t full, empty; const int t = threadIdx.x

__device__ void start(uint64_t *barrier, int count) {
  if (threadIdx.x == 0) ptx::mbarrier_init(barrier, count);
  __syncthreads();
}
__device__ void wait(uint64_t *barrier, int parity) { while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {} }
__device__ void expect(uint64_t *barrier, unsigned bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}
__device__ void copy_in(int *tile, const int *from, unsigned bytes, uint64_t *barrier) {
  ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, from, bytes, barrier);
}
__device__ void load(int *tile, const int *from, uint64_t *barrier) {
  if (threadIdx.x == 0) expect(barrier, BYTES), copy_in(tile, from, BYTES, barrier);
}
__device__ void copy_out(int *to, const int *tile) { ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, to, tile, BYTES); }
__device__ void publish() { ptx::fence_proxy_async(), __syncthreads(); }
template <int LEFT> __device__ void wait_for_reads() { ptx::cp_async_bulk_wait_group_read(ptx::n32_t<LEFT>()); }
__device__ void finish() { ptx::cp_async_bulk_commit_group(), ptx::cp_async_bulk_wait_group(ptx::n32_t<0>()); }
// For the kernels that need only one round.
__device__ void copy_rest(const int *in, int *out) {
  for (int i = T + threadIdx.x; i < COUNT && blockIdx.x == 0; i += T) out[i] = in[i];
}

KERNEL(wrong_first_parity) {
  TILE;
  start(&full, 1), load(tile, in, &full);
  wait(&full, fixed ? 0 : 1);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(parity_never_flips) {
  TILE;
  start(&full, 1);
  for (int round = 0; round < ROUNDS; round++) {
    load(tile, in + round * T, &full);
    wait(&full, fixed ? round % 2 : 0);
    out[round * T + t] = tile[t];
    __syncthreads();
  }
}

KERNEL(leader_waits) {
  TILE;
  start(&full, 1), load(tile, in, &full);
  if (t == 0) wait(&full, 0);
  if (fixed) __syncthreads();
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(refilled_while_read) {
  TILE;
  start(&full, 1), start(&empty, T);
  for (int round = 0; round < ROUNDS; round++) {
    if (t == 0 && fixed) wait(&empty, round % 2 ^ 1);
    load(tile, in + round * T, &full);
    wait(&full, round % 2);
    out[round * T + t] = tile[t];
    if (fixed) ptx::mbarrier_arrive(&empty);
  }
}

KERNEL(too_few_bytes) {
  TILE;
  start(&full, 1);
  if (t == 0) {
    expect(&full, fixed ? BYTES : BYTES / 2);
    copy_in(tile, in, BYTES / 2, &full), copy_in(tile + T / 2, in + T / 2, BYTES / 2, &full);
  }
  wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(elements_for_bytes) {
  TILE;
  start(&full, 1);
  if (t == 0) expect(&full, fixed ? BYTES : T), copy_in(tile, in, BYTES, &full);
  wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(count_too_large) {
  TILE;
  start(&full, fixed ? 1 : T), load(tile, in, &full);
  wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(count_too_small) {
  TILE;
  start(&full, fixed ? T : 1);
  tile[t] = in[t];
  ptx::mbarrier_arrive(&full), __syncthreads();
  wait(&full, 0);
  out[T - 1 - t] = tile[T - 1 - t], copy_rest(in, out);
}

KERNEL(never_initialized) {
  TILE;
  if (fixed) start(&full, 1);
  load(tile, in, &full), wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(init_without_barrier) {
  TILE;
  if (t == 0) ptx::mbarrier_init(&full, 1);
  if (fixed) __syncthreads();
  load(tile, in, &full), wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(barrier_overwritten) {
  extern __shared__ __align__(128) int space[];
  auto full = (uint64_t *)(space + (fixed ? T : T - 2));
  start(full, T);
  space[threadIdx.x] = in[threadIdx.x];
  ptx::mbarrier_arrive(full), wait(full, 0);
  out[threadIdx.x] = space[threadIdx.x], copy_rest(in, out);
}

KERNEL(store_group_count) {
  __shared__ alignas(128) int tiles[2][T];
  for (int round = 0; round < ROUNDS; round++) {
    if (threadIdx.x == 0) fixed ? wait_for_reads<1>() : wait_for_reads<2>();
    __syncthreads();
    tiles[round % 2][threadIdx.x] = in[round * T + threadIdx.x], publish();
    if (threadIdx.x == 0) copy_out(out + round * T, tiles[round % 2]), ptx::cp_async_bulk_commit_group();
  }
  wait_for_reads<0>();
}

KERNEL(store_not_committed) {
  TILE;
  for (int round = 0; round < ROUNDS; round++) {
    tile[t] = in[round * T + t], publish();
    if (t == 0) {
      copy_out(out + round * T, tile);
      if (fixed || round == ROUNDS - 1) ptx::cp_async_bulk_commit_group();
      wait_for_reads<0>();
    }
    __syncthreads();
  }
}

KERNEL(destination_read_early) {
  TILE;
  tile[t] = in[t] - 1, publish();
  if (t == 0) {
    copy_out(out, tile), ptx::cp_async_bulk_commit_group();
    fixed ? ptx::cp_async_bulk_wait_group(ptx::n32_t<0>()) : wait_for_reads<0>();
  }
  __syncthreads();
  out[t] += 1, copy_rest(in, out);
}

KERNEL(exits_during_store) {
  TILE;
  tile[t] = in[t], publish();
  if (t == 0) copy_out(out, tile);
  if (t == 0 && fixed) ptx::cp_async_bulk_commit_group(), wait_for_reads<0>();
  copy_rest(in, out);
}

KERNEL(fence_after_arrival) {
  TILE;
  start(&full, 32);
  if (t < 32) {
    tile[t] = in[t], tile[t + 32] = in[t + 32];
    if (fixed) ptx::fence_proxy_async();
    ptx::mbarrier_arrive(&full);
    ptx::fence_proxy_async();
  } else if (t == 32) {
    wait(&full, 0), copy_out(out, tile), finish();
  }
  copy_rest(in, out);
}

KERNEL(global_store_unfenced) {
  TILE;
  out[t] = in[t] - 1;
  fixed ? ptx::fence_proxy_async(ptx::space_global) : ptx::fence_proxy_async(ptx::space_shared);
  start(&full, 1), load(tile, out, &full), wait(&full, 0);
  out[t] = tile[t] + 1, copy_rest(in, out);
}

KERNEL(relaxed_arrival) {
  TILE;
  start(&full, T);
  tile[t] = in[t];
  if (fixed) asm volatile("fence.acq_rel.cluster;" ::: "memory");
  asm volatile("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];" :: "r"(unsigned(__cvta_generic_to_shared(&full))) : "memory");
  wait(&full, 0);
  out[T - 1 - t] = tile[T - 1 - t], copy_rest(in, out);
}

KERNEL(odd_size) {
  TILE;
  start(&full, 1);
  unsigned bytes = fixed ? BYTES - 16 : BYTES - 4;
  if (t == 0) expect(&full, bytes), copy_in(tile, in, bytes, &full);
  wait(&full, 0);
  out[t] = t < bytes / 4 ? tile[t] : in[t], copy_rest(in, out);
}

KERNEL(copy_overruns) {
  TILE;
  start(&full, 1);
  int shift = fixed ? 0 : 4;
  load(tile, in + COUNT - T + shift, &full), wait(&full, 0);
  out[COUNT - T + t] = tile[t];
  for (int i = t; i < COUNT - T; i += T) out[i] = in[i];
}

PAIR(relaxed_cluster_barrier) {
  TILE;
  tile[t] = in[t];
  if (fixed) asm volatile("barrier.cluster.arrive;" ::: "memory");
  else asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  asm volatile("barrier.cluster.wait;" ::: "memory");
  if (blockIdx.x == 0) out[t] = cg::this_cluster().map_shared_rank(tile, 1)[t];
  cg::this_cluster().sync(), copy_rest(in, out);
}

// A cluster's barrier does not wait for `st.async`.
PAIR(remote_store_not_awaited) {
  TILE;
  auto cluster = cg::this_cluster();
  start(&full, 1), cluster.sync();
  if (blockIdx.x == 1) ptx::st_async(cluster.map_shared_rank(tile + t, 0), in[t], cluster.map_shared_rank(&full, 0));
  else if (t == 0) expect(&full, BYTES);
  cluster.sync();
  if (blockIdx.x == 0 && fixed) wait(&full, 0);
  if (blockIdx.x == 0) out[t] = tile[t], wait(&full, 0);
  copy_rest(in, out);
}

PAIR(arrival_after_exit) {
  TILE;
  auto cluster = cg::this_cluster();
  start(&empty, 1), cluster.sync();
  if (blockIdx.x == 0 && t == 0)
    ptx::mbarrier_arrive(ptx::sem_release, ptx::scope_cluster, ptx::space_cluster, cluster.map_shared_rank(&empty, 1));
  if (blockIdx.x == 1 && fixed) wait(&empty, 0);
  if (blockIdx.x == 0) out[t] = in[t];
  copy_rest(in, out);
}

// Correct either way: libcu++'s barrier and pipeline, relaxed releases of a buffer that was only read, and a reduction.
KERNEL(correct_idioms) {
  TILE;
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (t == 0) init(&barrier, T);
  start(&full, 1), start(&empty, T);
  cuda::memcpy_async(cg::this_thread_block(), tile, in, cuda::aligned_size_t<16>(BYTES), barrier);
  barrier.arrive_and_wait();
  out[T - 1 - t] = tile[T - 1 - t];
  barrier.arrive_and_wait();
  cuda::memcpy_async(tile + t, in + T + t, cuda::aligned_size_t<4>(4), barrier);
  __pipeline_commit(), __pipeline_wait_prior(0);
  out[T + t] = tile[t];
  barrier.arrive_and_wait();
  load(tile, in + 2 * T, &full), wait(&full, 0);
  out[2 * T + t] = tile[t], out[3 * T + t] = 1;
  asm volatile("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];" :: "r"(unsigned(__cvta_generic_to_shared(&empty))) : "memory");
  if (t == 0) wait(&empty, 0);
  load(tile, in + 3 * T, &full), wait(&full, 1);
  tile[t] -= 1, publish();
  if (t == 0) ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, out + 3 * T, tile, BYTES), finish();
}

// Correct either way, as CUTLASS has them: loads that only warm the cache, one of them never awaited, and
// a store that a whole warp issues.
KERNEL(correct_repeats) {
  TILE;
  __shared__ alignas(128) int scratch[T];
  start(&full, 2);
  load(scratch, in + T, &full), load(scratch, in + 2 * T, &full), wait(&full, 0);
  tile[t] = in[t], publish();
  if (t < 32) copy_out(out, tile), finish();
  if (t == 0) copy_in(scratch, in, BYTES, &full);
  copy_rest(in, out);
}

// Correct either way: a lane releases what its warp has read into a shuffle, and one arrival covers two `cp.async`.
KERNEL(correct_handovers) {
  TILE;
  __shared__ int pair[2][T];
  __shared__ uint64_t first, second;
  start(&full, 1), start(&empty, T / 32), start(&first, T), start(&second, T);
  for (int round = 0; round < 2; round++) {
    if (t == 0) wait(&empty, round % 2 ^ 1);
    load(tile, in + round * T, &full), wait(&full, round % 2);
    out[round * T + (t ^ 1)] = __shfl_xor_sync(~0u, tile[t], 1);
    if (t % 32 == 0) ptx::mbarrier_arrive(&empty);
  }
  __pipeline_memcpy_async(&pair[0][t], in + 2 * T + t, 4), ptx::cp_async_mbarrier_arrive_noinc(&first);
  __pipeline_memcpy_async(&pair[1][t], in + 3 * T + t, 4), ptx::cp_async_mbarrier_arrive_noinc(&second);
  wait(&second, 0);
  out[2 * T + (t ^ 32)] = pair[0][t ^ 32], out[3 * T + (t ^ 32)] = pair[1][t ^ 32];
}

KERNEL(wait_without_loop) {
  TILE;
  start(&full, 1), load(tile, in, &full);
  if (fixed) wait(&full, 0);
  else ptx::mbarrier_try_wait_parity(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(cleared_during_copy) {
  TILE;
  __pipeline_memcpy_async(tile + t, in + t, 4), __pipeline_commit();
  if (fixed) __pipeline_wait_prior(0);
  if (t == 0) tile[0] = 1;
  __pipeline_wait_prior(0);
  out[t] = tile[t], copy_rest(in, out);
}

KERNEL(loads_overtake) {
  TILE;
  start(&full, 1), start(&empty, 1);
  load(tile, in + T, &empty);
  if (fixed) wait(&empty, 0);
  load(tile, in, &full), wait(&empty, 0), wait(&full, 0);
  out[t] = tile[t], copy_rest(in, out);
}

__global__ void produce(const int *in, int *middle, bool waits_first) {
  if (waits_first) cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  middle[threadIdx.x] = in[threadIdx.x];
}

// Only the first thread waits, and the barrier passes that on.
__global__ void consume(const int *middle, int *out, bool waits) {
  if (waits && threadIdx.x == 0) cudaGridDependencySynchronize();
  __syncthreads();
  out[threadIdx.x] = middle[threadIdx.x];
}

template <class... Arguments> void launch_early(cudaStream_t stream, void (*kernel)(Arguments...), Arguments... arguments) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, COUNT, 0, stream, &early, 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

// In a chain, the last kernel reads the first one's result without a wait. That is safe if the one between them waits
// before it triggers.
void launch_dependents(const char *name, const int *in, int *out, bool fixed) {
  int *middle, *other;
  cudaMalloc(&middle, COUNT * sizeof(int)), cudaMalloc(&other, COUNT * sizeof(int));
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  bool is_captured = !strcmp(name, "dependent_in_graph"), is_chain = !strcmp(name, "dependent_chain");
  if (is_captured) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  produce<<<1, COUNT, 0, stream>>>(in, middle, false);
  if (is_chain) launch_early(stream, produce, in, other, fixed);
  launch_early(stream, consume, (const int *)middle, out, fixed && !is_chain);
  if (is_captured) {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&exec, graph), cudaGraphLaunch(exec, stream);
    cudaStreamSynchronize(stream), cudaGraphExecDestroy(exec), cudaGraphDestroy(graph);
  }
  cudaStreamSynchronize(stream), cudaStreamDestroy(stream), cudaFree(middle), cudaFree(other);
}

int main(int argc, char **argv) {
  int host[COUNT], *in, *out;
  for (int i = 0; i < COUNT; i++) host[i] = 3 * i + 1;
  cudaMalloc(&in, sizeof host), cudaMalloc(&out, sizeof host);
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  bool fixed = argc > 2;
#define RUN(name, blocks) if (!strcmp(argv[1], #name)) name<<<blocks, T, BYTES + 8>>>(in, out, fixed)
  RUN(wrong_first_parity, 1); RUN(parity_never_flips, 1); RUN(leader_waits, 1); RUN(refilled_while_read, 1);
  RUN(too_few_bytes, 1); RUN(elements_for_bytes, 1); RUN(count_too_large, 1); RUN(count_too_small, 1);
  RUN(never_initialized, 1); RUN(init_without_barrier, 1); RUN(barrier_overwritten, 1); RUN(store_group_count, 1);
  RUN(store_not_committed, 1); RUN(destination_read_early, 1); RUN(exits_during_store, 1); RUN(fence_after_arrival, 1);
  RUN(global_store_unfenced, 1); RUN(relaxed_arrival, 1); RUN(odd_size, 1); RUN(copy_overruns, 1);
  RUN(relaxed_cluster_barrier, 2); RUN(remote_store_not_awaited, 2); RUN(arrival_after_exit, 2); RUN(correct_idioms, 1);
  RUN(correct_repeats, 1); RUN(loads_overtake, 1); RUN(correct_handovers, 1); RUN(wait_without_loop, 1);
  RUN(cleared_during_copy, 1);
  if (!strcmp(argv[1], "trigger")) produce<<<1, COUNT>>>(in, out, false);
  if (!strncmp(argv[1], "dependent", 9)) launch_dependents(argv[1], in, out, fixed);
  memset(host, 0, sizeof host);
  int wrong = cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
  for (int i = 0; i < COUNT; i++) wrong += host[i] != 3 * i + 1;
  puts(wrong ? "wrong" : "ok");
  cudaFree(in), cudaFree(out);
}
