// Thrust's operations on sorted sets of keys with values.
#include "sweep.h"
#include <thrust/set_operations.h>

#define KEYED_SET_CASE(name, ...) \
  CASE(name) { \
    int *s = filled(sorted(keys)), *t = filled(other_keys()), m = other_keys().size(); \
    auto ends = THRUST(name, s, s + n, t, t + m, __VA_ARGS__, out, more); \
    keep(out, ends.first), keep(more, ends.second); \
  }
KEYED_SET_CASE(set_difference_by_key, v, a)
KEYED_SET_CASE(set_intersection_by_key, v)
KEYED_SET_CASE(set_symmetric_difference_by_key, v, a)
KEYED_SET_CASE(set_union_by_key, v, a)
