// Thrust's sorts of numbers, which are radix sorts.
#include "sweep.h"
#include <thrust/sort.h>

CASE(sort) { THRUST(sort, a, a + n), keep(a, a + n); }
CASE(stable_sort) { THRUST(stable_sort, a, a + n), keep(a, a + n); }
CASE(sort_by_key) { THRUST(sort_by_key, a, a + n, v), keep(a, a + n); }
CASE(stable_sort_by_key) { THRUST(stable_sort_by_key, a, a + n, v), keep(a, a + n), keep(v, v + n); }
