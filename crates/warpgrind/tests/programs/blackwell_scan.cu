// For sm_120, the scan of CUDA 13.5 uses trimmed bulk copies and asks to take over other blocks.
#include <cstdio>
#include <thrust/execution_policy.h>
#include <thrust/scan.h>

int main() {
  const int size = 20002;
  int *values, wrong = 0;
  cudaMallocManaged(&values, size * sizeof(int));
  for (int i = 0; i < size; i++) values[i] = i;
  thrust::inclusive_scan(thrust::device, values + 1, values + size, values + 1);
  for (int i = 0; i < size; i++) wrong += values[i] != i * (i + 1) / 2;
  cudaFree(values);
  puts(wrong ? "wrong" : "ok");
}
