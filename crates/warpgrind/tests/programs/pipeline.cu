// A correct warp-specialised product for sm_90a, in which every wait, fence and arrival is needed.
// The two blocks of a cluster share B: each loads half of it for both.
#include <cstdint>
#include <cstdio>
#include <cuda_fp16.h>

constexpr int M = 64, N = 16, K = 16, STEPS = 2, TILES = 5, STAGES = 3, BLOCKS = 2, CONSUMERS = 128;

// Matrices lie in cores of 8 rows and 8 columns, which is what `wgmma` reads without a swizzle.
__host__ __device__ int in_cores(int row, int k) { return row / 8 * 128 + k / 8 * 64 + row % 8 * 8 + k % 8; }

__device__ uint32_t address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ uint64_t descriptor(const __half *tile) { return (address(tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32; }

__device__ __forceinline__ void wait(uint64_t *barrier, int parity) {
  for (uint32_t is_over = 0; !is_over;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(address(barrier)), "r"(parity) : "memory");
}

// The first two consumers each tell one block's producer.
__device__ __forceinline__ void release(uint64_t *barrier) {
  if (threadIdx.x < BLOCKS)
    asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }"
                 :: "r"(address(barrier)), "r"(threadIdx.x) : "memory");
}

__global__ void __cluster_dims__(BLOCKS, 1, 1) product(const __half *a, const __half *b, float *c) {
  __shared__ alignas(128) __half as[STAGES][M * K], bs[STAGES][N * K];
  __shared__ alignas(128) float cs[M * N];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  int t = threadIdx.x, rank = blockIdx.x;
  if (t == 0) {
#pragma unroll 1
    for (int stage = 0; stage < STAGES; stage++) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address(&full[stage])) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address(&empty[stage])), "n"(BLOCKS) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  asm volatile("barrier.cluster.wait;" ::: "memory");

  if (t == CONSUMERS) {
    // The last rounds only wait for the other block's arrivals, which need this block to be alive.
#pragma unroll 1
    for (int round = 0; round < TILES * STEPS + STAGES; round++) {
      int stage = round % STAGES, half = rank * N * K / 2;
      wait(&empty[stage], round / STAGES % 2 ^ 1);
      if (round >= TILES * STEPS) continue;
      uint32_t landed = address(&full[stage]);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(landed), "n"(2 * (M + N) * K) : "memory");
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   :: "r"(address(as[stage])), "l"(a + (rank * TILES * STEPS + round) * M * K), "n"(2 * M * K), "r"(landed) : "memory");
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                   :: "r"(address(bs[stage] + half)), "l"(b + round * N * K + half), "n"(N * K), "r"(landed), "h"(uint16_t(3)) : "memory");
    }
  } else if (t < CONSUMERS) {
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++) {
      float d[8] = {};
#pragma unroll 1
      for (int step = 0; step < STEPS; step++) {
        int round = tile * STEPS + step, stage = round % STAGES;
        wait(&full[stage], round / STAGES % 2);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                     : "l"(descriptor(as[stage])), "l"(descriptor(bs[stage])) : "memory");
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (step > 0) release(&empty[(round - 1) % STAGES]);
      }
      asm volatile("wgmma.wait_group.sync.aligned 0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]) :: "memory");
      release(&empty[(tile * STEPS + STEPS - 1) % STAGES]);

      asm volatile("bar.sync 1, %0;" :: "n"(CONSUMERS) : "memory");
      for (int i = 0; i < 8; i++) cs[(t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * N + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      asm volatile("bar.sync 1, %0;" :: "n"(CONSUMERS) : "memory");
      if (t == 0) {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     :: "l"(c + (rank * TILES + tile) * M * N), "r"(address(cs)), "n"(sizeof cs) : "memory");
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
      }
    }
  }
}

int main() {
  const int rounds = TILES * STEPS;
  __half *a, *b;
  float *c;
  cudaMallocManaged(&a, BLOCKS * rounds * M * K * sizeof *a);
  cudaMallocManaged(&b, rounds * N * K * sizeof *b);
  cudaMallocManaged(&c, BLOCKS * TILES * M * N * sizeof *c);
  for (int i = 0; i < BLOCKS * rounds * M * K; i++) a[i] = i * 7 % 11 - 5;
  for (int i = 0; i < rounds * N * K; i++) b[i] = i * 5 % 13 - 6;
  product<<<BLOCKS, CONSUMERS + 32>>>(a, b, c);
  int wrong = cudaDeviceSynchronize();
  for (int tile = 0; tile < BLOCKS * TILES && !wrong; tile++)
    for (int i = 0; i < M * N; i++) {
      float sum = 0;
      for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < K; k++)
          sum += float(a[(tile * STEPS + step) * M * K + in_cores(i / N, k)]) *
                 float(b[(tile % TILES * STEPS + step) * N * K + in_cores(i % N, k)]);
      wrong += c[tile * M * N + i] != sum;
    }
  puts(wrong ? "wrong" : "ok");
  cudaFree(a), cudaFree(b), cudaFree(c);
}
