// Races, undefined values and barriers. Each kernel is correct if `n` is 0, and has the marked bug if it is 1.
// `in` is all defined, and `out` is not.
#include <cuda/atomic>
#define KERNEL(name) extern "C" __global__ void name(int *out, const int *in, int n)
#define T threadIdx.x

KERNEL(reverse) {
  __shared__ int cells[64];
  cells[T] = in[T];  // reverse write
  if (n == 0) __syncthreads();
  out[T] = cells[63 - T];  // reverse read
}

KERNEL(scan) {
  __shared__ int cells[64];
  cells[T] = in[T];
  for (int gap = 1; gap < 64; gap *= 2) {
    __syncthreads();
    int sum = cells[T] + cells[T - (T >= gap ? gap : 0)];  // scan read
    if (n == 0) __syncthreads();
    if (T >= gap) cells[T] = sum;  // scan write
  }
  out[T] = cells[T];
}

KERNEL(lockstep) {
  __shared__ volatile int cells[32];
  cells[T] = in[T];  // lockstep write
  if (n == 0) __syncwarp();
  out[T] = cells[T ^ 1];  // lockstep read
}

KERNEL(halves) {
  __shared__ int cells[32];
  cells[T] = in[T];
  __syncwarp(T < 16 ? 0xffff : 0xffff0000);
  out[T] = cells[T ^ 1];
}

KERNEL(unrolled) {
  __shared__ int cells[4 * 40];
  for (int i = 0; i < 4; i++) cells[(32 - n) * T / 32 + 40 * i] = in[T] + i;  // unrolled write
  __syncthreads();
  out[T] = cells[T + 40 * in[1]];
}

KERNEL(strided) {
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + T; i < 60; i += gridDim.x * blockDim.x - n) out[i] = T;  // strided write
}

KERNEL(bytes) {
  ((char *)out)[T >> n] = T;  // bytes write
}

// The first warp stores what is there if `n` is 0, and the second one reads it.
template <class Cell> __device__ void rewrite(int *out, Cell *cells, Cell value, Cell other, int n) {
  if (T < 4) cells[2 * T] = value;
  __syncthreads();
  if (T < 4) cells[2 * T] = n == T + 1 ? other : value;
  if (T >= 32 && T < 36) out[T] = *(volatile char *)(cells + 2 * (T - 32));
}
KERNEL(silent_words) { rewrite(out, out, in[2], 1, n); }
KERNEL(silent_halves) { rewrite<short>(out, (short *)out, -in[2], 1, n); }
KERNEL(silent_vectors) { rewrite(out, (double2 *)out, make_double2(in[2], 1), make_double2(0.1, 2), n); }
KERNEL(silent_shared) {
  __shared__ char4 cells[8];
  rewrite(out, cells, make_char4(1, 2, 3, in[2]), make_char4(9, 2, 3, 4), n);
}
KERNEL(silent_field) {
  if (T < 4) ((int4 *)out)[T] = make_int4(1, 2, 3, 4);
  __syncthreads();
  if (T < 4) ((int4 *)out)[T] = make_int4(5, 6, 3 + n, 8);
  if (T >= 32 && T < 36) out[T] = out[4 * (T - 32) + 2];
}
KERNEL(silent_atomics) {
  if (T < 8) out[T] = 5;
  __syncthreads();
  if (T < 8) atomicMax(out + T, 5 + n);
  if (T >= 32 && T < 40) out[T] = out[T - 32];
}

KERNEL(silent_sums) {
  if (T < 8) out[T] = 5;
  __syncthreads();
  if (T < 8) atomicAdd(out + T, n);
  if (T >= 32 && T < 40) out[T] = out[T - 32];
}

KERNEL(multiples) { out[0] = n * blockIdx.x; }

// Thread `n` keeps what it reads, and the others throw it away.
KERNEL(kept_by_one) {
  if (T < 32) out[T] = 1;
  int value = T < 32 ? 0 : *(volatile int *)(out + T - 32);
  if (T >= 32) out[T] = T == n ? value : 0;
}

// Byte atomics become compare-and-swap loops on words, the last of which ends past the object.
KERNEL(byte_atomics) {
  signed char *cells = (signed char *)out;
  if (T < 5) cells[T] = 100;
  __syncthreads();
  cuda::atomic_ref<signed char, cuda::thread_scope_system>(cells[T % 5]).fetch_min(T);
}

KERNEL(tally) {
  out[blockIdx.x * (1 - n)] = blockIdx.x;  // tally write
}

__device__ __noinline__ void put(int *cell, int value) {
  *cell = value;  // called write
}
__device__ __noinline__ void meet() { __syncthreads(); }

KERNEL(called) {
  __shared__ int cells[64];
  put(cells + T, in[T]);
  if (n == 0) meet();
  out[T] = cells[63 - T];  // called read
}

__device__ int flag;
template <bool is_fenced> __device__ void message(int *out) {
  if (blockIdx.x == 0) {
    out[0] = 5;  // message write
    if (is_fenced) __threadfence();
    atomicExch(&flag, 1);
  } else {
    while (atomicAdd(&flag, 0) == 0) {}
    out[1] = out[0];  // message read
  }
}
KERNEL(fenced) { message<true>(out); }
KERNEL(unfenced) { message<false>(out); }

KERNEL(accumulate) {
  if (n == 0) out[T] = 0;
  __syncthreads();
  out[T] += in[T];  // accumulate
}

KERNEL(exponential) {
  float *cells = (float *)out;
  if (n == 0) cells[T] = 1;
  __syncthreads();
  cells[T] = expf(cells[T]);  // exponential
}

KERNEL(bit_fields) {
  struct Fields { unsigned low : 3, middle : 9, never_set : 20; } *fields = (Fields *)out;
  fields[T].low = 5, fields[T].middle = T;
  __syncthreads();
  if (fields[T ^ 1].low == 5) out[32 + T] = fields[T ^ 1].middle + 1;
}

KERNEL(chosen) {
  int garbage = ((volatile int *)out)[T + 32];  // chosen
  out[T] = (T < n ? garbage : in[T]) * 3;
}

KERNEL(staged) {
  __shared__ volatile int cells[33];
  cells[T] = in[T];
  __syncthreads();
  int neighbour = cells[T + 1];  // staged
  if (T < 31 + n && neighbour > 5) out[T] = 1;
}

KERNEL(summed) {
  __shared__ int cells[32];
  if (T < 32 - n) cells[T] = in[T];
  for (int gap = 16; gap > 0; gap /= 2) {
    __syncthreads();
    if (T < gap) cells[T] += cells[T + gap];  // summed
  }
  if (T == 0) *out = cells[0];
}

KERNEL(counter) {
  __shared__ int count;
  if (n == 0) count = 0;
  __syncthreads();
  out[T] = atomicAdd(&count, 1) >= 0;  // counter
}

KERNEL(frame) {
  int cells[8];
  for (int i = 0; i < 8 - n; i++) cells[i] = in[i];
  out[T] = cells[T % 8] + 1;  // frame
}

KERNEL(narrow) {
  if (n == 0) out[32 + T] = 0;
  __syncthreads();
  out[T] = in[((unsigned char *)(out + 32))[T] % 64];  // narrow
}

// `n` is the poison's value, as data.
KERNEL(coincidence) {
  __shared__ int cells[32];
  out[32 + T] = cells[T] = n;
  __syncthreads();
  out[T] = cells[31 - T] + out[63 - T] + 1;
}

KERNEL(shuffled) {
  int other = __shfl_down_sync(~0u, in[T], 4);  // shuffled
  if (T < 16 + n) out[T] = other + 1;
}

KERNEL(passed_on) {
  int value = T == 9 ? out[40] : 0;  // passed_on
  value = __shfl_xor_sync(~0u, value, 1);
  if (T == 9 - n) out[T] = value + 1;
}

KERNEL(divergent) {
  if (T < 64 - 20 * n) {
    __syncthreads();  // divergent
    out[T] = 1;
  }
  __syncthreads();  // divergent other
}

KERNEL(leaves_early) {
  if (T >= 40) return;
  for (int round = 0; round < in[1]; round++) __syncthreads();
  out[T] = __syncthreads_count(T & 1);
}

KERNEL(left_out) {
  out[T] = __ballot_sync(~0u << n, 1) != 0;  // left_out
}

KERNEL(skipped) {
  int value = 1;
  if (T < 32 - 8 * n) value = __shfl_sync(~0u, value, 0);  // skipped
  __syncthreads();
  out[T] = value;
}

KERNEL(tiled) {
  __shared__ int tile[64];
  int sum = 0;
  for (int round = 0; round < in[1]; round++) {
    tile[in[T] / 3] = in[T];
    __syncthreads();
    for (int i = 0; i < 4; i++) sum += tile[T ^ i];
    __syncthreads();
  }
  atomicMax(out, sum);
}

KERNEL(large) {
  float value = n ? out[5] : in[5];
#pragma unroll
  for (int i = 0; i < 1200; i++) value = value * value - i;
  *out = value;
}
