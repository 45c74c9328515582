// One thread passes a value to another. Only a fence or an arrival that releases may publish it.
#include <cstdio>
#include <cstring>

__global__ void through_flag(int *state, bool releases) {
  volatile int *flag = state + 1;
  if (blockIdx.x == 0) {
    state[0] = 42;
    if (releases) asm volatile("fence.release.gpu;" ::: "memory");
    else asm volatile("fence.acquire.gpu;" ::: "memory");
    *flag = 1;
  } else {
    while (!*flag) {}
    asm volatile("fence.acquire.gpu;" ::: "memory");
    state[2] = state[0];
  }
}

__global__ void through_mbarrier(int *state, bool releases) {
  __shared__ unsigned long long barrier;
  __shared__ int value;
  unsigned address = __cvta_generic_to_shared(&barrier), is_over = 0;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address) : "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    value = 42 + state[0];
    if (releases) asm volatile("mbarrier.arrive.release.cta.shared.b64 _, [%0];" ::"r"(address) : "memory");
    else asm volatile("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];" ::"r"(address) : "memory");
  } else if (threadIdx.x == 32) {
    while (!is_over)
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                   : "=r"(is_over)
                   : "r"(address)
                   : "memory");
    state[2] = value;
  }
}

int main(int, char **argv) {
  int *state;
  cudaMallocManaged(&state, 12), memset(state, 0, 12);
  bool releases = !strcmp(argv[2], "release");
  if (!strcmp(argv[1], "flag")) through_flag<<<2, 1>>>(state, releases);
  else through_mbarrier<<<1, 64>>>(state, releases);
  cudaDeviceSynchronize();
  puts(state[2] == 42 ? "ok" : "wrong");
  cudaFree(state);
}
