// Thrust's partitions and shuffles.
#include "sweep.h"
#include <thrust/partition.h>
#include <thrust/shuffle.h>
#include <thrust/random.h>

static void keep_as_set(int *first, int *last) {
  for (int key : sorted(fetch(first, last - first))) keep(key);
}

CASE(partition) {
  int *middle = THRUST(partition, a, a + n, Odd());
  keep_as_set(a, middle), keep_as_set(middle, a + n);
}
CASE(stable_partition) { keep(THRUST(stable_partition, a, a + n, Odd()) - a), keep(a, a + n); }
CASE(partition_by_stencil) { keep(THRUST(stable_partition, v, v + n, a, Odd()) - v), keep(v, v + n); }
CASE(partition_copy) {
  auto ends = THRUST(partition_copy, a, a + n, out, more, Odd());
  keep_as_set(out, ends.first), keep_as_set(more, ends.second);
  ends = THRUST(stable_partition_copy, a, a + n, out, more, Odd());
  keep(out, ends.first), keep(more, ends.second);
}
CASE(shuffle) {
  thrust::default_random_engine engine;
  THRUST(shuffle_copy, a, a + n, out, engine), THRUST(shuffle, a, a + n, engine);
  keep(out, out + n), keep(a, a + n);
}
