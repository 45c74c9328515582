// What the programs of the sweep share. Each case runs twice on each input, on the host and on the device, and both
// runs must keep the same results. A program takes the names of its cases to run, or runs them all.
#pragma once
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>
#include <cuda_runtime.h>
#include <cuda/std/functional>
#include <thrust/execution_policy.h>

using Keys = std::vector<int>;

static bool on_device;
static int n;
static Keys keys;
// `a` holds the keys and `v` the numbers from 0 to n. `out` and `more` have room for 2n, and are never initialised.
static int *a, *v, *out, *more;
static std::vector<void *> allocations;
static std::vector<double> kept;
static int failures;

inline void succeed(cudaError_t code) {
  if (code != cudaSuccess && !failures++) printf("%s\n", cudaGetErrorString(code));
}

template <class T = int> T *fresh(size_t count) {
  void *memory = nullptr;
  size_t bytes = std::max<size_t>(count, 1) * sizeof(T);
  if (on_device) succeed(cudaMalloc(&memory, bytes));
  else memory = malloc(bytes);
  allocations.push_back(memory);
  return static_cast<T *>(memory);
}

template <class T = int, class From> T *filled(const std::vector<From> &from) {
  std::vector<T> values(from.begin(), from.end());
  T *memory = fresh<T>(values.size());
  if (on_device) succeed(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  else std::copy(values.begin(), values.end(), memory);
  return memory;
}

template <class T> std::vector<T> fetch(const T *first, size_t count) {
  std::vector<T> values(count);
  if (on_device) succeed(cudaMemcpy(values.data(), first, count * sizeof(T), cudaMemcpyDeviceToHost));
  else std::copy_n(first, count, values.begin());
  return values;
}

template <class T> T value_of(const T *one) { return fetch(one, 1)[0]; }
inline void keep(double value) { kept.push_back(value); }
template <class T> void keep(const T *first, const T *last) {
  keep(last - first);
  for (const T &value : fetch(first, last - first)) keep(double(value));
}

inline Keys sorted(Keys values) {
  std::sort(values.begin(), values.end());
  return values;
}

// A second sorted list, of another length, that has some of the keys and some others.
inline Keys other_keys() {
  Keys values;
  for (int i = 0; i < n; i += 3) values.insert(values.end(), {keys[i], keys[i] + i % 2});
  values.resize(std::min<int>(values.size(), n));
  return sorted(values);
}

// A permutation of the indexes.
inline Keys shuffled_indexes() {
  Keys values(n);
  std::iota(values.begin(), values.end(), 0);
  std::shuffle(values.begin(), values.end(), std::mt19937(2));
  return values;
}

// The ends of segments that are empty, short and long.
inline Keys segment_ends() {
  const int lengths[] = {1, 0, 7, 40, 300, 2, 1500, 90, 9001};
  Keys ends{0};
  for (int i = 0; ends.back() < n; i++) ends.push_back(std::min(n, ends.back() + lengths[i % 9]));
  return ends;
}

#define FUNCTOR(name, parameters, result) \
  struct name { \
    __host__ __device__ auto operator() parameters const { return result; } \
  }
FUNCTOR(Odd, (int x), x % 2 != 0);
FUNCTOR(Small, (int x), x < 20);
FUNCTOR(Twice, (int x), 2 * x);
FUNCTOR(Before, (int x, int y), x / 2 < y / 2);
FUNCTOR(Less, (int x, int y), x < y);
FUNCTOR(Larger, (int x, int y), x < y ? y : x);
FUNCTOR(Seven, (), 7);
struct Increment {
  __host__ __device__ void operator()(int &x) const { x++; }
};
using Plus = cuda::std::plus<>;
using Minus = cuda::std::minus<>;
using Equal = cuda::std::equal_to<>;

// Thrust's algorithm on the device, or its sequential twin on the host.
#define THRUST(name, ...) \
  (on_device ? thrust::name(thrust::device, __VA_ARGS__) : thrust::name(thrust::host, __VA_ARGS__))

// One of CUB's device-wide calls, with its temporary storage.
#define CUB(name, ...) \
  do { \
    size_t bytes = 0; \
    succeed(cub::name(nullptr, bytes, __VA_ARGS__)); \
    succeed(cub::name(fresh<char>(bytes), bytes, __VA_ARGS__)); \
  } while (0)

static std::vector<std::pair<std::string, void (*)()>> cases;
#define NAMED_CASE(name, ...) static bool has_##name = (cases.push_back({#name, __VA_ARGS__}), true)
#define CASE(name) \
  void case_##name(); \
  NAMED_CASE(name, case_##name); \
  void case_##name()

static std::vector<double> results(void (*body)(), bool device) {
  on_device = device;
  Keys indexes(n);
  std::iota(indexes.begin(), indexes.end(), 0);
  a = filled(keys), v = filled(indexes), out = fresh(2 * n), more = fresh(2 * n);
  kept.clear();
  body();
  if (on_device) succeed(cudaDeviceSynchronize());
  for (void *memory : allocations) on_device ? succeed(cudaFree(memory)) : free(memory);
  allocations.clear();
  return kept;
}

static Keys make_keys(const std::string &pattern) {
  Keys values = shuffled_indexes();
  for (int i = 0; i < n; i++) {
    if (pattern == "equal") values[i] = 5;
    if (pattern == "sorted") values[i] = i;
    if (pattern == "repeated") values[i] = values[i / 3] % 50;
  }
  return values;
}

#ifndef SIZES
#define SIZES 1, 37, 1000, 20011
#endif

int main(int argc, char **argv) {
  for (auto &[name, body] : cases) {
    if (argc > 1 && std::find(argv + 1, argv + argc, name) == argv + argc) continue;
    for (int size : {SIZES}) {
      for (const char *pattern : {"distinct", "equal", "sorted", "repeated"}) {
        n = size, keys = make_keys(pattern);
        std::vector<double> expected = results(body, false);
        if (!expected.empty() && results(body, true) == expected) continue;
        printf("%s differs on %d %s keys\n", name.c_str(), n, pattern);
        failures++;
      }
    }
  }
  puts(failures ? "FAILED" : "ok");
  return failures != 0;
}
