// Thrust's extrema.
#include "sweep.h"
#include <thrust/extrema.h>

CASE(min_element) { keep(THRUST(min_element, a, a + n) - a); }
CASE(max_element) { keep(THRUST(max_element, a, a + n) - a); }
CASE(minmax_element) {
  auto both = THRUST(minmax_element, a, a + n);
  keep(value_of(both.first)), keep(value_of(both.second));
}
