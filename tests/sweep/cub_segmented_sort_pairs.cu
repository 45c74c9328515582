// CUB's sort of segments of keys with values.
#include "sweep.h"
#include <cub/device/device_segmented_sort.cuh>

#include "sorts.h"

SORT_CASE(segmented_pairs, segment_ends(), true, true, DeviceSegmentedSort::StableSortPairsDescending, a, out, v, more,
          n, count, starts, starts + 1)
