// How much of a phase of arithmetic and a phase of traffic, which take equally long alone, fails to overlap.
#include "timer.h"

__global__ void two_phases(float4 *memory, int first, int second) {
  float x[4] = {1, 2, 3, float(threadIdx.x)};
#pragma unroll 16
  for (int round = 0; round < first; round++)
    for (float &it : x) it = it * it + 0.5f;
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 4
  for (int round = 0; round < second; round++) memory[(at + round * 33792) & 0x7ffff] = {x[0], x[1], x[2], x[3]};
}

int main() {
  auto *memory = zeros<float4>(1 << 19);
  for (int resident : {2, 8})
    for (int waves : {1, 2, 4, 8, 32}) {
      if (resident < 8 && waves > 1) continue;
      auto time = [&](int first, int second) {
        return seconds([&] { two_phases<<<MULTIPROCESSORS * resident * waves, 256>>>(memory, first, second); });
      };
      printf("%d blocks each, %d waves", resident, waves);
      for (int second : {4, 32}) {
        int first = 28 * second;
        double none = time(0, 0), one = time(first, 0) - none, other = time(0, second) - none, both = time(first, second) - none;
        printf("\t%.1f us and %.1f take %.1f", one * 1e6, other * 1e6, both * 1e6);
      }
      puts("");
    }
}
