// Thrust's scans, in place and not.
#include "sweep.h"
#include <thrust/scan.h>
#include <thrust/transform_scan.h>

CASE(inclusive_scan) { keep(out, THRUST(inclusive_scan, a, a + n, out)), keep(a, THRUST(inclusive_scan, a, a + n, a)); }
CASE(exclusive_scan) { keep(out, THRUST(exclusive_scan, a, a + n, out)), keep(a, THRUST(exclusive_scan, a, a + n, a)); }
CASE(transform_inclusive_scan) { keep(a, THRUST(transform_inclusive_scan, a, a + n, a, Twice(), Larger())); }
CASE(transform_exclusive_scan) { keep(a, THRUST(transform_exclusive_scan, a, a + n, a, Twice(), 1, Larger())); }
