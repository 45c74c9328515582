// Thrust's operations on sorted sets.
#include "sweep.h"
#include <thrust/set_operations.h>

#define SET_CASE(name) \
  CASE(name) { \
    int *s = filled(sorted(keys)), *t = filled(other_keys()), m = other_keys().size(); \
    keep(out, THRUST(name, s, s + n, t, t + m, out)), keep(more, THRUST(name, t, t + m, s, s + n, more)); \
  }
SET_CASE(set_difference)
SET_CASE(set_intersection)
SET_CASE(set_symmetric_difference)
SET_CASE(set_union)
