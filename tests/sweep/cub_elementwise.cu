// CUB's device-wide loops, copies and differences.
#include "sweep.h"
#include <cub/device/device_adjacent_difference.cuh>
#include <cub/device/device_copy.cuh>
#include <cub/device/device_for.cuh>
#include <cub/device/device_memcpy.cuh>
#include <cub/device/device_transform.cuh>

struct AddIndex {
  int *to;
  __host__ __device__ void operator()(int index) const { to[index] += index; }
  __host__ __device__ void operator()(int index, int, int) const { to[index] += index; }
};

CASE(device_for) {
  // With more than one block, ForEachInExtents of CUB 3.0 visits some indexes twice, which is a real race.
  int few = std::min(n, 250);
  if (on_device) {
    succeed(cub::DeviceFor::ForEach(a, a + n, Increment()));
    succeed(cub::DeviceFor::ForEachN(a, n, Increment()));
    succeed(cub::DeviceFor::Bulk(n, AddIndex{a}));
    succeed(cub::DeviceFor::ForEachCopy(v, v + n, AddIndex{a}));
    succeed(cub::DeviceFor::ForEachCopyN(v, n, AddIndex{a}));
    succeed(cub::DeviceFor::ForEachInExtents(cuda::std::dextents<int, 2>(few, 1), AddIndex{a}));
  } else {
    for (int i = 0; i < n; i++) a[i] += 2 + 3 * i + (i < few ? i : 0);
  }
  keep(a, a + n);
}
CASE(device_transform) {
  if (on_device) {
    succeed(cub::DeviceTransform::Transform(cuda::std::make_tuple(a, v), a, n, Plus()));
    succeed(cub::DeviceTransform::TransformStableArgumentAddresses(a, out, n, Twice()));
  } else {
    for (int i = 0; i < n; i++) out[i] = 2 * (a[i] + v[i]);
  }
  keep(out, out + n);
}
CASE(subtract_left) {
  if (on_device) {
    CUB(DeviceAdjacentDifference::SubtractLeftCopy, a, out, n, Minus());
    CUB(DeviceAdjacentDifference::SubtractLeft, out, n, Minus());
  } else {
    std::adjacent_difference(out, std::adjacent_difference(a, a + n, out), out);
  }
  keep(out, out + n);
}
CASE(subtract_right) {
  if (on_device) {
    CUB(DeviceAdjacentDifference::SubtractRightCopy, a, out, n, Minus());
    CUB(DeviceAdjacentDifference::SubtractRight, out, n, Minus());
  } else {
    std::copy_n(a, n, out);
    for (int pass = 0; pass < 2; pass++)
      for (int i = 0; i + 1 < n; i++) out[i] -= out[i + 1];
  }
  keep(out, out + n);
}

// Copies each segment, as a buffer of its own.
template <class T, bool AS_BYTES> void batched() {
  T *from = filled<T>(keys), *to = fresh<T>(n + 1) + 1;
  Keys ends = segment_ends(), sizes;
  std::vector<T *> sources, targets;
  for (size_t i = 0; i + 1 < ends.size(); i++)
    sources.push_back(from + ends[i]), targets.push_back(to + ends[i]), sizes.push_back(ends[i + 1] - ends[i]);
  T **in = filled<T *>(sources), **into = filled<T *>(targets);
  int *lengths = filled(sizes);
  if (!on_device) std::copy_n(from, n, to);
  else if constexpr (AS_BYTES) CUB(DeviceMemcpy::Batched, in, into, lengths, sizes.size());
  else CUB(DeviceCopy::Batched, in, into, lengths, sizes.size());
  keep(to, to + n);
}
NAMED_CASE(batched_memcpy, batched<char, true>);
NAMED_CASE(batched_copy, batched<int, false>);
