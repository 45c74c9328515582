// CUB's device-wide reductions.
#include "sweep.h"
#include <cub/device/device_reduce.cuh>

CASE(device_reduce) {
  int *results = fresh(5);
  if (on_device) {
    CUB(DeviceReduce::Sum, a, results, n);
    CUB(DeviceReduce::Min, a, results + 1, n);
    CUB(DeviceReduce::Max, a, results + 2, n);
    CUB(DeviceReduce::Reduce, a, results + 3, n, Larger(), 0);
    CUB(DeviceReduce::TransformReduce, a, results + 4, n, Plus(), Twice(), 0);
  } else {
    results[0] = std::accumulate(a, a + n, 0), results[1] = *std::min_element(a, a + n);
    results[2] = results[3] = *std::max_element(a, a + n), results[4] = 2 * results[0];
  }
  keep(results, results + 5);
}
CASE(device_arg_extrema) {
  long long *places = fresh<long long>(2);
  if (on_device) {
    CUB(DeviceReduce::ArgMin, a, out, places, n);
    CUB(DeviceReduce::ArgMax, a, out + 1, places + 1, n);
  } else {
    places[0] = std::min_element(a, a + n) - a, places[1] = std::max_element(a, a + n) - a;
    out[0] = a[places[0]], out[1] = a[places[1]];
  }
  keep(out, out + 2), keep(places, places + 2);
}
