// Every kernel takes the same arguments, so that one harness launches all. Comments name the lines to blame.
#include <cuda_pipeline.h>
#define KERNEL(name) extern "C" __global__ void name(int *out, const int *in, int n)

KERNEL(copy) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i + n];  // copy
}

KERNEL(neighbours) {
  const int *cell = in + n + (int)threadIdx.x;
  int left = cell[0];  // left
  int right = cell[2];  // right
  out[threadIdx.x] = left + right;
}

KERNEL(wide) {
  *(int4 *)out = *(const int4 *)(in + n);  // wide
}

KERNEL(tiles) {
  __shared__ int first[32], second[32];
  first[threadIdx.x] = second[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = first[threadIdx.x + n] + second[31 - threadIdx.x];  // tiles
}

KERNEL(masked) {
  __shared__ int bins[32];
  bins[threadIdx.x & 31] = 0;
  __syncthreads();
  atomicAdd(&bins[in[threadIdx.x] & 31], 1);
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x & 31];
}

KERNEL(dynamic) {
  extern __shared__ int cells[];
  cells[threadIdx.x + n] = in[threadIdx.x];  // dynamic
  __syncthreads();
  out[threadIdx.x] = cells[31 - threadIdx.x];
}

KERNEL(frame) {
  int cells[8];
  for (int i = 0; i < 8; i++) cells[i] = in[i];
  *out = cells[n];  // frame
}

__constant__ int weights[4] = {1, 2, 3, 4};

KERNEL(constant) {
  *out = weights[n];  // constant
}

KERNEL(loaded) {
  *out = (*(int **)in)[n];  // loaded
}

KERNEL(heap) {
  int *volatile cells = (int *)malloc(40);
  cells[n] = 7;  // heap
  *out = cells[n];
  free(cells);
}

KERNEL(rebased) {
  *out = out[in - out + n];
}

KERNEL(either) {
  const int *chosen = threadIdx.x % 2 ? in : out + 32;
  out[threadIdx.x] = chosen[n];  // either
}

KERNEL(distance) {
  volatile long bytes = (char *)in - (char *)out;
  *out = *(int *)((char *)out + bytes + 4 * n);
}

KERNEL(last_byte) {
  char *byte = (char *)out + n;
  atomicCAS((unsigned *)((size_t)byte & ~3ul), 0, 1u << 8 * ((size_t)byte & 3));  // last_byte
}

KERNEL(staged) {
  __shared__ __align__(16) int tile[4];
  __pipeline_memcpy_async(tile, in + n, 16);  // staged
  __pipeline_commit();
  __pipeline_wait_prior(0);
  *out = tile[3];
}

KERNEL(invariant) {
#pragma unroll 1
  for (int i = 0; i < n; i++) out[i] = ((volatile int *)in)[1000];  // invariant
}

struct Reader {
  __device__ virtual int read(const int *in, int n) const { return -in[0]; }
};
struct Indexer : Reader {
  __device__ int read(const int *in, int n) const override {
    return in[n];  // virtual
  }
};

KERNEL(dispatch) {
  Reader reader;
  Indexer indexer;
  Reader *volatile chosen = threadIdx.x ? &reader : &indexer;
  out[threadIdx.x] = chosen->read(in, n);
}

__device__ __noinline__ int descend(const int *parent, int depth) {
  int own[8];
  for (int i = 0; i < 8; i++) own[i] = parent[i] + 1;
  return depth == 0 ? own[0] : own[descend(own, depth - 1) & 7];  // descend
}

KERNEL(recurse) { *out = descend(in, n); }

KERNEL(spin) {
  while (threadIdx.x == 1 && *(volatile int *)out != n) {}  // spin
}

KERNEL(refuse) {
  if (threadIdx.x >= n) __trap();  // refuse
}

KERNEL(count) {
  atomicAdd(out, 1);
  atomicAdd(out + n, 1);  // count
  atomicAdd(out + 1, 1);
}

KERNEL(discards) { asm volatile("discard.global.L2 [%0], 128;" ::"l"(in)); }
