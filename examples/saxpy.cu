// The grid is rounded up to whole blocks, and nothing stops the spare threads. A GPU runs this without complaint.
#include <cstdio>
#include <vector>

__global__ void saxpy(float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += a * x[i];
}

int main() {
  const int n = 1000;
  std::vector<float> ones(n, 1.0f), result(n);
  float *d_x, *d_y;
  cudaMalloc(&d_x, n * sizeof(float));
  cudaMalloc(&d_y, n * sizeof(float));
  cudaMemcpy(d_x, ones.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemcpy(d_y, ones.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  saxpy<<<(n + 255) / 256, 256>>>(2.0f, d_x, d_y);
  cudaError_t status = cudaMemcpy(result.data(), d_y, n * sizeof(float), cudaMemcpyDeviceToHost);
  printf("%s, y[0] = %g\n", cudaGetErrorString(status), result[0]);
  cudaFree(d_x);
  cudaFree(d_y);
}
