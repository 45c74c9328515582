// Written for an old toolkit. Its device function is in another file.
#include <cstdio>

__device__ int square(int x);

__global__ void print_square(int x) {
  printf("%d\n", square(x));
}

int main(int, char **argv) {
  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  cudaEventRecord(start);
  print_square<<<1, 1>>>(atoi(argv[1]) + OFFSET);
  cudaEventRecord(stop);
  cudaThreadSynchronize();
  float milliseconds;
  cudaEventElapsedTime(&milliseconds, start, stop);
}
