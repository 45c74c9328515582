// Has a call and an instruction that the virtual GPU refuses, and reaches them only if there is an argument.
#include <cstdio>

__global__ void broadcast(unsigned *address) { asm volatile("multimem.st.relaxed.sys.b32 [%0], 1;" ::"l"(address)); }

__global__ void harmless() {}

int main(int count, char **) {
  if (count > 1) {
    broadcast<<<1, 1>>>(nullptr);
    cudaGraphicsUnregisterResource(nullptr);
  }
  harmless<<<1, 1>>>();
  puts(cudaDeviceSynchronize() == cudaSuccess ? "ok" : "wrong");
}
