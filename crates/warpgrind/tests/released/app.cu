// The program from which release 0.1.0 wrote the files beside it. Their fingerprints hold its line numbers.
#include <cstdio>

__global__ void count(int *total) {
  *total += threadIdx.x;
}

__global__ void reverse(int *data) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  data[threadIdx.x] = tile[63 - threadIdx.x];
}

__global__ void twice(const int *in, int *out) {
  out[threadIdx.x] = 2 * in[threadIdx.x] + 1;
}

template <typename T> __global__ void spread(T *out, int stride) {
  out[threadIdx.x * stride] = threadIdx.x;
}

int main(int argc, char **) {
  int *data, *unset;
  cudaMalloc(&data, 4096);
  cudaMemset(data, 0, 4096);
  spread<<<1, 32>>>(data, 32);
  if (argc > 1) {
    cudaMalloc(&unset, 256);
    count<<<2, 32>>>(data);
    reverse<<<1, 64>>>(data);
    twice<<<1, 64>>>(unset, data);
    cudaFree(unset + 1);
    spread<<<1, 34>>>(data, 32);
  }
  cudaDeviceSynchronize();
  cudaFree(data);
  puts("ok");
}
