// CUB's device-wide selections.
#include "sweep.h"
#include <cub/device/device_select.cuh>
#include <thrust/unique.h>

static char *odd_flags() {
  Keys flags;
  for (int key : keys) flags.push_back(key % 2);
  return filled<char>(flags);
}

// Each of these selects the odd keys.
#define SELECT_CASE(name, result, ...) \
  CASE(name) { \
    int *count = fresh(1); \
    [[maybe_unused]] char *flags = odd_flags(); \
    if (on_device) CUB(__VA_ARGS__); \
    else *count = std::copy_if(keys.begin(), keys.end(), result, Odd()) - result; \
    keep(result, result + value_of(count)); \
  }
SELECT_CASE(select_if, out, DeviceSelect::If, a, out, count, n, Odd())
SELECT_CASE(select_if_in_place, a, DeviceSelect::If, a, count, n, Odd())
SELECT_CASE(select_flagged_in_place, a, DeviceSelect::Flagged, a, flags, count, n)
SELECT_CASE(select_flagged_if, out, DeviceSelect::FlaggedIf, a, flags, out, count, n, Odd())

CASE(select_unique) {
  int *count = fresh(1);
  if (on_device) CUB(DeviceSelect::Unique, a, out, count, n);
  else *count = std::unique_copy(a, a + n, out) - out;
  keep(out, out + value_of(count));
}
CASE(select_unique_by_key) {
  int *count = fresh(1);
  if (on_device) CUB(DeviceSelect::UniqueByKey, a, v, out, more, count, n);
  else *count = thrust::unique_by_key_copy(thrust::host, a, a + n, v, out, more).first - out;
  keep(out, out + value_of(count)), keep(more, more + value_of(count));
}
