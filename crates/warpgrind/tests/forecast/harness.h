// Times kernels with CUDA events, and prints `name<TAB>microseconds` for each.
//
//   PROGRAM [LAUNCHES [ROUNDS [NAME]]]
//
// After one launch to warm up, a round is LAUNCHES launches back to back between two events. The time is the median
// round's, for one launch. Both numbers are 1 by default. NAME selects one kernel.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(1);
}

// Keeps the stream busy while the host queues a round, so that the host's rate of launches is not what is timed.
__global__ void hold_stream(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

struct Timer {
  const char *name;
  int launches, rounds;

  template <class Launch> void operator()(Launch launch) const {
    cudaEvent_t start, stop;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
    launch();
    check(cudaGetLastError());
    std::vector<float> milliseconds(rounds);
    for (float &round : milliseconds) {
      if (launches > 1) hold_stream<<<1, 1>>>(400000 + 40000LL * launches);
      check(cudaEventRecord(start));
      for (int i = 0; i < launches; i++) launch();
      check(cudaEventRecord(stop));
      check(cudaEventSynchronize(stop));
      check(cudaEventElapsedTime(&round, start, stop));
    }
    std::sort(milliseconds.begin(), milliseconds.end());
    printf("%s\t%.3f\n", name, milliseconds[rounds / 2] * 1000 / launches);
    fflush(stdout);
    check(cudaEventDestroy(start));
    check(cudaEventDestroy(stop));
  }
};

struct Case {
  const char *name;
  void (*run)(const Timer &);
};
inline std::vector<Case> cases;

// Begins the function that makes a kernel's data and passes its launch to `time`.
#define CASE(kernel)                                                                  \
  static void run_##kernel(const Timer &);                                            \
  static const bool listed_##kernel = (cases.push_back({#kernel, run_##kernel}), true); \
  static void run_##kernel(const Timer &time)

// Data is made on the host, from the same seed for each kernel.
inline uint64_t random_state;
inline uint32_t random_bits() {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return random_state >> 32;
}
inline int random_below(int limit) { return uint64_t(random_bits()) * limit >> 32; }
inline float random_unit() { return (random_bits() >> 8) / 16777216.0f; }

template <class T> class Array {
  T *data;

public:
  // Zeros.
  explicit Array(size_t count) {
    check(cudaMalloc(&data, count * sizeof(T)));
    check(cudaMemset(data, 0, count * sizeof(T)));
  }
  explicit Array(const std::vector<T> &values) {
    check(cudaMalloc(&data, values.size() * sizeof(T)));
    check(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  Array(const Array &) = delete;
  ~Array() { check(cudaFree(data)); }
  operator T *() const { return data; }
  template <class Other> Other *as() const { return reinterpret_cast<Other *>(data); }
};

template <class T, class Element> std::vector<T> table(size_t count, Element element) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; i++) values[i] = element(i);
  return values;
}

template <class T, class Element> Array<T> generated(size_t count, Element element) {
  return Array<T>(table<T>(count, element));
}

template <class T = float> Array<T> uniform(size_t count, float low = -1, float high = 1) {
  return generated<T>(count, [=](size_t) { return T(low + (high - low) * random_unit()); });
}

template <class T = int> Array<T> below(size_t count, int limit) {
  return generated<T>(count, [=](size_t) { return T(random_below(limit)); });
}

// A permutation that is one cycle, by Sattolo's algorithm.
inline std::vector<int> random_cycle(int count) {
  std::vector<int> next(count);
  std::iota(next.begin(), next.end(), 0);
  for (int i = count - 1; i > 0; i--) std::swap(next[i], next[random_below(i)]);
  return next;
}

// Where each row of a sparse matrix starts, and where the last one ends.
template <class Length> std::vector<int> row_starts(int rows, Length length) {
  std::vector<int> starts(rows + 1);
  for (int row = 0; row < rows; row++) starts[row + 1] = starts[row] + length(row);
  return starts;
}

template <class Symbol, class Element> void fill_constant(Symbol &symbol, Element element) {
  using T = std::remove_all_extents_t<Symbol>;
  check(cudaMemcpyToSymbol(symbol, table<T>(sizeof symbol / sizeof(T), element).data(), sizeof symbol));
}

__device__ inline int global_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int global_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

template <class T> __device__ T warp_sum(T value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
  return value;
}

int main(int argc, char **argv) {
  int launches = argc > 1 ? atoi(argv[1]) : 1, rounds = argc > 2 ? atoi(argv[2]) : 1;
  if (argc > 3) {
    auto other = [&](const Case &each) { return strcmp(each.name, argv[3]) != 0; };
    cases.erase(std::remove_if(cases.begin(), cases.end(), other), cases.end());
  }
  if (launches < 1 || launches > 500 || rounds < 1 || cases.empty()) {
    fprintf(stderr, "usage: %s [LAUNCHES (1 to 500) [ROUNDS [NAME of a kernel]]]\n", argv[0]);
    return 2;
  }
  for (const Case &each : cases) {
    random_state = 1;
    each.run({each.name, launches, rounds});
  }
}
