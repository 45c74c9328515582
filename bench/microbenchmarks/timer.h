// Times a launch as it runs among others of its kind: back to back, and with the host far ahead.
#pragma once
#include <algorithm>
#include <cstdio>
#include <cstdlib>

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  exit(1);
}

inline int attribute(cudaDeviceAttr which) {
  int value;
  check(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

static const int MULTIPROCESSORS = attribute(cudaDevAttrMultiProcessorCount);
static const double HERTZ = attribute(cudaDevAttrClockRate) * 1e3;

static __global__ void hold_up(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

template <class Launch> double seconds(Launch launch, int repeats = 4) {
  cudaEvent_t start, end;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&end));
  float best = 1e30f;
  for (int round = 0; round < 3; round++) {
    hold_up<<<1, 1>>>(20000 * (repeats + 4));
    launch();
    check(cudaEventRecord(start));
    for (int i = 0; i < repeats; i++) launch();
    check(cudaEventRecord(end));
    check(cudaEventSynchronize(end));
    check(cudaGetLastError());
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, start, end));
    best = std::min(best, milliseconds);
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(end));
  return best * 1e-3 / repeats;
}

// The cycles of one more round of a loop, so that the launch and the loop's start cancel out.
template <class Launch> double cycles_per_round(Launch launch, int rounds) {
  return (seconds([&] { launch(2 * rounds); }) - seconds([&] { launch(rounds); })) * HERTZ / rounds;
}

template <class T> T *zeros(size_t count) {
  T *memory;
  check(cudaMalloc(&memory, count * sizeof(T)));
  check(cudaMemset(memory, 0, count * sizeof(T)));
  return memory;
}

__host__ __device__ inline unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x9e3779b1u;
  x = (x ^ x >> 15) * 0x85ebca77u;
  return x ^ x >> 13;
}
