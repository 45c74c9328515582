// Latencies, and what a warp's request costs a multiprocessor for each layout of its lanes.
#include "timer.h"
#include <vector>

__global__ void link(unsigned *next, unsigned lines) {
  unsigned line = blockIdx.x * 256 + threadIdx.x;
  if (line < lines) next[line * 32ull] = (line * 1664525u + 1013904223u) % lines * 32;
}

// Each launch goes on where the last one stopped.
__global__ void chase(unsigned *next, int rounds) {
  unsigned at = next[1];
  for (int round = 0; round < rounds; round++) at = next[at];
  next[1] = at;
}

// Each warp reads LOADS random lines at a time, whose places depend on the last ones' zeros.
template <int LOADS> __global__ void chase_lines(unsigned *memory, unsigned lines, unsigned seed, int rounds) {
  unsigned state = scramble(seed + (blockIdx.x * blockDim.x + threadIdx.x) / 32);
  for (int round = 0; round < rounds; round++) {
    unsigned sum = 0;
    for (int i = 0; i < LOADS; i++) sum += __ldcg(&memory[__umulhi(state = state * 1664525 + 1013904223, lines) * 32 + threadIdx.x % 32]);
    state += sum;
  }
  if (state == 7) memory[0] = 0;
}

__global__ void read_all(const uint4 *memory, unsigned *sink) {
  if (memory[blockIdx.x * 256 + threadIdx.x].w == 7) *sink = 1;
}

__constant__ unsigned constants[1024];
enum Space { SHARED, CONSTANT, LOCAL };

template <Space SPACE> __global__ void chase_in(unsigned *sink, int distinct, int rounds) {
  __shared__ unsigned shared[1024];
  unsigned local[16], at = threadIdx.x % distinct;
  shared[threadIdx.x] = threadIdx.x;
  for (int i = 0; i < 16; i++) local[i] = sink[i];
  __syncthreads();
#pragma unroll 16
  for (int round = 0; round < rounds; round++) {
    if (SPACE == LOCAL) local[at & 15] = sink == nullptr;
    at = SPACE == SHARED ? shared[at] : SPACE == CONSTANT ? constants[at] : at + local[~at & 15];
  }
  sink[64] = at;
}

// `offsets` has each lane's bytes. A `step` of 0 hides from the compiler that all rounds touch the same.
template <int BYTES> __global__ void load(const char *memory, const unsigned *offsets, int step, int rounds) {
  const char *at = memory + offsets[threadIdx.x % 32];
  unsigned sum = 0;
#pragma unroll 8
  for (int round = 0; round < rounds; round++, at += step) {
    if (BYTES == 4) sum ^= *(const unsigned *)at;
    if (BYTES == 8) { uint2 it = *(const uint2 *)at; sum ^= it.x ^ it.y; }
    if (BYTES == 16) { uint4 it = *(const uint4 *)at; sum ^= it.x ^ it.y ^ it.z ^ it.w; }
  }
  if (sum == 7) *(char *)memory = 0;
}

template <class T> __global__ void store(char *memory, const unsigned *offsets, int rounds) {
  unsigned warp = blockIdx.x * 32 + threadIdx.x / 32, offset = offsets[threadIdx.x % 32];
#pragma unroll 8
  for (int round = 0; round < rounds; round++) *(T *)(memory + ((warp * 37 + round) * 4224 & 0x7fff80) + offset) = T{};
}

template <int BYTES> __global__ void load_shared(unsigned *sink, const unsigned *offsets, int rounds) {
  __shared__ uint4 shared[1024];
  shared[threadIdx.x] = {};
  __syncthreads();
  unsigned at = __cvta_generic_to_shared(shared) + offsets[threadIdx.x % 32], a, b = 0, c = 0, d = 0, sum = 0;
#pragma unroll 8
  for (int round = 0; round < rounds; round++) {
    if (BYTES == 4) asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(a) : "r"(at));
    if (BYTES == 16) asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at));
    sum ^= a ^ b ^ c ^ d;
  }
  sink[threadIdx.x] = sum;
}

__global__ void fetch(cudaTextureObject_t texture, float *sink, int rounds) {
  float sum = 0;
#pragma unroll 8
  for (int round = 0; round < rounds; round++) sum += tex2D<float>(texture, threadIdx.x % 32 + 0.3f, (round & 15) + 0.3f);
  sink[threadIdx.x] = sum;
}

int main() {
  auto *memory = zeros<unsigned>(1 << 28);
  for (unsigned kilobytes : {16, 1 << 10, 8 << 10, 16 << 10, 256 << 10, 1 << 20}) {
    link<<<kilobytes / 32 + 1, 256>>>(memory, kilobytes * 8);
    read_all<<<kilobytes / 4, 256>>>((uint4 *)memory, memory + 2);
    printf("latency, %u KiB\t%.0f\n", kilobytes, cycles_per_round([&](int n) { chase<<<1, 1>>>(memory, n); }, 1000));
    check(cudaMemset(memory, 0, 1 << 30));
  }
  for (unsigned mebibytes : {8, 1024})
    for (int warps : {1, 4, 8, 16, 32}) {
      unsigned seed = 0;
      printf("latency, %u MiB, %d warps each", mebibytes, warps);
      for (auto kernel : {chase_lines<1>, chase_lines<2>, chase_lines<4>, chase_lines<8>})
        printf("\t%.0f", cycles_per_round([&](int n) { kernel<<<MULTIPROCESSORS, 32 * warps>>>(memory, mebibytes << 13, seed += 1 << 20, n); }, 200));
      puts("");
    }
  std::vector<unsigned> lanes(1024);
  for (int i = 0; i < 1024; i++) lanes[i] = i;
  check(cudaMemcpyToSymbol(constants, lanes.data(), 4096));
  auto both = [&](const char *name, auto kernel, int distinct) {
    double lone = cycles_per_round([&](int n) { kernel<<<1, 32>>>(memory, distinct, n); }, 512);
    double full = cycles_per_round([&](int n) { kernel<<<2 * MULTIPROCESSORS, 1024>>>(memory, distinct, n); }, 128);
    printf("%s, %d words\t%.1f\tfull\t%.2f\n", name, distinct, lone, full / 64);
  };
  both("shared", chase_in<SHARED>, 32);
  for (int distinct : {1, 2, 8, 32}) both("constant", chase_in<CONSTANT>, distinct);
  for (int distinct : {1, 16}) both("local store and load", chase_in<LOCAL>, distinct);

  auto *offsets = zeros<unsigned>(32);
  auto layout = [&](const char *name, int value, auto offset_of) {
    printf("%s %d", name, value);
    auto cost = [&](const char *what, int bytes, int blocks, auto launch) {
      for (int lane = 0; lane < 32; lane++) lanes[lane] = offset_of(lane) / bytes * bytes;
      check(cudaMemcpy(offsets, lanes.data(), 128, cudaMemcpyDefault));
      printf("\t%s %.2f", what, cycles_per_round([&](int n) { launch(blocks, n); }, 64) / 32);
    };
    char *bytes = (char *)memory;
    cost("ld4", 4, MULTIPROCESSORS, [&](int b, int n) { load<4><<<b, 1024>>>(bytes, offsets, 0, n); });
    cost("ld8", 8, MULTIPROCESSORS, [&](int b, int n) { load<8><<<b, 1024>>>(bytes, offsets, 0, n); });
    cost("ld16", 16, MULTIPROCESSORS, [&](int b, int n) { load<16><<<b, 1024>>>(bytes, offsets, 0, n); });
    cost("st4 alone", 4, 1, [&](int b, int n) { store<int><<<b, 1024>>>(bytes, offsets, n); });
    cost("st4", 4, MULTIPROCESSORS, [&](int b, int n) { store<int><<<b, 1024>>>(bytes, offsets, n); });
    cost("st16", 16, MULTIPROCESSORS, [&](int b, int n) { store<int4><<<b, 1024>>>(bytes, offsets, n); });
    if (offset_of(31) < 1024 && value <= 16) {
      cost("lds4", 4, MULTIPROCESSORS, [&](int b, int n) { load_shared<4><<<b, 1024>>>(memory, offsets, n); });
      cost("lds16", 16, MULTIPROCESSORS, [&](int b, int n) { load_shared<16><<<b, 1024>>>(memory, offsets, n); });
    }
    puts("");
  };
  for (int stride : {0, 4, 8, 12, 16, 32, 64, 128, 132, 144, 160, 256, 260, 516, 1024, 4000, 4096, 4100})
    layout("stride", stride, [&](int lane) { return lane * stride; });
  for (int shift : {4, 32}) layout("shifted by", shift, [&](int lane) { return lane * 4 + shift; });
  for (int width : {4, 8, 16}) {
    layout("rows of", width, [&](int lane) { return lane % width * 4 + lane / width * 4096; });
    layout("a word for each row of", width, [&](int lane) { return lane / width * 4096; });
  }
  for (int span : {256, 1024, 4096, 65536}) layout("random in", span, [&](int lane) { return scramble(lane + 1) % span; });

  cudaArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  check(cudaMallocArray(&array, &format, 64, 64));
  cudaResourceDesc resource = {cudaResourceTypeArray};
  resource.res.array.array = array;
  cudaTextureDesc sampling = {};
  sampling.filterMode = cudaFilterModeLinear;
  cudaTextureObject_t texture;
  check(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  double full = cycles_per_round([&](int n) { fetch<<<MULTIPROCESSORS, 1024>>>(texture, (float *)memory, n); }, 256);
  printf("texture\t%.2f\n", full / 32);
}
