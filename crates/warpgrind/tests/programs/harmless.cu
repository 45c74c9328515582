// Races that cannot change a value, and look-alikes that can. Each kernel's comment gives its verdict. With `late` as
// the second argument, the two sides of each race run in the other order.
#include <cstdio>
#include <cstring>
#define T threadIdx.x

// `cells[i]` starts as i, in both spaces. `fresh` is never initialised.
#define KERNEL(name) __global__ void name(int *cells, int *fresh, int *out, bool late)
#define SHARED_CELLS \
  __shared__ alignas(16) int tile[64]; \
  tile[T] = T; \
  __syncthreads()

// The first warp does one thing and the second another, with nothing to order them.
#define RACE(one, other) \
  for (int turn = 0; turn < 2; turn++) { \
    if (turn == late && T < 32) one; \
    if (turn != late && T >= 32) other; \
  }

// Hides a value from the compiler, which would drop a store of what it has just loaded.
__device__ int opaque(int value) {
  asm volatile("" : "+r"(value)::"memory");
  return value;
}

// A load that the compiler cannot move to where its value is needed.
__device__ int fetch(const int *cell) {
  int value;
  asm volatile("ld.u32 %0, [%1];" : "=r"(value) : "l"(cell) : "memory");
  return value;
}

KERNEL(silent_global) { RACE(cells[T] = T, out[T] = cells[T - 32]); }  // clean
KERNEL(silent_shared) {  // clean
  SHARED_CELLS;
  RACE(tile[T] = opaque(T), out[T] = tile[T - 32]);
}
KERNEL(silent_where_read) { RACE(cells[T] = T % 2 ? -1 : T, out[T] = cells[T % 16 * 2]); }  // clean
KERNEL(silent_field) {  // clean
  int2 *pairs = (int2 *)cells;
  RACE(pairs[T] = make_int2(-1, 2 * T + 1), out[T] = pairs[T - 32].y);
}
KERNEL(silent_atomic) { RACE(atomicMax(cells + T, 0), out[T] = cells[T - 32]); }  // clean
KERNEL(one_lane_changes) { RACE(cells[T] = T == 7 ? -1 : T, out[T] = cells[T - 32]); }  // error
KERNEL(one_shared_lane_changes) {  // error
  SHARED_CELLS;
  RACE(tile[T] = T == 7 ? -1 : opaque(T), out[T] = tile[T - 32]);
}
KERNEL(changed_field) {  // error
  int2 *pairs = (int2 *)cells;
  RACE(pairs[T] = make_int2(-1, 2 * T + 1), out[T] = pairs[T - 32].x);
}
KERNEL(changed_then_silent) { RACE((cells[T] = -1, cells[opaque(T)] = -1), out[T] = cells[T - 32]); }  // error
KERNEL(shared_changed_then_silent) {  // error
  SHARED_CELLS;
  RACE((tile[T] = -1, tile[opaque(T)] = -1), out[T] = tile[T - 32]);
}
KERNEL(zero_on_fresh_memory) { RACE(fresh[T] = 0, out[T] = fresh[T - 32]); }  // error
KERNEL(zero_on_fresh_shared_memory) {  // error
  __shared__ int tile[32];
  RACE(tile[T] = opaque(0), out[T] = tile[T - 32]);
}
KERNEL(silent_against_changing) { RACE(cells[T] = T, cells[T - 32] = -1); }  // error

KERNEL(same_value) { RACE(cells[T] = -1, cells[T - 32] = opaque(-1)); }  // warning
KERNEL(reader_stored_too) {  // warning
  cells[T % 4] = -1;
  out[T] = cells[opaque(T % 4)];
}
KERNEL(warp_stored_too) {  // warning
  if (T % 32 == 0) cells[0] = -1;
  __syncwarp();
  out[T] = cells[opaque(0)];
}
KERNEL(reader_did_not_store) { RACE(cells[T / 2] = -1, out[T] = cells[T % 16]); }  // error
KERNEL(multiples_of_seven) { fresh[0] = 7 * T; }  // error
KERNEL(lost_update) { cells[0] += 1; }  // error

template <int SPARE> __device__ void scale(int *cells, int n) {
  int held[3];
  for (int i = 0; i < 3; i++) held[i] = cells[min(n - 1, int(T + 64 * i))];
  for (int i = 0; i < 3; i++)
    if (T + 64 * i < n + SPARE) cells[T + 64 * i] = 3 * held[i];
}
KERNEL(clamped_read) { scale<0>(cells, 150 + late); }  // warning
KERNEL(clamped_read_kept) { scale<42>(cells, 150 + late); }  // error
KERNEL(selected_away) {  // warning
  SHARED_CELLS;
  int value = 0;
  RACE(tile[T] = -1, value = fetch(&tile[T - 32]));
  out[T] = opaque(T) < 32 ? value : 0;
}
KERNEL(kept_by_one_thread) {  // error
  int value = 0;
  RACE(cells[T] = -1, value = fetch(&cells[T - 32]));
  out[T] = opaque(T) == 48 ? value : 0;
}
KERNEL(second_half_kept) {  // error
  int x, y = 0;
  RACE(((int2 *)cells)[T] = make_int2(-1, -1),
       asm volatile("ld.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(cells + 2 * (T - 32)) : "memory"));
  out[T] = y;
}

KERNEL(steers_an_atomic) {  // warning
  RACE(atomicMax(cells + T, 300), if (cells[T - 32] < 200) atomicMax(&cells[T - 32], 200));
}

KERNEL(steers_and_is_kept) {  // error
  RACE(atomicAdd(cells + T, 1), if (int seen = cells[T - 32]; seen < 200) (atomicAdd(&cells[T - 32], 1), out[T] = seen));
}

#define NAMED(name) {#name, name}
const struct {
  const char *name;
  void (*kernel)(int *, int *, int *, bool);
} KERNELS[] = {
    NAMED(silent_global), NAMED(silent_shared), NAMED(silent_where_read), NAMED(silent_field), NAMED(silent_atomic),
    NAMED(one_lane_changes), NAMED(one_shared_lane_changes), NAMED(changed_field), NAMED(changed_then_silent),
    NAMED(shared_changed_then_silent), NAMED(zero_on_fresh_memory), NAMED(zero_on_fresh_shared_memory),
    NAMED(silent_against_changing), NAMED(same_value), NAMED(reader_stored_too), NAMED(warp_stored_too),
    NAMED(reader_did_not_store), NAMED(multiples_of_seven), NAMED(lost_update), NAMED(clamped_read),
    NAMED(clamped_read_kept), NAMED(selected_away), NAMED(kept_by_one_thread), NAMED(steers_an_atomic),
    NAMED(second_half_kept), NAMED(steers_and_is_kept),
};

int main(int, char **words) {
  int numbers[256], *cells, *fresh, *out;
  for (int i = 0; i < 256; i++) numbers[i] = i;
  cudaMalloc(&cells, sizeof numbers);
  cudaMalloc(&fresh, sizeof numbers);
  cudaMalloc(&out, sizeof numbers);
  cudaMemcpy(cells, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  for (auto [name, kernel] : KERNELS)
    if (!strcmp(name, words[1])) kernel<<<1, 64>>>(cells, fresh, out, !strcmp(words[2], "late"));
  puts(cudaFree(cells) || cudaFree(fresh) || cudaFree(out) ? "FAILED" : "ok");
}
