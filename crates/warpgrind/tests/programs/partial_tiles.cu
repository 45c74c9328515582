// Library code computes on the unfilled part of a tile, and drops those results by their index. Each kernel does so
// correctly if `extra` is 0, and keeps a result of the unfilled part if it is 1.
#include <cstdio>
#include <cstring>
#define T threadIdx.x
#define KERNEL(name) __global__ void name(int *out, int filled, int extra)
#define TILE \
  __shared__ int tile[64]; \
  if (T < filled) tile[T] = T; \
  __syncthreads()

__device__ int larger(int x, int y) { return x < y ? y : x; }
__device__ const int &larger_of(const int &x, const int &y) { return x < y ? y : x; }
__device__ void raise(int &x, int to) {
  if (x < to) x = to;
}
__device__ __forceinline__ void raise_inline(int &x, int to) {
  if (x < to) x = to;
}
__device__ void mark(int *place) { *place = 1; }

KERNEL(by_value) {
  TILE;
  int result = larger(tile[T], 1000);
  if (T < filled + extra) out[T] = result;
}

KERNEL(by_reference) {
  TILE;
  int least = 1000, result = larger_of(tile[T], least);
  if (T < filled + extra) out[T] = result;
}

KERNEL(in_place) {
  TILE;
  int result = tile[T];
  if (T % 2) raise(result, 1000);
  else raise_inline(result, 1000);
  if (T < filled + extra) out[T] = result;
}

// The arm that is not taken counts too.
KERNEL(counted) {
  TILE;
  int count = 0;
  if (tile[T] == 123456) count++;
  if (T < filled + extra) out[T] = count;
}

KERNEL(with_an_effect) {
  TILE;
  if (T < filled + extra && tile[T] == 123456) mark(out);
}

// Steps through two sorted lists, and past the end of the second.
KERNEL(merged) {
  TILE;
  if (T != 0) return;
  int a = 0, b = filled - 4, x = tile[a], y = tile[b], common = 0;
  for (int step = 0; step < filled + 8; step++) {
    bool is_less = x < y, is_more = y < x;
    if (a < filled + extra && b < filled + extra && is_less == is_more) out[common++] = x;
    if (!is_more) x = tile[++a];
    if (!is_less) y = tile[++b];
  }
}

KERNEL(exclusive_sum) {
  TILE;
  int own = tile[T], sum = own;
  for (int gap = 1; gap < 32; gap *= 2) {
    int before = __shfl_up_sync(~0u, sum, gap);
    if (T % 32 >= gap) sum += before;
  }
  if (T <= filled) out[T] = sum - (extra ? tile[T + 1] : own);
}

KERNEL(published) {
  TILE;
  int sum = tile[T] + 1;
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(out + 64 + T), "r"(sum) : "memory");
  __syncthreads();
  if (T < filled + extra) out[T] = out[64 + T] + 1;
}

// A widened copy of a byte brings undefined padding along, which does not make its store race with the read.
KERNEL(padding) {
  __shared__ alignas(4) char bytes[4];
  if (T == 0) bytes[0] = 1, out[0] = 0x55555501;
  __syncthreads();
  int word;
  asm volatile(".pragma \"used_bytes_mask 1\";\n ld.u32 %0, [%1];" : "=r"(word) : "l"(bytes) : "memory");
  if (T == 0) out[0] = word;
  if (T == 32) out[1] = out[0];
  if (T == 33 && extra) out[2] = word + 1;
}

#define NAMED(name) {#name, name}
const struct {
  const char *name;
  void (*kernel)(int *, int, int);
} KERNELS[] = {NAMED(by_value),       NAMED(by_reference), NAMED(in_place),      NAMED(counted),
               NAMED(with_an_effect), NAMED(merged),       NAMED(exclusive_sum), NAMED(published),
               NAMED(padding)};

int main(int count, char **words) {
  int *out;
  cudaMalloc(&out, 128 * sizeof *out);
  for (auto [name, kernel] : KERNELS)
    if (!strcmp(name, words[1])) kernel<<<1, 64>>>(out, 20, count > 2);
  puts(cudaFree(out) ? "FAILED" : "ok");
}
