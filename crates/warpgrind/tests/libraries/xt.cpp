// cuBLASXt multiplies matrices that lie on the host or on the device. With an argument, the device's is too short.
#include <cstdio>
#include <cublasXt.h>
#include <cuda_runtime.h>

int main(int count, char **) {
  float a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8}, c[] = {1, 1, 1, 1}, one = 1, *on_device;
  int device = 0, bytes = count > 1 ? 12 : 16;
  cublasXtHandle_t handle;
  cublasXtCreate(&handle), cublasXtDeviceSelect(handle, 1, &device);
  cudaMalloc(&on_device, bytes), cudaMemcpy(on_device, b, bytes, cudaMemcpyHostToDevice);
  cublasXtSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, b, 2, &one, c, 2);
  cublasXtSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, on_device, 2, &one, c, 2);
  printf("%g %g %g %g\n", c[0], c[1], c[2], c[3]);
  cudaFree(on_device), cublasXtDestroy(handle);
}
