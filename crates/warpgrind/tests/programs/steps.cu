// Ten launches, each followed by a line. Its buffer would be a leak if the program ended before the last.
#include <cstdio>

__global__ void step(int *counts) {
#ifdef RACE
  counts[0] = blockIdx.x;
#else
  counts[blockIdx.x]++;
#endif
}

int main() {
  int *counts;
  cudaMalloc(&counts, 8);
  cudaMemset(counts, 0, 8);
  for (int i = 0; i < 10; i++) {
    step<<<2, 1>>>(counts);
    cudaDeviceSynchronize();
    printf("step %d\n", i);
  }
  return cudaFree(counts);
}
