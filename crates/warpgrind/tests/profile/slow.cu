// Kernels that fill the GPU, each beside its cure. Each marked line gets that advice once, and there is no other advice.
#include <cstdio>
#include <cstring>

constexpr int N = 1 << 18, BLOCK = 256, SIDE = 384, TILE = 16;
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void atomic_for_each(const float *in, float *out, int width) {
  atomicAdd(out, in[INDEX]); // advice: contended-atomic
}

__global__ void atomic_for_a_block(const float *in, float *out, int width) {
  __shared__ float parts[BLOCK / 32];
  float sum = in[INDEX];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < BLOCK / 32; warp++) sum += parts[warp];
  atomicAdd(out, sum);
}

__global__ void shared_atomic_for_each(const float *in, float *out, int width) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, in[INDEX]); // advice: contended-atomic
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void square_by_pow(const float *in, float *out, int width) {
  float x = in[INDEX] + 2;
  out[INDEX] = pow(x, 2); // advice: costly-maths
}

__global__ void square(const float *in, float *out, int width) { out[INDEX] = in[INDEX] * in[INDEX]; }

__global__ void waves_in_double(const float *in, float *out, int width) {
  double angle = in[INDEX] + 1;
  for (int k = 0; k < 8; k++) angle += sin(angle); // advice: costly-maths
  out[INDEX] = angle;
}

__global__ void waves(const float *in, float *out, int width) {
  float angle = in[INDEX] + 1;
  for (int k = 0; k < 8; k++) angle += sin(angle);
  out[INDEX] = angle;
}

__global__ void divide(const float *in, float *out, int width) {
  float x = in[INDEX], scale = x + width;
  for (int k = 0; k < 32; k++) x = (x + k) / scale; // advice: costly-maths
  out[INDEX] = x;
}

__global__ void divide_by_what_changes(const float *in, float *out, int width) {
  float x = in[INDEX] + 1;
  for (int k = 0; k < 32; k++) x += k / x;
  out[INDEX] = x;
}

// Its `pow` is hidden behind its atomics, and would be all that is left without them.
__global__ void two_faults(const float *in, float *out, int width) {
  float x = in[INDEX] + 2;
  for (int k = 0; k < 4; k++) x = pow(x, 2) - 2; // advice: costly-maths
  atomicAdd(out, x); // advice: contended-atomic
}

// Its bank conflicts are hidden behind its arithmetic.
__global__ void hidden_conflict(const float *in, float *out, int width) {
  __shared__ float pairs[8 * BLOCK];
  pairs[8 * threadIdx.x] = in[INDEX];
  __syncthreads();
  float x = pairs[8 * (threadIdx.x ^ 1)];
  for (int k = 0; k < 200; k++) x = x * x + 0.25f;
  out[INDEX] = x;
}

__global__ void product(const float *a, const float *b, float *out) {
  int column = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < SIDE; k++) sum += a[row * SIDE + k] * b[k * SIDE + column]; // advice: reload
  out[row * SIDE + column] = sum;
}

__global__ void tiled_product(const float *a, const float *b, float *out) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sum = 0;
  for (int start = 0; start < SIDE; start += TILE) {
    left[y][x] = a[row * SIDE + start + x];
    right[y][x] = b[(start + y) * SIDE + column];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x]; // advice: reload
    __syncthreads();
  }
  out[row * SIDE + column] = sum;
}

__global__ void one_block(const float *in, float *out, int width) {
  for (int i = threadIdx.x; i < N; i += blockDim.x) out[i] = in[i] + 1;
}

int main(int argc, char **argv) {
  float *in, *out;
  for (float **buffer : {&in, &out}) cudaMalloc(buffer, N * sizeof(float)), cudaMemset(*buffer, 0, N * sizeof(float));
  const char *scenario = argc > 1 ? argv[1] : "all";
  if (!strcmp(scenario, "all")) {
    for (auto kernel : {atomic_for_each, atomic_for_a_block, shared_atomic_for_each, square_by_pow, square,
                        waves_in_double, waves, divide, divide_by_what_changes, two_faults, hidden_conflict})
      kernel<<<N / BLOCK, BLOCK>>>(in, out, 3);
    for (auto kernel : {product, tiled_product}) kernel<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(in, in, out);
    one_block<<<1, BLOCK>>>(in, out, 3); // advice: small-grid
  }
  if (!strcmp(scenario, "each")) atomic_for_each<<<N / BLOCK, BLOCK>>>(in, out, 3);
  if (!strcmp(scenario, "block")) atomic_for_a_block<<<N / BLOCK, BLOCK>>>(in, out, 3);
  if (!strcmp(scenario, "square")) square<<<N / BLOCK, BLOCK>>>(in, out, 3);
  float result;
  bool passed = cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost) == cudaSuccess;
  for (float *buffer : {in, out}) cudaFree(buffer);
  puts(passed ? "ok" : "failed");
}
