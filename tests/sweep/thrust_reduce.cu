// Thrust's reductions.
#include "sweep.h"
#include <thrust/count.h>
#include <thrust/inner_product.h>
#include <thrust/reduce.h>
#include <thrust/transform_reduce.h>

CASE(reduce) { keep(THRUST(reduce, a, a + n)), keep(THRUST(reduce, a + 1, a + n, 0, Larger())); }
CASE(count) { keep(THRUST(count, a, a + n, 5)), keep(THRUST(count_if, a, a + n, Odd())); }
CASE(inner_product) { keep(THRUST(inner_product, a, a + n, v, 0, Plus(), Larger())); }
CASE(transform_reduce) { keep(THRUST(transform_reduce, a, a + n, Twice(), 0, Plus())); }
