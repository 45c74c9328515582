// Thrust's sorts with a comparison, which are merge sorts.
#include "sweep.h"
#include <thrust/sort.h>

CASE(sort_with) { THRUST(stable_sort, a, a + n, Before()), keep(a, a + n); }
CASE(sort_by_key_with) { THRUST(stable_sort_by_key, a, a + n, v, Before()), keep(a, a + n), keep(v, v + n); }
