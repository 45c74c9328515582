// Sums squares as Triton does: every thread stores its own copy. With `terms`, each stores its own square instead.

#include <cmath>
#include <cstdio>
#include <cstring>

template <bool IS_SUM> __block_size__((64, 1, 1)) __global__ void squares(float *result) {
  extern __shared__ float copy[];
  float term = 1.0f / (3 + threadIdx.x % 32);
  float sum = fmaf(term, term, __shfl_xor_sync(~0u, term * term, 1));
  copy[threadIdx.x % 32 / 2] = IS_SUM ? sum : term;
  __syncthreads();
  if (threadIdx.x == 0) *result = copy[0];
}

int main(int, char **arguments) {
  float *device, result = 0;
  cudaMalloc(&device, sizeof result);
  (strcmp(arguments[1], "sum") ? squares<false> : squares<true>)<<<1, 1, 16 * sizeof result>>>(device);
  cudaMemcpy(&result, device, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(device);
  puts(fabs(result - (1.0 / 9 + 1.0 / 16)) < 1e-6 ? "ok" : "wrong");
}
