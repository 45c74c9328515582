// Kernels that mostly compute.
#include <mma.h>

__global__ void matmul_naive(const float *a, const float *b, float *c, int n) {
  int column = global_x(), row = global_y();
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}
CASE(matmul_naive) {
  int n = 512;
  auto a = uniform(n * n), b = uniform(n * n);
  Array<float> c(n * n);
  time([&] { matmul_naive<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(a, b, c, n); });
}

__global__ void matmul_tiled(const float *a, const float *b, float *c, int n) {
  __shared__ float left[32][32], right[32][32];
  int x = threadIdx.x, y = threadIdx.y, column = global_x(), row = global_y();
  float sum = 0;
  for (int base = 0; base < n; base += 32) {
    left[y][x] = a[row * n + base + x];
    right[y][x] = b[(base + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 32; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
CASE(matmul_tiled) {
  int n = 640;
  auto a = uniform(n * n), b = uniform(n * n);
  Array<float> c(n * n);
  time([&] { matmul_tiled<<<dim3(n / 32, n / 32), dim3(32, 32)>>>(a, b, c, n); });
}

__global__ void matmul_4x4_per_thread(const float *a, const float *b, float *c, int n) {
  __shared__ float left[64][17], right[16][64];
  int x = threadIdx.x % 16, y = threadIdx.x / 16, top = blockIdx.y * 64, first = blockIdx.x * 64;
  float sums[4][4] = {};
  for (int base = 0; base < n; base += 16) {
    for (int i = 0; i < 4; i++) {
      left[y + 16 * i][x] = a[(top + y + 16 * i) * n + base + x];
      right[y][x + 16 * i] = b[(base + y) * n + first + x + 16 * i];
    }
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += left[y * 4 + i][k] * right[k][x * 4 + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) c[(top + y * 4 + i) * n + first + x * 4 + j] = sums[i][j];
}
CASE(matmul_4x4_per_thread) {
  int n = 1024;
  auto a = uniform(n * n), b = uniform(n * n);
  Array<float> c(n * n);
  time([&] { matmul_4x4_per_thread<<<dim3(n / 64, n / 64), 256>>>(a, b, c, n); });
}

__global__ void matmul_wmma(const half *a, const half *b, float *c, int n) {
  using namespace nvcuda::wmma;
  int row = global_y() * 16, column = global_x() / 32 * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < n; k += 16) {
    load_matrix_sync(left, a + row * n + k, n);
    load_matrix_sync(right, b + column * n + k, n);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + row * n + column, sum, n, mem_row_major);
}
CASE(matmul_wmma) {
  int n = 768;
  auto a = uniform<half>(n * n), b = uniform<half>(n * n);
  Array<float> c(n * n);
  time([&] { matmul_wmma<<<dim3(n / 64, n / 64), dim3(128, 4)>>>(a, b, c, n); });
}

__global__ void softmax_block_per_row(const float *in, float *out, int width) {
  __shared__ float partial[256];
  int t = threadIdx.x;
  in += blockIdx.x * width, out += blockIdx.x * width;
  auto reduce = [&](float value, auto combine) {
    partial[t] = value;
    __syncthreads();
    for (int rest = 128; rest > 0; rest /= 2) {
      if (t < rest) partial[t] = combine(partial[t], partial[t + rest]);
      __syncthreads();
    }
    value = partial[0];
    __syncthreads();
    return value;
  };
  float largest = -INFINITY, sum = 0;
  for (int i = t; i < width; i += 256) largest = fmaxf(largest, in[i]);
  largest = reduce(largest, [](float a, float b) { return fmaxf(a, b); });
  for (int i = t; i < width; i += 256) sum += expf(in[i] - largest);
  sum = reduce(sum, [](float a, float b) { return a + b; });
  for (int i = t; i < width; i += 256) out[i] = expf(in[i] - largest) / sum;
}
CASE(softmax_block_per_row) {
  int rows = 2048, width = 2048;
  auto in = uniform(rows * width, -4, 4);
  Array<float> out(rows * width);
  time([&] { softmax_block_per_row<<<rows, 256>>>(in, out, width); });
}

__global__ void gravity_tiled(const float4 *bodies, float4 *accelerations, int n) {
  __shared__ float4 tile[128];
  float4 own = bodies[global_x()], sum = {};
  for (int base = 0; base < n; base += 128) {
    tile[threadIdx.x] = bodies[base + threadIdx.x];
    __syncthreads();
#pragma unroll 8
    for (int j = 0; j < 128; j++) {
      float dx = tile[j].x - own.x, dy = tile[j].y - own.y, dz = tile[j].z - own.z;
      float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = tile[j].w * inverse * inverse * inverse;
      sum.x += dx * pull, sum.y += dy * pull, sum.z += dz * pull;
    }
    __syncthreads();
  }
  accelerations[global_x()] = sum;
}
CASE(gravity_tiled) {
  int n = 8192;
  auto bodies = uniform(4 * n, 0, 1);
  Array<float4> accelerations(n);
  time([&] { gravity_tiled<<<n / 128, 128>>>(bodies.as<float4>(), accelerations, n); });
}

__global__ void damped_wave(const double *t, double *y) {
  double at = t[global_x()];
  y[global_x()] = exp(-0.1 * at) * sin(3 * at) / sqrt(1 + at) + pow(at, 1.5);
}
CASE(damped_wave) {
  int n = 1 << 20;
  auto t = uniform<double>(n, 0.1f, 20);
  Array<double> y(n);
  time([&] { damped_wave<<<n / 256, 256>>>(t, y); });
}

__global__ void stretch_keys(const unsigned *keys, unsigned *hashes, int rounds) {
  unsigned h = keys[global_x()];
  for (int round = 0; round < rounds; round++) {
    h = (h ^ h >> 16) * 0x7feb352du;
    h = (h ^ h >> 15) * 0x846ca68bu + round;
  }
  hashes[global_x()] = h;
}
CASE(stretch_keys) {
  int n = 1 << 20;
  auto keys = below<unsigned>(n, 1 << 30);
  Array<unsigned> hashes(n);
  time([&] { stretch_keys<<<n / 256, 256>>>(keys, hashes, 200); });
}

__global__ void euclid(const unsigned *first, const unsigned *second, unsigned *divisors) {
  unsigned a = first[global_x()], b = second[global_x()];
  while (b != 0) {
    unsigned rest = a % b;
    a = b, b = rest;
  }
  divisors[global_x()] = a;
}
CASE(euclid) {
  int n = 1 << 20;
  auto first = below<unsigned>(n, 1 << 30), second = below<unsigned>(n, 1 << 30);
  Array<unsigned> divisors(n);
  time([&] { euclid<<<n / 256, 256>>>(first, second, divisors); });
}

__global__ void mandelbrot(int *escapes, int n, int limit) {
  float cx = -2 + 2.6f * global_x() / n, cy = -1.3f + 2.6f * global_y() / n, x = 0, y = 0;
  int i = 0;
  for (; i < limit && x * x + y * y < 4; i++) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy, x = next;
  }
  escapes[global_y() * n + global_x()] = i;
}
CASE(mandelbrot) {
  int n = 512;
  Array<int> escapes(n * n);
  time([&] { mandelbrot<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(escapes, n, 1000); });
}

// Each thread keeps a row of shared memory, so a warp's words lie in one bank.
__global__ void smooth_rows_in_one_bank(const float *in, float *out, int width, int passes) {
  __shared__ float rows[128][32];
  float *own = rows[threadIdx.x];
  int n = gridDim.x * blockDim.x;
  for (int i = 0; i < width; i++) own[i] = in[i * n + global_x()];
  for (int pass = 0; pass < passes; pass++)
    for (int i = 1; i < width; i++) own[i] = 0.5f * (own[i - 1] + own[i]);
  for (int i = 0; i < width; i++) out[i * n + global_x()] = own[i];
}
CASE(smooth_rows_in_one_bank) {
  int n = 1 << 16;
  auto in = uniform(32 * n);
  Array<float> out(32 * n);
  time([&] { smooth_rows_in_one_bank<<<n / 128, 128>>>(in, out, 32, 12); });
}

__global__ void most_common_value(const unsigned char *samples, int count, int *modes) {
  int seen[64] = {}, n = gridDim.x * blockDim.x, best = 0;
  for (int i = 0; i < count; i++) seen[samples[i * n + global_x()]]++;
  for (int value = 1; value < 64; value++)
    if (seen[value] > seen[best]) best = value;
  modes[global_x()] = best;
}
CASE(most_common_value) {
  int n = 1 << 16, count = 96;
  auto samples = below<unsigned char>(n * count, 64);
  Array<int> modes(n);
  time([&] { most_common_value<<<n / 256, 256>>>(samples, count, modes); });
}

// The bounds leave 32 registers for 48 sums.
__global__ void __launch_bounds__(1024, 2) power_sums_spilled(const float *x, int count, float *out) {
  float sums[48] = {};
  int n = gridDim.x * blockDim.x;
  for (int i = 0; i < count; i++) {
    float value = x[i * n + global_x()], power = 1;
#pragma unroll
    for (int k = 0; k < 48; k++) sums[k] += power *= value;
  }
#pragma unroll
  for (int k = 0; k < 48; k++) out[k * n + global_x()] = sums[k];
}
CASE(power_sums_spilled) {
  int n = 1 << 17, count = 32;
  auto x = uniform(n * count, 0.5f, 1);
  Array<float> out(48 * n);
  time([&] { power_sums_spilled<<<n / 1024, 1024>>>(x, count, out); });
}
