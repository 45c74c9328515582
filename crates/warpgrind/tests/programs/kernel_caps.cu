// Kernels at the bounds of what the virtual GPU remembers. The argument names one.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
namespace cg = cooperative_groups;

// One block dawdles, so that another worker's blocks overtake it. The barriers keep nvcc from merging the stores.
__global__ void last_word(unsigned *word, int slow_block) {
  unsigned value = blockIdx.x;
  for (int round = blockIdx.x == slow_block ? 1000000 : 1000; round > 0; round--) value = value * value + round;
  if (blockIdx.x == 100) *word = 16 * value + 1;
  __syncthreads();
  if (blockIdx.x == 120) *word = 16 * value + 2;
  __syncthreads();
  if (blockIdx.x == 140) *word = 16 * value + 4;
  __syncthreads();
  if (blockIdx.x == 160) *word = 16 * value + 8;
}

// In each round all threads read and add to a total, and one of them then resets it.
__global__ void rounds(int *total, int *seen) {
  cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < 3; round++) {
    if (grid.thread_rank() == 0) *total = round;
    grid.sync();
    atomicAdd(total, 1);
    grid.sync();
    seen[grid.thread_rank()] = *total;
    grid.sync();
  }
}

__global__ void wide_field() { printf("%100000d\n", 1); }

int main(int, char **argv) {
  int *data, *seen;
  cudaMalloc(&data, 4);
  cudaMalloc(&seen, 4 * 16 * 128);
  void *arguments[] = {&data, &seen};
  if (!strcmp(argv[1], "last-word")) last_word<<<256, 1>>>((unsigned *)data, atoi(argv[2]));
  if (!strcmp(argv[1], "rounds")) cudaLaunchCooperativeKernel((void *)rounds, 16, 128, arguments);
  if (!strcmp(argv[1], "wide-field")) wide_field<<<1, 1>>>();
  cudaFree(data);
  cudaFree(seen);
  puts(" ok");
}
