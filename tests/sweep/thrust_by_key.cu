// Thrust's scans and reductions by key.
#include "sweep.h"
#include <thrust/reduce.h>
#include <thrust/scan.h>

CASE(inclusive_scan_by_key) {
  keep(out, THRUST(inclusive_scan_by_key, a, a + n, v, out)), keep(v, THRUST(inclusive_scan_by_key, a, a + n, v, v));
}
CASE(exclusive_scan_by_key) {
  keep(out, THRUST(exclusive_scan_by_key, a, a + n, v, out)), keep(v, THRUST(exclusive_scan_by_key, a, a + n, v, v));
}
CASE(scan_over_the_keys) { keep(a, THRUST(inclusive_scan_by_key, a, a + n, v, a)); }
CASE(reduce_by_key) {
  auto ends = THRUST(reduce_by_key, a, a + n, v, out, more);
  keep(out, ends.first), keep(more, ends.second);
}
