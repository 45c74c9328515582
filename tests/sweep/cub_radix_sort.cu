// CUB's device-wide radix sorts. Thrust's sorts run the ascending ones, in double buffers.
#include "sweep.h"
#include <cub/device/device_radix_sort.cuh>

#include "sorts.h"

SORT_CASE(radix_keys, (Keys{0, n}), true, false, DeviceRadixSort::SortKeysDescending, a, out, n)
SORT_CASE(radix_pairs, (Keys{0, n}), true, true, DeviceRadixSort::SortPairsDescending, a, out, v, more, n, 0, 15)
