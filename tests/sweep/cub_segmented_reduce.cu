// CUB's reductions of segments.
#include "sweep.h"
#include <cub/device/device_segmented_reduce.cuh>

CASE(segmented_reduce) {
  Keys ends = segment_ends();
  int *starts = filled(ends), count = ends.size() - 1, *results = fresh(4 * count);
  auto *places = fresh<cub::KeyValuePair<int, int>>(2 * count);
  if (on_device) {
    CUB(DeviceSegmentedReduce::Sum, a, results, count, starts, starts + 1);
    CUB(DeviceSegmentedReduce::Min, a, results + count, count, starts, starts + 1);
    CUB(DeviceSegmentedReduce::Max, a, results + 2 * count, count, starts, starts + 1);
    CUB(DeviceSegmentedReduce::Reduce, a, results + 3 * count, count, starts, starts + 1, Larger(), 0);
    CUB(DeviceSegmentedReduce::ArgMin, a, places, count, starts, starts + 1);
    CUB(DeviceSegmentedReduce::ArgMax, a, places + count, count, starts, starts + 1);
  }
  for (int i = 0; i < count; i++) {
    int *first = a + ends[i], *last = a + ends[i + 1];
    if (first == last) continue;
    if (!on_device) {
      int *least = std::min_element(first, last), *most = std::max_element(first, last);
      results[i] = std::accumulate(first, last, 0), results[count + i] = *least;
      results[2 * count + i] = results[3 * count + i] = *most;
      places[i].key = least - first, places[count + i].key = most - first;
    }
    for (int part = 0; part < 4; part++) keep(value_of(results + part * count + i));
    keep(value_of(places + i).key), keep(value_of(places + count + i).key);
  }
}
