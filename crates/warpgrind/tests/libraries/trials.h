// Each trial makes arrays of small numbers, calls a library, and prints its status and a weighted sum of each array.
// The sums cover the padding too, so a stray write shows.
#pragma once
#include <cstdio>
#include <cstring>
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <functional>
#include <map>
#include <string>
#include <vector>

template <class T> T number(double real, double = 0) { return T(float(real)); }
template <> inline cuComplex number(double real, double imaginary) { return {float(real), float(imaginary)}; }
template <> inline cuDoubleComplex number(double real, double imaginary) { return {real, imaginary}; }
template <class T> double folded(T value) { return float(value); }
inline double folded(double value) { return value; }
inline double folded(cuComplex value) { return value.x + 1.5 * value.y; }
inline double folded(cuDoubleComplex value) { return value.x + 1.5 * value.y; }

// By their seeds, since a call's arguments are evaluated in any order.
static std::multimap<int, std::function<void()>> sums;

// Whole numbers from -2 to 2 but 0. With `spread`, no two are alike.
template <class T> T *array(int seed, int count = 256, double spread = 0) {
  std::vector<T> values(count);
  unsigned state = seed * 7919 + 1;
  auto next = [&] {
    state = state * 1664525 + 1013904223;
    int whole = int(state >> 30) - 2;
    return (whole < 0 ? whole : whole + 1) + spread * (state >> 12 & 1023) / 1024;
  };
  for (T &value : values) {
    double real = next();
    value = number<T>(real, next());
  }
  T *device;
  cudaMalloc(&device, count * sizeof(T));
  cudaMemcpy(device, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  sums.emplace(seed, [=]() mutable {
    cudaMemcpy(values.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost);
    cudaFree(device);
    double sum = 0;
    for (int i = 0; i < count; i++) sum += folded(values[i]) * (1 + i % 13 / 4.0);
    printf(" %.3f", sum);
  });
  return device;
}

// A table on the device of three parts of an array.
template <class T> T **batch(int seed, double spread = 0) {
  T *first = array<T>(seed, 256, spread), *parts[] = {first + 128, first, first + 64}, **table;
  cudaMalloc(&table, sizeof parts);
  cudaMemcpy(table, parts, sizeof parts, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  sums.emplace(seed, [=] { cudaFree(table); });
  return table;
}

// A number on the host.
template <class T> T *scalar(int seed, double real, double imaginary = 0) {
  T *value = new T(number<T>(real, imaginary));
  sums.emplace(seed, [=] { printf(" %.3f", folded(*value)), delete value; });
  return value;
}

static std::string variant;

inline void report(const char *call, int status) {
  int failure = cudaDeviceSynchronize();
  printf("%s%s -> %d %d", variant.c_str(), call, status, failure);
  for (auto &sum : sums) sum.second();
  sums.clear();
  puts("");
  fflush(stdout);
}

#define TRY(call) report(#call, call)
#define NAMED(name, call) report(name, call)

static std::map<std::string, void (*)()> scenarios;
#define SCENARIO(name) \
  static void name(); \
  static bool has_##name = (scenarios[#name] = name); \
  static void name()

static void prepare();

int main(int, char **arguments) {
  prepare();
  scenarios.at(arguments[1])();
}
