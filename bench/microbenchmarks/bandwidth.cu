// The rates of the L2 cache and of DRAM, by the size of the data and the way through it.
#include "timer.h"

enum Way { READ, WRITE, COPY };

// Every thread has eight requests in flight.
template <Way WAY, class T, bool RANDOM> __global__ void sweep(T *memory, unsigned count, unsigned stride, int never) {
  T values[8] = {};
  unsigned at[8], first = blockIdx.x * 2048 + threadIdx.x;
  for (int i = 0; i < 8; i++) at[i] = RANDOM ? __umulhi(scramble(first + i * 256), count) : (first + i * 256) * stride % count;
  if (WAY != WRITE) for (int i = 0; i < 8; i++) values[i] = __ldcg(&memory[at[i]]);
  if (WAY != READ) for (int i = 0; i < 8; i++) memory[at[i] + (WAY == COPY) * count] = values[i];
  int any = 0;
  for (int i = 0; i < 8; i++) any |= values[i].x;
  if (WAY == READ && any == never) memory[0] = {};
}

__global__ void stream(const int4 *memory, unsigned mask, int rounds) {
  int any = 0;
#pragma unroll 8
  for (int round = 0; round < rounds; round++) any |= __ldcg(&memory[(round * 1024 + threadIdx.x + blockIdx.x * 81920) & mask]).x;
  if (any == 7) *(int *)memory = 0;
}

__global__ void one_each(const float *in, float *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] + 1;
}

int main() {
  auto *memory = zeros<int4>(1 << 26);
  auto *words = (int2 *)memory;
  for (unsigned mebibytes : {1, 4, 8, 16, 20, 24, 28, 32, 36, 40, 48, 56, 64, 96, 256, 1024}) {
    unsigned count = mebibytes << 16, total = std::max(count, 1u << 25) / count * count, blocks = total / 2048;
    auto rate = [&](double bytes, auto launch) { return bytes / seconds(launch) / 1e9; };
    printf("%u MiB, GB/s", mebibytes);
    printf("\tread %.0f", rate(16.0 * total, [&] { sweep<READ, int4, false><<<blocks, 256>>>(memory, count, 1, 7); }));
    printf("\twrite %.0f", rate(16.0 * total, [&] { sweep<WRITE, int4, false><<<blocks, 256>>>(memory, count, 1, 7); }));
    printf("\tcopy %.0f", rate(32.0 * total, [&] { sweep<COPY, int4, false><<<blocks, 256>>>(memory, count / 2, 1, 7); }));
    printf("\tG/s: gather %.1f", rate(1 << 25, [&] { sweep<READ, int2, true><<<1 << 14, 256>>>(words, 2 * count, 1, 7); }));
    printf("\tscatter %.1f", rate(1 << 25, [&] { sweep<WRITE, int2, true><<<1 << 14, 256>>>(words, 2 * count, 1, 7); }));
    float *in = (float *)memory;
    printf("\tus: one launch that reads %.2f", seconds([&] { sweep<READ, int4, false><<<count / 2048, 256>>>(memory, count, 1, 7); }, 20) * 1e6);
    printf("\tcopies a word a thread %.2f\n", seconds([&] { one_each<<<count / 128, 256>>>(in, in + 2 * count); }, 20) * 1e6);
  }
  for (unsigned mebibytes : {8, 1024})
    for (unsigned bytes : {16, 32, 64, 128, 256, 1024}) {
      unsigned count = mebibytes << 17, total = 1 << 23;
      double read = seconds([&] { sweep<READ, int2, false><<<total / 2048, 256>>>(words, count, bytes / 8, 7); });
      double write = seconds([&] { sweep<WRITE, int2, false><<<total / 2048, 256>>>(words, count, bytes / 8, 7); });
      printf("%u MiB, stride %u, G/s\tread %.1f\twrite %.1f\n", mebibytes, bytes, total / read / 1e9, total / write / 1e9);
    }
  int4 *pinned;
  check(cudaMallocHost(&pinned, 16 << 20));
  double read = seconds([&] { sweep<READ, int4, false><<<512, 256>>>(pinned, 1 << 20, 1, 7); });
  double write = seconds([&] { sweep<WRITE, int4, false><<<512, 256>>>(pinned, 1 << 20, 1, 7); });
  double gather = seconds([&] { sweep<READ, int4, true><<<64, 256>>>(pinned, 1 << 20, 1, 7); });
  double lone = seconds([&] { sweep<READ, int4, false><<<1, 1>>>(pinned, 1 << 20, 1, 7); }, 20);
  printf("the host's memory, GB/s\tread %.1f\twrite %.1f\tG/s: gather %.2f\tus: one thread %.2f\n", 16.78e-3 / read, 16.78e-3 / write, 131072e-9 / gather, lone * 1e6);
  for (int blocks : {1, 16, 66, 132}) {
    double cycles = cycles_per_round([&](int n) { stream<<<blocks, 1024>>>(memory, (1 << 19) - 1, n); }, 256);
    printf("%d blocks from L2, bytes a cycle each\t%.1f\n", blocks, 16384 / cycles);
  }
}
