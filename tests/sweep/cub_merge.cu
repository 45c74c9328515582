// CUB's device-wide merges and merge sorts.
#include "sweep.h"
#include <cub/device/device_merge.cuh>
#include <cub/device/device_merge_sort.cuh>
#include <thrust/merge.h>
#include <thrust/sort.h>

CASE(merge_keys_and_pairs) {
  int *s = filled(sorted(keys)), *t = filled(other_keys()), m = other_keys().size(), *alone = fresh(n + m);
  if (on_device) {
    CUB(DeviceMerge::MergeKeys, s, n, t, m, alone, Less());
    CUB(DeviceMerge::MergePairs, s, v, n, t, a, m, out, more, Less());
  } else {
    std::merge(s, s + n, t, t + m, alone);
    thrust::merge_by_key(thrust::host, s, s + n, t, t + m, v, a, out, more);
  }
  keep(alone, alone + n + m), keep(out, out + n + m), keep(more, more + n + m);
}
CASE(merge_sort_keys) {
  int *b = filled(keys);
  if (on_device) {
    CUB(DeviceMergeSort::SortKeysCopy, a, out, n, Less());
    CUB(DeviceMergeSort::StableSortKeysCopy, a, more, n, Less());
    CUB(DeviceMergeSort::SortKeys, a, n, Less());
    CUB(DeviceMergeSort::StableSortKeys, b, n, Less());
  }
  for (int *result : {a, b, out, more}) {
    if (!on_device) std::copy_n(sorted(keys).begin(), n, result);
    keep(result, result + n);
  }
}
CASE(merge_sort_pairs) {
  if (on_device) {
    CUB(DeviceMergeSort::SortPairsCopy, a, a, out, more, n, Less());
    CUB(DeviceMergeSort::StableSortPairs, a, v, n, Less());
    CUB(DeviceMergeSort::SortPairs, out, more, n, Less());
  } else {
    thrust::stable_sort_by_key(thrust::host, a, a + n, v);
    std::copy_n(a, n, more);
  }
  keep(a, a + n), keep(v, v + n), keep(more, more + n);
}
