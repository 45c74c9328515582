// Races that a real GPU's shortcuts could take for harmless accesses. The argument names the kernel.
#include <cstring>

__global__ void first_sets_up(int *data, int) {
  if (threadIdx.x == 0) *data = 5;
  atomicAdd(data, 1);
}

__global__ void last_sets_up(int *data, int) {
  if (threadIdx.x == 31) *data = 5;
  atomicAdd(data, 1);
}

__global__ void wraps(int *data, int count) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += blockDim.x) ((int3 *)data)[(short)i].x = i;
}

int main(int, char **arguments) {
  const int HALF = 1 << 17;
  int *data;
  cudaMalloc(&data, 2 * HALF * sizeof(int));
  cudaMemset(data, 0, 2 * HALF * sizeof(int));
  if (!strcmp(arguments[1], "first_sets_up")) first_sets_up<<<1, 32>>>(data, 0);
  if (!strcmp(arguments[1], "last_sets_up")) last_sets_up<<<1, 32>>>(data, 0);
  if (!strcmp(arguments[1], "wraps")) wraps<<<1, 96>>>(data + HALF, 76800);
  cudaDeviceSynchronize();
  cudaFree(data);
}
