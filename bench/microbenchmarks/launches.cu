// The microseconds of launches that do next to nothing.
#include "timer.h"

__global__ void nothing() {}
__global__ void store(int *out) { out[threadIdx.x] = 0; }
__global__ void load(int *memory) { if (memory[threadIdx.x] == 7) memory[0] = 0; }
__global__ void load_twice(int *memory) { if (memory[memory[threadIdx.x] + 4096] == 7) memory[0] = 0; }
// A block holds its place for this long.
__global__ void linger(int cycles) { for (long long start = clock64(); clock64() - start < cycles;) {} }

int main() {
  int *memory = zeros<int>(8192);
  printf("alone between two events\t%.2f\n", seconds([] { nothing<<<1, 32>>>(); }, 1) * 1e6);
  printf("nothing\t%.2f\n", seconds([] { nothing<<<1, 32>>>(); }, 100) * 1e6);
  printf("a store\t%.2f\n", seconds([&] { store<<<1, 32>>>(memory); }, 100) * 1e6);
  printf("a load\t%.2f\n", seconds([&] { load<<<1, 32>>>(memory); }, 100) * 1e6);
  printf("two loads\t%.2f\n", seconds([&] { load_twice<<<1, 32>>>(memory); }, 100) * 1e6);
  printf("19800 cycles\t%.2f\n", seconds([&] { linger<<<1, 32>>>(19800); }, 100) * 1e6);
  for (int threads : {32, 128, 256, 512, 1024}) {
    printf("%d threads", threads);
    for (int blocks : {132, 1024, 8192, 131072}) printf("\t%d blocks %.2f", blocks, seconds([&] { nothing<<<blocks, threads>>>(); }, 20) * 1e6);
    int resident = MULTIPROCESSORS * std::min(32, 2048 / threads);
    double wave = cycles_per_round([&](int waves) { linger<<<waves * resident, threads>>>(4000); }, 20);
    printf("\tcycles between waves %.0f\n", wave - 4000);
  }
}
