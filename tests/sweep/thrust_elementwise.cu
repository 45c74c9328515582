// Thrust's algorithms that treat each element alone.
#include "sweep.h"
#include <thrust/copy.h>
#include <thrust/fill.h>
#include <thrust/for_each.h>
#include <thrust/gather.h>
#include <thrust/generate.h>
#include <thrust/replace.h>
#include <thrust/reverse.h>
#include <thrust/scatter.h>
#include <thrust/sequence.h>
#include <thrust/swap.h>
#include <thrust/tabulate.h>
#include <thrust/transform.h>
#include <thrust/uninitialized_copy.h>
#include <thrust/uninitialized_fill.h>
#include <thrust/adjacent_difference.h>

CASE(copy) { keep(out, THRUST(copy, a, a + n, out)), keep(more, THRUST(copy_n, a, n, more)); }
CASE(fill) { THRUST(fill, a, a + n, 3), keep(a, a + n), keep(out, THRUST(fill_n, out, n, 4)); }
CASE(for_each) { THRUST(for_each, a, a + n, Increment()), keep(a, THRUST(for_each_n, a, n, Increment())); }
CASE(generate) { THRUST(generate, a, a + n, Seven()), keep(a, a + n), keep(out, THRUST(generate_n, out, n, Seven())); }
CASE(sequence) { THRUST(sequence, out, out + n, 3, 2), keep(out, out + n); }
CASE(tabulate) { THRUST(tabulate, out, out + n, Twice()), keep(out, out + n); }
CASE(swap_ranges) { keep(v, THRUST(swap_ranges, a, a + n, v)), keep(a, a + n); }
CASE(reverse) { THRUST(reverse, a, a + n), keep(out, THRUST(reverse_copy, a, a + n, out)); }
CASE(uninitialized) {
  keep(out, THRUST(uninitialized_copy, a, a + n, out)), keep(more, THRUST(uninitialized_copy_n, a, n, more));
  THRUST(uninitialized_fill, out, out + n, 1), keep(out, THRUST(uninitialized_fill_n, out + n, n, 2));
}
CASE(gather) {
  int *map = filled(shuffled_indexes());
  keep(out, THRUST(gather, map, map + n, a, out)), keep(v, THRUST(gather_if, map, map + n, a, a, v, Odd()));
}
CASE(scatter) {
  int *map = filled(shuffled_indexes());
  THRUST(scatter, a, a + n, map, out), THRUST(scatter_if, v, v + n, map, a, out, Odd()), keep(out, out + n);
}
CASE(replace) {
  keep(out, THRUST(replace_copy, a, a + n, out, 5, 6)), keep(more, THRUST(replace_copy_if, a, a + n, more, Odd(), 6));
  THRUST(replace, a, a + n, 5, 8), THRUST(replace_if, a, a + n, v, Odd(), 0), keep(a, a + n);
}
CASE(transform) {
  keep(out, THRUST(transform, a, a + n, out, Twice())), keep(a, THRUST(transform, a, a + n, a, Twice()));
  keep(a + 1, THRUST(transform, a + 1, a + n, v, a + 1, Plus()));
  keep(v, THRUST(transform_if, v, v + n, v, Twice(), Odd()));
}
CASE(adjacent_difference) {
  keep(out, THRUST(adjacent_difference, a, a + n, out)), keep(a, THRUST(adjacent_difference, a, a + n, a));
}
