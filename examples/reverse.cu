// A barrier is missing between filling the tile and reading it. A GPU often gives the right answer anyway.
#include <cstdio>

__global__ void reverse(int *values) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = values[t];
  values[t] = tile[63 - t];
}

int main() {
  int *values;
  cudaMallocManaged(&values, 64 * sizeof(int));
  for (int i = 0; i < 64; i++) values[i] = i;
  reverse<<<1, 64>>>(values);
  cudaDeviceSynchronize();
  printf("values[0] = %d\n", values[0]);
  cudaFree(values);
}
