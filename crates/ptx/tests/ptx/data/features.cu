// One of each thing that makes nvcc emit unusual PTX.
#include <cassert>
#include <cstdio>

struct __attribute__((packed)) Packed {
  char tag;
  const int *pointer;
};
struct Three { char a, b, c; } __attribute__((aligned(4)));

__device__ int table[4] = {1, -2, 3};
__device__ Packed packed = {7, &table[2]};
__constant__ double weights[2][2] = {{0.5}, {1.5, 2.5}};
__managed__ float level = 1.25f;
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int thrice(int x) { return 3 * x; }
__device__ int (*choices[2])(int) = {twice, thrice};

__device__ __forceinline__ int inner(const int *p) { return p[threadIdx.x]; }  // INNER
__device__ __forceinline__ int outer(const int *p) { return inner(p) + 1; }    // OUTER

__device__ __forceinline__ unsigned count_down(unsigned n) {
  asm volatile("{ .reg .pred p; AGAIN: sub.u32 %0, %0, 1; setp.gt.u32 p, %0, 9; @p bra AGAIN; }" : "+r"(n));
  return n;
}

extern "C" __global__ void __launch_bounds__(128) inlined(const int *in, int *out) {
  __shared__ int tile[100];
  tile[threadIdx.x] = outer(in);  // KERNEL
  __syncthreads();
  *out = tile[*out];
}

extern "C" __global__ void mixed(int *out, Three *three, cudaTextureObject_t texture) {
  extern __shared__ int dynamic[];
  int local[20];
  for (int i = 0; i < 20; i++) local[i] = out[i];
  assert(out[0] >= 0);
  dynamic[threadIdx.x] = choices[out[1]](local[out[2]]) + count_down(out[3]) + count_down(out[4]);
  printf("%d %f\n", *packed.pointer, weights[out[5]][1] + level + tex2D<float>(texture, 0.5f, 1.5f));
  out[6] = __shfl_xor_sync(~0u, dynamic[1], 1) + __vabsdiffs2(out[7], out[8]) + three->a + three->b + three->c;
}
