// A plain free of a pool's memory, in a program with one stream. Usage: pool_frees SCENARIO
#include <atomic>
#include <cstdio>
#include <cstring>
#include <unistd.h>

__global__ void set(int *out) { out[threadIdx.x] = 1; }

static std::atomic<bool> is_open;

static void await_gate(void *) {
  while (!is_open) usleep(1000);
}

int main(int, char **argv) {
  int *memory;
  if (!strcmp(argv[1], "racy")) {
    cudaMallocAsync(&memory, 128, 0), set<<<1, 32>>>(memory), cudaFree(memory);
  } else if (!strcmp(argv[1], "filled")) {
    cudaMallocAsync(&memory, 128, 0), cudaMemset(memory, 0, 128), cudaFree(memory);
  } else if (!strcmp(argv[1], "filling")) {
    cudaMallocAsync(&memory, 128, 0), cudaMemsetAsync(memory, 0, 128), cudaFree(memory);
  } else {
    // The free comes before the stream has reached the allocation.
    cudaLaunchHostFunc(0, await_gate, nullptr), cudaMallocAsync(&memory, 300 << 20, 0), cudaFree(memory);
    is_open = true, cudaDeviceSynchronize();
    if (!strcmp(argv[1], "stale")) set<<<1, 32>>>(memory);
  }
  puts(cudaDeviceSynchronize() ? "FAILED" : "ok");
}
