// The cycles that one warp's atomic takes of the device (global) or of a multiprocessor (shared), by its addresses.
#include "timer.h"

enum Kind { REDUCE, RETURN };
// `lanes` of each warp take part. They go to `places` random elements `stride` apart, or else to their own lane's.
struct Layout { unsigned lanes, places, stride; bool by_lane; };

template <class T, Kind KIND> __device__ void repeat(T *memory, Layout layout, T value, int rounds) {
  unsigned lane = threadIdx.x % 32, seed = (blockIdx.x * 1024 + threadIdx.x) * 1024;
  if (lane >= layout.lanes) return;
  T sum = 0;
  for (int round = 0; round < rounds; round++) {
    T *at = memory + (layout.by_lane ? lane % layout.places : __umulhi(scramble(seed + round), layout.places)) * layout.stride;
    T old = atomicAdd(at, value);
    if (KIND == RETURN) sum += old;
  }
  if (sum == 7) memory[1] = sum;
}

template <class T, Kind KIND> __global__ void in_global(T *memory, Layout layout, int rounds) {
  repeat<T, KIND>(memory, layout, T(threadIdx.x), rounds);
}

template <class T> __global__ void in_shared(T *memory, Layout layout, int rounds) {
  __shared__ T shared[4096];
  for (int i = threadIdx.x; i < 4096; i += blockDim.x) shared[i] = 0;
  __syncthreads();
  repeat<T, REDUCE>(shared, layout, T(threadIdx.x + 1), rounds);
  __syncthreads();
  memory[threadIdx.x] = shared[threadIdx.x];
}

__global__ void chain(int *memory, int rounds) {
  int at = 0;
  for (int round = 0; round < rounds; round++) at = atomicAnd(memory + at, 0);
  memory[1] = at;
}

int main() {
  void *memory = zeros<double>(1 << 27);
  const Layout layouts[] = {
      {1, 1, 1},        {2, 1, 1},          {32, 1, 1},          {32, 2, 1, true},     {32, 8, 1, true},
      {32, 32, 1, true}, {32, 32, 8, true}, {32, 32, 32, true},  {32, 32, 1024, true}, {1, 8, 1},
      {1, 32, 1},       {1, 4, 32},         {1, 64, 32},         {32, 8, 1},           {32, 8, 16},
      {32, 32, 1},      {32, 64, 1},        {32, 256, 1},        {32, 1024, 1},        {32, 4096, 1},
      {32, 1 << 16, 1}, {32, 1 << 20, 1},   {32, 1 << 26, 1}};
  for (Layout layout : layouts) {
    printf("%u lanes, %u places %u apart%s", layout.lanes, layout.places, layout.stride, layout.by_lane ? ", by lane" : "");
    auto global = [&](const char *name, auto kernel, auto *typed) {
      double cycles = cycles_per_round([&](int n) { kernel<<<MULTIPROCESSORS, 1024>>>(typed, layout, n); }, layout.lanes < 32 ? 16 : 4);
      printf("\t%s %.2f", name, cycles / MULTIPROCESSORS / 32);
    };
    global("int", in_global<int, REDUCE>, (int *)memory);
    global("returned", in_global<int, RETURN>, (int *)memory);
    global("float", in_global<float, REDUCE>, (float *)memory);
    global("double", in_global<double, REDUCE>, (double *)memory);
    auto shared = [&](const char *name, auto kernel, auto *typed, int warps) {
      double cycles = cycles_per_round([&](int n) { kernel<<<1, 32 * warps>>>(typed, layout, n); }, 16);
      printf("\t%s*%d %.1f", name, warps, cycles / warps);
    };
    if (layout.places * layout.stride <= 4096) {
      shared("shared int", in_shared<int>, (int *)memory, 32);
      for (int warps : {1, 8, 32}) shared("float", in_shared<float>, (float *)memory, warps);
    }
    puts("");
  }
  check(cudaMemset(memory, 0, 4));
  printf("latency\t%.0f\n", cycles_per_round([&](int n) { chain<<<1, 1>>>((int *)memory, n); }, 200));
}
