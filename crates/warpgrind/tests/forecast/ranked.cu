// Two sums, and four steps in the tuning of k-means. The forecast must rank each family as a GPU does.
#include "harness.h"

__global__ void one_atomic_per_thread(const float *x, float *s) { atomicAdd(s, x[blockIdx.x * 256 + threadIdx.x]); }

__global__ void shuffle_then_one_per_block(const float *x, float *s) {
  __shared__ float w[8];
  float v = x[blockIdx.x * 256 + threadIdx.x];
  for (int o = 16; o; o >>= 1) v += __shfl_down_sync(~0u, v, o);
  if (threadIdx.x % 32 == 0) w[threadIdx.x / 32] = v;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int i = 1; i < 8; i++) v += w[i];
    atomicAdd(s, v);
  }
}

template <class Kernel> void time_sum(const Timer &time, Kernel kernel) {
  int n = 1 << 20;
  Array<float> x(n), s(1);
  time([&] { kernel<<<n / 256, 256>>>(x, s); });
}
CASE(one_atomic_per_thread) { time_sum(time, one_atomic_per_thread); }
CASE(shuffle_then_one_per_block) { time_sum(time, shuffle_then_one_per_block); }

constexpr int N = 65536, D = 16, K = 8;

// Step 1 coalesces the loads, step 2 drops `pow`, and step 3 sums in shared memory first.
template <int STEP>
__device__ __forceinline__ void assign(const float *points, const float *centres, int *label, float *sum, int *count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  auto at = [&](int d) { return STEP >= 1 ? points[d * N + i] : points[i * D + d]; };
  float best = 1e30f;
  int nearest = 0;
  for (int k = 0; k < K; k++) {
    float distance = 0;
    for (int d = 0; d < D; d++) {
      float t = at(d) - centres[k * D + d];
      if constexpr (STEP >= 2) distance += t * t;
      else distance += pow(t, 2.0);
    }
    if (distance < best) best = distance, nearest = k;
  }
  label[i] = nearest;
  if constexpr (STEP >= 3) {
    __shared__ float s[K * D];
    __shared__ int c[K];
    if (threadIdx.x < K * D) s[threadIdx.x] = 0;
    if (threadIdx.x < K) c[threadIdx.x] = 0;
    __syncthreads();
    for (int d = 0; d < D; d++) atomicAdd(&s[nearest * D + d], at(d));
    atomicAdd(&c[nearest], 1);
    __syncthreads();
    if (threadIdx.x < K * D) atomicAdd(&sum[threadIdx.x], s[threadIdx.x]);
    if (threadIdx.x < K) atomicAdd(&count[threadIdx.x], c[threadIdx.x]);
  } else {
    for (int d = 0; d < D; d++) atomicAdd(&sum[nearest * D + d], at(d));
    atomicAdd(&count[nearest], 1);
  }
}

template <class Kernel> void time_assign(const Timer &time, Kernel kernel) {
  unsigned r = 1;
  auto values = table<float>(N * D, [&](size_t) { return (r = r * 1664525 + 1013904223) / 4e9f; });
  Array<float> points(values), centres(std::vector<float>(values.begin(), values.begin() + K * D)), sum(K * D);
  Array<int> label(N), count(K);
  time([&] { kernel<<<N / 256, 256>>>(points, centres, label, sum, count); });
}

#define KMEANS(name, step)                                                                              \
  __global__ void name(const float *points, const float *centres, int *label, float *sum, int *count) { \
    assign<step>(points, centres, label, sum, count);                                                   \
  }                                                                                                     \
  CASE(name) { time_assign(time, name); }
KMEANS(kmeans_0_naive, 0)
KMEANS(kmeans_1_coalesced, 1)
KMEANS(kmeans_2_without_pow, 2)
KMEANS(kmeans_3_shared_sums, 3)
