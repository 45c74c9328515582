// Matrix products of sm_90a. The argument names a scenario; those that are correct print "ok".
#include <cuda_fp16.h>
#include <cstdint>
#include <cstdio>
#include <cstring>

#define FENCE() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT(groups) asm volatile("wgmma.wait_group.sync.aligned " #groups ";" ::: "memory")

enum Scenario {
  CORRECT, NO_WAIT, NO_COMMIT, WAIT_LEAVES_GROUP, A_RELOADED, NO_FIRST_FENCE, NO_SECOND_FENCE, PAST_THE_TILE,
  UNSET_COLUMN_UNUSED, UNSET_COLUMN_USED, WARP_SKIPS, SCENARIOS
};
const char *NAMES[SCENARIOS] = {
  "correct", "no-wait", "no-commit", "wait-leaves-group", "a-reloaded", "no-first-fence", "no-second-fence",
  "past-the-tile", "unset-column-unused", "unset-column-used", "warp-skips"
};
const int STEPS = 3;

__host__ __device__ int a_at(int row, int k) { return (row * 5 + k * 3) % 7 - 3; }
__host__ __device__ int b_at(int column, int k) { return (column * 2 + k) % 5 - 2; }

__device__ void multiply(float (&d)[4], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, 1, 1, 1, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// Each warp group computes a 64 x 8 product, and doubles its sum after each step.
template <int scenario> __global__ void product(float *out, int steps) {
  __shared__ __align__(128) __half b[STEPS * 2][8][8];
  __shared__ __half2 a[64][STEPS * 8];
  const bool lacks_column = scenario == UNSET_COLUMN_UNUSED || scenario == UNSET_COLUMN_USED;
  for (int i = threadIdx.x; i < STEPS * 16 * 8; i += blockDim.x)
    if (!lacks_column || i % 8 != 7) b[i / 64][i % 8][i / 8 % 8] = b_at(i % 8, i / 8);
  for (int i = threadIdx.x; i < 64 * STEPS * 8; i += blockDim.x)
    a[i % 64][i / 64] = __floats2half2_rn(a_at(i % 64, i / 64 * 2), a_at(i % 64, i / 64 * 2 + 1));
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();

  int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, pair = threadIdx.x % 4;
  uint64_t descriptor = __cvta_generic_to_shared(b) / 16 | 8 << 16;
  float d[4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    if (scenario != A_RELOADED)
      for (float &sum : d) sum *= 2;
    uint32_t fragment[4];
    for (int i = 0; i < 4; i++) fragment[i] = *(uint32_t *)&a[row + i % 2 * 8][step * 8 + i / 2 * 4 + pair];
    if (scenario == NO_SECOND_FENCE ? step == 0 : scenario != NO_FIRST_FENCE) FENCE();
    if (scenario != WARP_SKIPS || threadIdx.x >= 32) multiply(d, fragment, descriptor + 16 * step + (scenario == PAST_THE_TILE));
    if (scenario != NO_COMMIT) COMMIT();
    if (scenario == WAIT_LEAVES_GROUP || scenario == A_RELOADED) WAIT(1);
    else if (scenario != NO_WAIT) WAIT(0);
  }
  WAIT(0);
  if (scenario == WARP_SKIPS) __syncthreads();
  for (int i = 0; i < 4; i++)
    if (scenario != UNSET_COLUMN_UNUSED || 2 * pair + i % 2 != 7)
      out[(threadIdx.x / 128 * 64 + row + i / 2 * 8) * 8 + 2 * pair + i % 2] = d[i];
}

template <int scenario = 0> bool launch(const char *name, float *out) {
  if (!strcmp(name, NAMES[scenario])) return product<scenario><<<1, 384>>>(out, STEPS), true;
  if constexpr (scenario + 1 < SCENARIOS) return launch<scenario + 1>(name, out);
  return false;
}

int main(int, char **argv) {
  float *out;
  cudaMallocManaged(&out, 3 * 64 * 8 * sizeof(float));
  if (!launch(argv[1], out) || cudaDeviceSynchronize()) return 1;
  int wrong = 0, columns = strcmp(argv[1], NAMES[UNSET_COLUMN_UNUSED]) ? 8 : 7;
  for (int row = 0; row < 3 * 64; row++)
    for (int column = 0; column < columns; column++) {
      int sum = 0;
      for (int k = 0; k < STEPS * 16; k++) sum = sum * (k % 16 ? 1 : 2) + a_at(row % 64, k) * b_at(column, k);
      wrong += out[row * 8 + column] != sum;
    }
  cudaFree(out);
  puts(wrong ? "wrong" : "ok");
}
