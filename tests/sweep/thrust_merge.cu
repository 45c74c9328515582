// Thrust's merges, and its searches in sorted data.
#include "sweep.h"
#include <thrust/binary_search.h>
#include <thrust/merge.h>

CASE(search_one) {
  int *s = filled(sorted(keys));
  keep(THRUST(lower_bound, s, s + n, 5) - s), keep(THRUST(upper_bound, s, s + n, 5) - s);
  keep(THRUST(binary_search, s, s + n, 5)), keep(THRUST(equal_range, s, s + n, 5).second - s);
}
CASE(search_many) {
  int *s = filled(sorted(keys));
  keep(out, THRUST(lower_bound, s, s + n, v, v + n, out)), keep(out, THRUST(upper_bound, s, s + n, v, v + n, out));
  keep(out, THRUST(binary_search, s, s + n, v, v + n, out));
}
CASE(merge) {
  int *s = filled(sorted(keys)), *t = filled(other_keys()), m = other_keys().size();
  keep(out, THRUST(merge, s, s + n, t, t + m, out));
  auto ends = THRUST(merge_by_key, s, s + n, t, t + m, v, a, out, more);
  keep(out, ends.first), keep(more, ends.second);
}
