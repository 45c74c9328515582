// CUB's sort of segments of keys. The stable sorts are the same code.
#include "sweep.h"
#include <cub/device/device_segmented_sort.cuh>

#include "sorts.h"

// So many segments are first grouped by their size.
inline Keys many_segment_ends() {
  Keys ends{0};
  for (int i = 0; ends.back() < n; i++) ends.push_back(std::min(n, ends.back() + (i % 200 ? i % 40 : 900)));
  return ends;
}

SORT_CASE(segmented_keys, segment_ends(), false, false, DeviceSegmentedSort::SortKeys, a, out, n, count, starts,
          starts + 1)
SORT_CASE(many_segments, many_segment_ends(), false, false, DeviceSegmentedSort::StableSortKeys, a, out, n, count,
          starts, starts + 1)
