// Elements with padding, too large to share a word with the flag of a scan.
#include "sweep.h"

struct Element {
  char tag;
  double number;
  short rest;
  Element() = default;
  __host__ __device__ Element(int key) : tag(1), number(key), rest(2) {}
  __host__ __device__ explicit operator int() const { return number; }
  explicit operator double() const { return number + tag + rest; }
  __host__ __device__ bool operator<(const Element &other) const { return number < other.number; }
};
#include "typed.h"
