// The algorithms whose code depends most on the size of an element, for the type `Element`.
#include <thrust/reduce.h>
#include <thrust/remove.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

FUNCTOR(IsOdd, (Element x), int(x) % 2 != 0);
FUNCTOR(Same, (Element x, Element y), int(x) == int(y));
FUNCTOR(Largest, (Element x, Element y), x < y ? y : x);

static Element *elements() { return filled<Element>(keys); }

CASE(typed_reduce) {
  Element *e = elements();
  keep(double(THRUST(reduce, e, e + n, Element(0), Largest())));
}
CASE(typed_scan) {
  Element *e = elements();
  keep(e, THRUST(inclusive_scan, e, e + n, e, Largest()));
}
CASE(typed_remove) {
  Element *e = elements();
  keep(e, THRUST(remove_if, e, e + n, IsOdd()));
}
CASE(typed_unique) {
  Element *e = elements();
  keep(e, THRUST(unique, e, e + n, Same()));
}
CASE(typed_reduce_by_key) {
  Element *e = elements(), *largest = fresh<Element>(n);
  keep(largest, THRUST(reduce_by_key, a, a + n, e, out, largest, Equal(), Largest()).second);
}
CASE(typed_sort) {
  Element *e = elements();
  THRUST(stable_sort, e, e + n), keep(e, e + n);
}
