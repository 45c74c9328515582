// Correct uses of NVIDIA's libraries, and a fault in one that has no PTX. `check` says what the marks mean.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <cub/cub.cuh>
#include <cublas_v2.h>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value & 1; }
};

static bool algorithms() {
  std::vector<int> host(1000003), sums(host.size());
  for (size_t i = 0; i < host.size(); i++) host[i] = i * 2654435761u % 1000;
  thrust::device_vector<int> values = host, other(host.size());
  std::sort(host.begin(), host.end());
  std::partial_sum(host.begin(), host.end(), sums.begin());
  thrust::sort(values.begin(), values.end());
  thrust::inclusive_scan(values.begin(), values.end(), other.begin());
  bool right = other[777777] == sums[777777] && thrust::reduce(values.rbegin(), values.rend()) == sums.back();
  auto odd_end = thrust::copy_if(values.begin(), values.end(), other.begin(), IsOdd());
  return right && odd_end - other.begin() == std::count_if(host.begin(), host.end(), IsOdd());
}

static bool scale(bool in_bounds) {
  cublasHandle_t blas;
  float *values, factor = 2;
  cublasCreate(&blas);
  cudaMalloc(&values, 4000);
  cublasSscal(blas, in_bounds ? 1000 : 1 << 30, &factor, values, 1);  // closed_fault: invalid-pointer
  bool right = cudaDeviceSynchronize() == (in_bounds ? 0 : 700);
  cudaFree(values);
  cublasDestroy(blas);
  return right;
}

// clean: algorithms, closed
int main(int, char **arguments) {
  puts((!strcmp(arguments[1], "algorithms") ? algorithms() : scale(!strcmp(arguments[1], "closed"))) ? "ok" : "wrong");
}
