// Links a function that CUDA 13.0 does not have, and calls it only if there is an argument.
#include <cstdio>
#include <cuda_runtime_api.h>

int main(int count, char **) {
  unsigned id;
  if (count > 1) cudaGraphGetId(nullptr, &id);
  puts(cudaFree(nullptr) == cudaSuccess ? "ok" : "wrong");
}
