// CUB's device-wide histograms.
#include "sweep.h"
#include <cub/device/device_histogram.cuh>

// Bins of four values each. Many bins do not fit into shared memory.
template <class T, int BINS, bool IS_EVEN> void histogram() {
  T *samples = filled<T>(keys);
  Keys edges(BINS + 1);
  for (int i = 0; i <= BINS; i++) edges[i] = 4 * i;
  int *counts = fresh(BINS), *levels = filled(edges);
  if (!on_device) {
    std::fill_n(counts, BINS, 0);
    for (int i = 0; i < n; i++)
      if (samples[i] < 4 * BINS) counts[samples[i] / 4]++;
  } else if constexpr (IS_EVEN) {
    CUB(DeviceHistogram::HistogramEven, samples, counts, BINS + 1, 0, 4 * BINS, n);
  } else {
    CUB(DeviceHistogram::HistogramRange, samples, counts, BINS + 1, levels, n);
  }
  keep(counts, counts + BINS);
}
NAMED_CASE(histogram_even, histogram<int, 10, true>);
NAMED_CASE(histogram_even_of_many, histogram<int, 1000, true>);
NAMED_CASE(histogram_range, histogram<int, 10, false>);
NAMED_CASE(histogram_of_bytes, histogram<unsigned char, 64, true>);

#define COMMA ,

// Two of three channels.
template <bool IS_EVEN> void multi_histogram() {
  using Pair = cuda::std::array<int, 2>;
  int *counts = fresh(4), *edges = filled(Keys{0, 10, 20}), pixels = n / 3;
  cuda::std::array<int *, 2> each{counts, counts + 2};
  cuda::std::array<const int *, 2> levels{edges, edges};
  if (!on_device) {
    std::fill_n(counts, 4, 0);
    for (int i = 0; i < 3 * pixels; i++)
      if (i % 3 < 2 && a[i] < 20) each[i % 3][a[i] / 10]++;
  } else if constexpr (IS_EVEN) {
    CUB(DeviceHistogram::template MultiHistogramEven<3 COMMA 2>, a, each, Pair{3, 3}, Pair{0, 0}, Pair{20, 20}, pixels);
  } else {
    CUB(DeviceHistogram::template MultiHistogramRange<3 COMMA 2>, a, each, Pair{3, 3}, levels, pixels);
  }
  keep(counts, counts + 4);
}
NAMED_CASE(multi_histogram_even, multi_histogram<true>);
NAMED_CASE(multi_histogram_range, multi_histogram<false>);
