// The host's side of the sorts of segments.
#pragma once

// Sorts `a` into `out` and `v` into `more`, stably, within each segment.
inline void sort_on_host(const Keys &ends, bool descending) {
  std::copy_n(v, n, more);
  for (size_t i = 0; i + 1 < ends.size(); i++)
    std::stable_sort(more + ends[i], more + ends[i + 1],
                     [&](int x, int y) { return descending ? a[x] > a[y] : a[x] < a[y]; });
  for (int i = 0; i < n; i++) out[i] = a[more[i]];
}

#define SORT_CASE(name, segments, descending, has_values, ...) \
  CASE(name) { \
    Keys ends = segments; \
    [[maybe_unused]] int *starts = filled(ends), count = ends.size() - 1; \
    if (on_device) CUB(__VA_ARGS__); \
    else sort_on_host(ends, descending); \
    keep(out, out + n); \
    if (has_values) keep(more, more + n); \
  }
