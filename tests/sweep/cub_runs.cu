// CUB's device-wide work on runs of equal keys.
#include "sweep.h"
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_run_length_encode.cuh>
#include <thrust/reduce.h>

CASE(device_reduce_by_key) {
  int *count = fresh(1);
  if (on_device) CUB(DeviceReduce::ReduceByKey, a, out, v, more, count, Plus(), n);
  else *count = thrust::reduce_by_key(thrust::host, a, a + n, v, out, more).first - out;
  keep(out, out + value_of(count)), keep(more, more + value_of(count));
}
CASE(encode) {
  int *count = fresh(1);
  if (on_device) CUB(DeviceRunLengthEncode::Encode, a, out, more, count, n);
  else *count = thrust::reduce_by_key(thrust::host, a, a + n, filled(Keys(n, 1)), out, more).first - out;
  keep(out, out + value_of(count)), keep(more, more + value_of(count));
}
CASE(non_trivial_runs) {
  int *count = fresh(1);
  if (on_device) {
    CUB(DeviceRunLengthEncode::NonTrivialRuns, a, out, more, count, n);
  } else {
    *count = 0;
    for (int first = 0, last = 0; first < n; first = last) {
      while (last < n && a[last] == a[first]) last++;
      if (last - first > 1) out[*count] = first, more[(*count)++] = last - first;
    }
  }
  keep(out, out + value_of(count)), keep(more, more + value_of(count));
}
