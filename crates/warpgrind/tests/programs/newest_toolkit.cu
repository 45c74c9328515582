// Needs CUDA 13.2 or later.
#include <cstdio>
#include <cstring>

const int SIZE = 43, SKIPPED = 3;

__global__ void architecture(int *out) {
#ifdef __CUDA_ARCH__
  out[threadIdx.x] = __CUDA_ARCH__;
#endif
}

// Copies 48 bytes, of which the first are undefined and the last lie past the end.
__global__ void trimmed_sum(const char *in, int past_the_end, int *sum) {
  __shared__ alignas(16) char tile[48];
  __shared__ unsigned long long barrier;
  unsigned to = __cvta_generic_to_shared(tile), gate = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1;"
               "fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 48;"
               "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.ignore_oob [%1], [%2], 48, %3, %4, [%0];"
               "{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra WAIT; }"
               :: "r"(gate), "r"(to), "l"(in), "n"(SKIPPED), "r"(past_the_end) : "memory");
  *sum = 0;
  for (int i = SKIPPED; i < SIZE; i++) *sum += i * tile[i];
}

int main(int, char **arguments) {
  auto is = [&](const char *scenario) { return !strcmp(arguments[1], scenario); };
  int *out, result, expected = 0;
  char *in, bytes[SIZE];
  cudaMalloc(&out, sizeof(int));
  cudaMalloc(&in, SIZE);
  if (is("architecture") || is("overrun")) {
    architecture<<<1, is("overrun") ? 2 : 1>>>(out);
    cudaMemcpy(&expected, out, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d\n", expected);
  } else {
    for (int i = SKIPPED; i < SIZE; i++) bytes[i] = i + 1, expected += i * (i + 1);
    cudaMemcpy(in + SKIPPED, bytes + SKIPPED, SIZE - SKIPPED, cudaMemcpyHostToDevice);
    trimmed_sum<<<1, 1>>>(in, 48 - SIZE - is("trimmed-too-little"), out);
  }
  cudaMemcpy(&result, out, sizeof(int), cudaMemcpyDeviceToHost);
  cudaFree(in), cudaFree(out);
  puts(result == expected ? "ok" : "wrong");
}
