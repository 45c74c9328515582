// Thrust's removal of neighbours that are equal.
#include "sweep.h"
#include <thrust/unique.h>

CASE(unique) { keep(a, THRUST(unique, a, a + n)); }
CASE(unique_copy) { keep(out, THRUST(unique_copy, a, a + n, out)); }
CASE(unique_count) { keep(THRUST(unique_count, a, a + n)); }
CASE(unique_by_key) {
  auto ends = THRUST(unique_by_key, a, a + n, v);
  keep(a, ends.first), keep(v, ends.second);
}
CASE(unique_by_key_copy) {
  auto ends = THRUST(unique_by_key_copy, a, a + n, v, out, more);
  keep(out, ends.first), keep(more, ends.second);
}
