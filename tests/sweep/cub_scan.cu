// CUB's device-wide scans. Those by key are run by Thrust's too.
#include "sweep.h"
#include <cub/device/device_scan.cuh>
#include <thrust/scan.h>

#define SCAN_CASE(name, result, on_host, ...) \
  CASE(name) { \
    if (on_device) CUB(__VA_ARGS__); \
    else on_host; \
    keep(result, result + n); \
  }
SCAN_CASE(inclusive_sum, a, std::inclusive_scan(a, a + n, a), DeviceScan::InclusiveSum, a, n)
SCAN_CASE(exclusive_sum, a, thrust::exclusive_scan(thrust::host, a, a + n, a), DeviceScan::ExclusiveSum, a, n)
SCAN_CASE(inclusive, out, std::inclusive_scan(a, a + n, out, Larger()), DeviceScan::InclusiveScan, a, out, Larger(), n)
SCAN_CASE(inclusive_from, out, std::inclusive_scan(a, a + n, out, Larger(), 9), DeviceScan::InclusiveScanInit, a, out,
          Larger(), 9, n)
SCAN_CASE(exclusive, out, std::exclusive_scan(a, a + n, out, 9, Larger()), DeviceScan::ExclusiveScan, a, out, Larger(),
          9, n)
SCAN_CASE(inclusive_sum_by_key, v, thrust::inclusive_scan_by_key(thrust::host, a, a + n, v, v),
          DeviceScan::InclusiveSumByKey, a, v, v, n)
SCAN_CASE(exclusive_sum_by_key, out, thrust::exclusive_scan_by_key(thrust::host, a, a + n, v, out),
          DeviceScan::ExclusiveSumByKey, a, v, out, n)
