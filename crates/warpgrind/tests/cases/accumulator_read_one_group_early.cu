// Two products overlap with the work on their results, but the results are taken in the wrong order.
// kind: shared-race
// flags: -gencode=arch=compute_90a,code=[sm_90a,compute_90a]
#include <cuda_fp16.h>
#include <cstdint>
#include <cstdio>

#define MULTIPLY(d, a, b)                                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 0, 1, 1, 0, 0;\n"   \
               "wgmma.commit_group.sync.aligned;"                                                            \
               : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3]) : "l"(a), "l"(b) : "memory")

__device__ uint64_t descriptor(const void *tile) {
  return __cvta_generic_to_shared(tile) / 16 | 8 << 16 | 16ull << 32;
}

__global__ void two_heads(float4 *first_out, float4 *second_out) {
  __shared__ __align__(128) __half queries[64 * 16], keys[2][8 * 16];
  for (int i = threadIdx.x; i < 64 * 16; i += 128) queries[i] = 1;
  keys[0][threadIdx.x] = 2;
  keys[1][threadIdx.x] = 3;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();

  float first[4], second[4];
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#ifdef FIXED
  MULTIPLY(first, descriptor(queries), descriptor(keys[0]));
  MULTIPLY(second, descriptor(queries), descriptor(keys[1]));
#else
  MULTIPLY(second, descriptor(queries), descriptor(keys[1]));
  MULTIPLY(first, descriptor(queries), descriptor(keys[0])); // BUG
#endif
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  first_out[threadIdx.x] = make_float4(first[0], first[1], first[2], first[3]); // BUG
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  second_out[threadIdx.x] = make_float4(second[0], second[1], second[2], second[3]);
}

int main() {
  float *out;
  cudaMallocManaged(&out, 1024 * sizeof(float));
  two_heads<<<1, 128>>>((float4 *)out, (float4 *)(out + 512));
  int wrong = cudaDeviceSynchronize();
  for (int i = 0; i < 1024; i++) wrong += out[i] != (i < 512 ? 32 : 48);
  cudaFree(out);
  puts(wrong ? "FAILED" : "ok");
  return wrong != 0;
}
