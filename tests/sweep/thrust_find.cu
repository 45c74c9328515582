// Thrust's searches in unsorted data.
#include "sweep.h"
#include <thrust/equal.h>
#include <thrust/find.h>
#include <thrust/logical.h>
#include <thrust/mismatch.h>
#include <thrust/partition.h>
#include <thrust/sort.h>

CASE(find) { keep(THRUST(find, a, a + n, 5) - a); }
CASE(find_if) { keep(THRUST(find_if, a, a + n, Odd()) - a), keep(THRUST(find_if_not, a, a + n, Odd()) - a); }
CASE(logical) {
  keep(THRUST(all_of, a, a + n, Odd())), keep(THRUST(any_of, a, a + n, Odd())), keep(THRUST(none_of, a, a + n, Odd()));
}
CASE(mismatch) { keep(THRUST(mismatch, a, a + n, v).first - a), keep(THRUST(equal, a, a + n, v)); }
CASE(is_sorted) { keep(THRUST(is_sorted, a, a + n)), keep(THRUST(is_sorted_until, a, a + n) - a); }
CASE(is_partitioned) { keep(THRUST(is_partitioned, a, a + n, Odd())); }
CASE(partition_point) { keep(THRUST(partition_point, v, v + n, Small()) - v); }
