// A 1024^3 product of halves on tensor cores, in three common styles. Usage: products STYLE 1024 REPEATS
#include <cuda_fp16.h>
#include <mma.h>
#include <cstdint>

#include "host.h"

// A block of 256 threads makes a square of D, and steps through K. B is stored by columns.
const int N = 1024, SQUARE = 128, STEP = 64;
typedef __half Tile[SQUARE][STEP];

// With a swizzle of 128 bytes.
__device__ __half *chunk_of(Tile tile, int row, int chunk) { return &tile[row][(chunk ^ row % 8) * 8]; }

template <bool swizzles> __device__ void stage(Tile tile, const __half *matrix, int first_row, int k) {
  for (int i = threadIdx.x; i < SQUARE * 8; i += 256)
    *(uint4 *)(swizzles ? chunk_of(tile, i / 8, i % 8) : &tile[i / 8][i % 8 * 8]) =
        *(const uint4 *)&matrix[(first_row + i / 8) * N + k + i % 8 * 8];
}

template <bool swizzles, class Step> __device__ void for_each_step(const __half *a, const __half *b, Step step) {
  __shared__ __align__(1024) Tile tiles[2];
  for (int k = 0; k < N; k += STEP) {
    stage<swizzles>(tiles[0], a, blockIdx.y * SQUARE, k);
    stage<swizzles>(tiles[1], b, blockIdx.x * SQUARE, k);
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    step(tiles[0], tiles[1]);
    __syncthreads();
  }
}

__device__ void store(float *d, int row, int column, const float *sums) {
  float *first = d + (blockIdx.y * SQUARE + row + threadIdx.x % 32 / 4) * N + blockIdx.x * SQUARE + column + threadIdx.x % 4 * 2;
  *(float2 *)first = {sums[0], sums[1]};
  *(float2 *)(first + 8 * N) = {sums[2], sums[3]};
}

__global__ void with_wmma(const __half *a, const __half *b, float *d) {
  using namespace nvcuda::wmma;
  int row = threadIdx.x / 128 * 64, column = threadIdx.x / 32 % 4 * 32;
  fragment<accumulator, 16, 16, 16, float> sums[4][2];
  for (int i = 0; i < 8; i++) fill_fragment(sums[i / 2][i % 2], 0);
  for_each_step<false>(a, b, [&](Tile a, Tile b) {
    for (int k = 0; k < STEP; k += 16) {
      fragment<matrix_a, 16, 16, 16, __half, row_major> left[4];
      fragment<matrix_b, 16, 16, 16, __half, col_major> right[2];
      for (int i = 0; i < 4; i++) load_matrix_sync(left[i], &a[row + 16 * i][k], STEP);
      for (int j = 0; j < 2; j++) load_matrix_sync(right[j], &b[column + 16 * j][k], STEP);
      for (int i = 0; i < 8; i++) mma_sync(sums[i / 2][i % 2], left[i / 2], right[i % 2], sums[i / 2][i % 2]);
    }
  });
  d += (blockIdx.y * SQUARE + row) * N + blockIdx.x * SQUARE + column;
  for (int i = 0; i < 8; i++) store_matrix_sync(d + i / 2 * 16 * N + i % 2 * 16, sums[i / 2][i % 2], N, mem_row_major);
}

__device__ void load_rows(uint32_t (&r)[4], const __half *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"((uint32_t)__cvta_generic_to_shared(row)) : "memory");
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])

__global__ void with_mma(const __half *a, const __half *b, float *d) {
  int row = threadIdx.x / 128 * 64, column = threadIdx.x / 32 % 4 * 32, lane = threadIdx.x % 32;
  float sums[4][16] = {};
  for_each_step<true>(a, b, [&](Tile a, Tile b) {
    for (int chunk = 0; chunk < 8; chunk += 2) {
      uint32_t left[4][4], right[2][4];
      for (int i = 0; i < 4; i++) load_rows(left[i], chunk_of(a, row + 16 * i + lane % 16, chunk + lane / 16));
      for (int j = 0; j < 2; j++) load_rows(right[j], chunk_of(b, column + 16 * j + lane % 16, chunk + lane / 16));
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
          asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
              : FOUR(sums[i], 4 * j)
              : "r"(left[i][0]), "r"(left[i][1]), "r"(left[i][2]), "r"(left[i][3]), "r"(right[j / 2][j % 2]), "r"(right[j / 2][j % 2 + 2]));
    }
  });
  for (int i = 0; i < 16; i++) store(d, row + i / 4 * 16, column + i % 4 * 8, &sums[i / 4][i % 4 * 4]);
}

__device__ uint64_t descriptor(const __half *start) {
  return __cvta_generic_to_shared(start) / 16 | 1 << 16 | 64ull << 32 | 1ull << 62;
}

__global__ void with_wgmma(const __half *a, const __half *b, float *d) {
  float sums[2][32] = {};
  for_each_step<true>(a, b, [&](Tile a, Tile b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (int k = 0; k < STEP; k += 16)
      for (int j = 0; j < 2; j++)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                     "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
                     : FOUR(sums[j], 0), FOUR(sums[j], 4), FOUR(sums[j], 8), FOUR(sums[j], 12), FOUR(sums[j], 16),
                       FOUR(sums[j], 20), FOUR(sums[j], 24), FOUR(sums[j], 28)
                     : "l"(descriptor(&a[threadIdx.x / 128 * 64][k])), "l"(descriptor(&b[64 * j][k])));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  });
  for (int j = 0; j < 16; j++) store(d, threadIdx.x / 32 * 16, 8 * j, &sums[j / 8][j % 8 * 4]);
}

static int run(const char *style, void (*kernel)(const __half *, const __half *, float *), int repeats) {
  std::vector<__half> inputs(2 * N * N);
  std::vector<float> result(N * N);
  for (uint32_t i = 0; i < inputs.size(); i++) inputs[i] = int(i * 2654435761u >> 28) - 8;
  __half *a;
  float *d;
  cudaMalloc(&a, inputs.size() * sizeof(__half));
  cudaMalloc(&d, result.size() * sizeof(float));
  cudaMemcpy(a, inputs.data(), inputs.size() * sizeof(__half), cudaMemcpyHostToDevice);
  int wrong = 0;
  Seconds seconds = time_repeats(repeats, [&] {
    kernel<<<dim3(N / SQUARE, N / SQUARE), 256>>>(a, a + N * N, d);
    wrong += cudaDeviceSynchronize() != cudaSuccess;
  });
  cudaMemcpy(result.data(), d, result.size() * sizeof(float), cudaMemcpyDeviceToHost);
  for (int i = 0; i < N * N; i += 1021) {
    float sum = 0;
    for (int k = 0; k < N; k++) sum += float(inputs[i / N * N + k]) * float(inputs[(N + i % N) * N + k]);
    wrong += result[i] != sum;
  }
  print_result(style, N, seconds, result);
  cudaFree(a);
  cudaFree(d);
  return wrong != 0;
}

int main(int argc, char **argv) {
  if (argc == 4 && atoi(argv[2]) == N)
    for (auto [style, kernel] : {std::pair{"wmma", with_wmma}, {"mma", with_mma}, {"wgmma", with_wgmma}})
      if (!strcmp(argv[1], style)) return run(style, kernel, atoi(argv[3]));
  return fprintf(stderr, "usage: %s wmma|mma|wgmma %d REPEATS\n", argv[0], N), 2;
}
