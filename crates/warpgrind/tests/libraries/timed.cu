// Times a product and a scaling of cuBLAS's with events, and prints `name microseconds`.
#include <cstdio>
#include <cublas_v2.h>

int main() {
  const int n = 512, batch = 4;
  const float one = 1, zero = 0;
  float *a, *c;
  cudaMalloc(&a, n * n * sizeof(float)), cudaMalloc(&c, batch * n * n * sizeof(float));
  cudaMemset(a, 0, n * n * sizeof(float));
  cublasHandle_t handle;
  cublasCreate(&handle);
  cudaEvent_t events[3];
  for (cudaEvent_t &event : events) cudaEventCreate(&event);

  cudaEventRecord(events[0]);
  cublasSgemmStridedBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n / 2, n, &one, a, n, 0, a, n, 0, &zero, c, n, n * n, batch);
  cudaEventRecord(events[1]);
  cublasSscal(handle, batch * n * n, &zero, c, 1);
  cudaEventRecord(events[2]);
  cudaDeviceSynchronize();
  for (int i = 0; i < 2; i++) {
    float milliseconds;
    cudaEventElapsedTime(&milliseconds, events[i], events[i + 1]);
    printf("%s %.3f\n", i == 0 ? "product" : "scaling", milliseconds * 1000);
  }
  return cublasDestroy(handle);
}
