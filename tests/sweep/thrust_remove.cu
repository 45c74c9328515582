// Thrust's stream compaction.
#include "sweep.h"
#include <thrust/copy.h>
#include <thrust/remove.h>

CASE(copy_if) {
  keep(out, THRUST(copy_if, a, a + n, out, Odd())), keep(more, THRUST(copy_if, v, v + n, a, more, Odd()));
}
CASE(remove) { keep(out, THRUST(remove_copy, a, a + n, out, 5)), keep(a, THRUST(remove, a, a + n, 5)); }
CASE(remove_if) {
  keep(out, THRUST(remove_copy_if, a, a + n, out, Odd())), keep(a, THRUST(remove_if, a, a + n, Odd()));
}
CASE(remove_by_stencil) { keep(v, THRUST(remove_if, v, v + n, a, Odd())); }
