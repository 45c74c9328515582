// A race that follows more undefined reads than a real GPU's log holds. Usage: many_notes waiting|queued
#include <cstdio>
#include <cstring>

template <int> __global__ void read_fresh(const float *fresh, float *out) { out[blockIdx.x * 256 + threadIdx.x] = fresh[threadIdx.x] * 2; }
__global__ void race(int *word) { *word = threadIdx.x + blockIdx.x * 100; }

template <int N> void read_in_many_kernels(const float *fresh, float *out) {
  read_fresh<N><<<8, 256>>>(fresh, out);
  if constexpr (N > 0) read_in_many_kernels<N - 1>(fresh, out);
}

int main(int, char **argv) {
  float *fresh, *out;
  cudaMalloc(&fresh, 1024), cudaMalloc(&out, 8192);
  if (!strcmp(argv[1], "queued")) read_in_many_kernels<20>(fresh, out);
  for (int round = 0; round < 20 && !strcmp(argv[1], "waiting"); round++) read_in_many_kernels<0>(fresh, out), cudaDeviceSynchronize();
  race<<<2, 64>>>((int *)out);
  cudaFree(fresh), cudaFree(out);
}
