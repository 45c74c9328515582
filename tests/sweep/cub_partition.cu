// CUB's device-wide partitions.
#include "sweep.h"
#include <cub/device/device_partition.cuh>

// The odd keys come first, and the others follow in reverse.
template <bool BY_FLAGS> void in_two() {
  Keys odd;
  for (int key : keys) odd.push_back(key % 2);
  int *count = fresh(1), *flags = filled(odd);
  if (!on_device) *count = std::partition_copy(a, a + n, out, std::make_reverse_iterator(out + n), Odd()).first - out;
  else if constexpr (BY_FLAGS) CUB(DevicePartition::Flagged, a, flags, out, count, n);
  else CUB(DevicePartition::If, a, out, count, n, Odd());
  keep(value_of(count)), keep(out, out + n);
}
NAMED_CASE(partition_flagged, in_two<true>);
NAMED_CASE(partition_if, in_two<false>);

CASE(partition_in_three) {
  int *counts = fresh(2), *rest = fresh(n);
  if (on_device) {
    CUB(DevicePartition::If, a, out, more, rest, counts, n, Odd(), Small());
  } else {
    int *end = std::remove_copy_if(a, a + n, v, Odd());
    counts[0] = std::copy_if(a, a + n, out, Odd()) - out;
    counts[1] = std::partition_copy(v, end, more, rest, Small()).first - more;
  }
  Keys sizes = fetch(counts, 2);
  keep(out, out + sizes[0]), keep(more, more + sizes[1]), keep(rest, rest + n - sizes[0] - sizes[1]);
}
