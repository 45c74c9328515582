// CUB's radix sorts of segments.
#include "sweep.h"
#include <cub/device/device_segmented_radix_sort.cuh>

#include "sorts.h"

#define SEGMENTS n, count, starts, starts + 1, 0, 15
SORT_CASE(segmented_radix_keys, segment_ends(), false, false, DeviceSegmentedRadixSort::SortKeys, a, out, SEGMENTS)
SORT_CASE(segmented_radix_pairs, segment_ends(), true, true, DeviceSegmentedRadixSort::SortPairsDescending, a, out, v,
          more, SEGMENTS)
