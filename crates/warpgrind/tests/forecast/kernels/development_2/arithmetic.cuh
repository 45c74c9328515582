// Kernels that mostly compute.
#include <cuda_fp16.h>

__global__ void compose_transforms(const float *a, const float *b, float *c) {
  int base = global_x() * 16;
  for (int row = 0; row < 4; row++)
    for (int column = 0; column < 4; column++) {
      float sum = 0;
      for (int k = 0; k < 4; k++) sum += a[base + row * 4 + k] * b[base + k * 4 + column];
      c[base + row * 4 + column] = sum;
    }
}
CASE(compose_transforms) {
  int n = 1 << 17;
  auto a = uniform(16 * n), b = uniform(16 * n);
  Array<float> c(16 * n);
  time([&] { compose_transforms<<<n / 256, 256>>>(a, b, c); });
}

__global__ void dgemm_two_rows(const double *a, const double *b, double *c, int n) {
  __shared__ double left[32][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 32 + y, column = global_x();
  double upper = 0, lower = 0;
  for (int base = 0; base < n; base += 16) {
    left[y][x] = a[row * n + base + x];
    left[y + 16][x] = a[(row + 16) * n + base + x];
    right[y][x] = b[(base + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) upper += left[y][k] * right[k][x], lower += left[y + 16][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = upper, c[(row + 16) * n + column] = lower;
}
CASE(dgemm_two_rows) {
  int n = 576;
  auto a = uniform<double>(n * n), b = uniform<double>(n * n);
  Array<double> c(n * n);
  time([&] { dgemm_two_rows<<<dim3(n / 16, n / 32), dim3(16, 16)>>>(a, b, c, n); });
}

// C = A B^T. Each of four warps has 16 rows of a tile of 64 by 64.
__global__ void hgemm_mma(const half *a, const half *b, float *c, int n) {
  __shared__ __align__(16) unsigned left[64][20], right[64][20];
  int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4, row = warp * 16 + group;
  float sums[8][4] = {};
  for (int base = 0; base < n; base += 32) {
    for (int line = threadIdx.x / 4; line < 64; line += 32) {
      *(uint4 *)&left[line][member * 4] = *(const uint4 *)&a[(blockIdx.y * 64 + line) * n + base + member * 8];
      *(uint4 *)&right[line][member * 4] = *(const uint4 *)&b[(blockIdx.x * 64 + line) * n + base + member * 8];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 2; step++) {
      int k = step * 8 + member;
      unsigned a0 = left[row][k], a1 = left[row + 8][k], a2 = left[row][k + 4], a3 = left[row + 8][k + 4];
#pragma unroll
      for (int j = 0; j < 8; j++)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
            : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(right[j * 8 + group][k]), "r"(right[j * 8 + group][k + 4]));
    }
    __syncthreads();
  }
  float *corner = c + (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + member * 2;
#pragma unroll
  for (int j = 0; j < 8; j++) {
    *(float2 *)&corner[j * 8] = make_float2(sums[j][0], sums[j][1]);
    *(float2 *)&corner[8 * n + j * 8] = make_float2(sums[j][2], sums[j][3]);
  }
}
CASE(hgemm_mma) {
  int n = 1024;
  auto a = uniform<half>(n * n), b = uniform<half>(n * n);
  Array<float> c(n * n);
  time([&] { hgemm_mma<<<dim3(n / 64, n / 64), 128>>>(a, b, c, n); });
}

__global__ void layernorm_warp_per_row(const float *x, const float *gain, const float *bias, float *y, int width) {
  int lane = threadIdx.x % 32, base = global_x() / 32 * width;
  float sum = 0, squares = 0;
  for (int i = lane; i < width; i += 32) sum += x[base + i];
  float mean = warp_sum(sum) / width;
  for (int i = lane; i < width; i += 32) squares += (x[base + i] - mean) * (x[base + i] - mean);
  float scale = rsqrtf(warp_sum(squares) / width + 1e-5f);
  for (int i = lane; i < width; i += 32) y[base + i] = (x[base + i] - mean) * scale * gain[i] + bias[i];
}
CASE(layernorm_warp_per_row) {
  int rows = 2048, width = 768;
  auto x = uniform(rows * width), gain = uniform(width), bias = uniform(width);
  Array<float> y(rows * width);
  time([&] { layernorm_warp_per_row<<<rows / 4, 128>>>(x, gain, bias, y, width); });
}

__global__ void causal_attention(const float *q, const float *k, const float *v, float *out, int length) {
  constexpr int D = 32;
  int head = blockIdx.y * length * D, position = global_x();
  float query[D], mixed[D] = {}, largest = -INFINITY, total = 0;
  for (int d = 0; d < D; d++) query[d] = q[head + position * D + d];
  for (int j = 0; j <= position; j++) {
    float score = 0;
    for (int d = 0; d < D; d++) score += query[d] * k[head + j * D + d];
    float next = fmaxf(largest, score), kept = __expf(largest - next), weight = __expf(score - next);
    for (int d = 0; d < D; d++) mixed[d] = mixed[d] * kept + weight * v[head + j * D + d];
    total = total * kept + weight, largest = next;
  }
  for (int d = 0; d < D; d++) out[head + position * D + d] = mixed[d] / total;
}
CASE(causal_attention) {
  int heads = 16, length = 512, n = heads * length * 32;
  auto q = uniform(n), k = uniform(n), v = uniform(n);
  Array<float> out(n);
  time([&] { causal_attention<<<dim3(length / 64, heads), 64>>>(q, k, v, out, length); });
}

__global__ void lennard_jones(const double *x, const double *y, const double *z, double *energies, int n) {
  int i = global_x();
  double energy = 0;
  for (int j = 0; j < n; j++) {
    if (j == i) continue;
    double dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
    double inverse = 1 / (dx * dx + dy * dy + dz * dz), sixth = inverse * inverse * inverse;
    energy += 4 * sixth * (sixth - 1);
  }
  energies[i] = energy;
}
CASE(lennard_jones) {
  int n = 4096;
  auto x = uniform<double>(n, 0, 30), y = uniform<double>(n, 0, 30), z = uniform<double>(n, 0, 30);
  Array<double> energies(n);
  time([&] { lennard_jones<<<n / 128, 128>>>(x, y, z, energies, n); });
}

__global__ void price_options(const float *spot, const float *strike, const float *years, float *call, float *put) {
  int i = global_x();
  float rate = 0.03f, spread = 0.25f * sqrtf(years[i]), discounted = strike[i] * expf(-rate * years[i]);
  float d1 = (logf(spot[i] / strike[i]) + rate * years[i]) / spread + spread / 2;
  float price = spot[i] * normcdff(d1) - discounted * normcdff(d1 - spread);
  put[i] = price + discounted - spot[i];
  call[i] = price;
}
CASE(price_options) {
  int n = 1 << 20;
  auto spot = uniform(n, 20, 60), strike = uniform(n, 20, 60), years = uniform(n, 0.25f, 5);
  Array<float> call(n), put(n);
  time([&] { price_options<<<n / 128, 128>>>(spot, strike, years, call, put); });
}

__global__ void fermat_test(const unsigned *candidates, bool *passed) {
  uint64_t modulus = candidates[global_x()], base = 2, result = 1;
  for (uint64_t exponent = modulus - 1; exponent; exponent >>= 1) {
    if (exponent & 1) result = result * base % modulus;
    base = base * base % modulus;
  }
  passed[global_x()] = result == 1;
}
CASE(fermat_test) {
  int n = 1 << 18;
  auto candidates = generated<unsigned>(n, [](size_t) { return random_bits() | 0x80000001; });
  Array<bool> passed(n);
  time([&] { fermat_test<<<n / 256, 256>>>(candidates, passed); });
}

__global__ void collatz_lengths(int *lengths) {
  int steps = 0;
  for (uint64_t n = global_x() + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  lengths[global_x()] = steps;
}
CASE(collatz_lengths) {
  int n = 1 << 17;
  Array<int> lengths(n);
  time([&] { collatz_lengths<<<n / 256, 256>>>(lengths); });
}

__global__ void median_5x5(const float *padded, float *out, int n) {
  int x = global_x(), y = global_y();
  float sorted[25];
  for (int count = 0; count < 25; count++) {
    float value = padded[(y + count / 5) * (n + 4) + x + count % 5];
    int at = count;
    for (; at > 0 && sorted[at - 1] > value; at--) sorted[at] = sorted[at - 1];
    sorted[at] = value;
  }
  out[y * n + x] = sorted[12];
}
CASE(median_5x5) {
  int n = 320;
  auto padded = uniform((n + 4) * (n + 4));
  Array<float> out(n * n);
  time([&] { median_5x5<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(padded, out, n); });
}

// A block of 1,024 threads leaves 64 registers for 40 doubles.
__global__ void __launch_bounds__(1024) diffuse_spilled(const double *in, double *out, int steps) {
  double cells[40];
  int n = gridDim.x * blockDim.x;
#pragma unroll
  for (int i = 0; i < 40; i++) cells[i] = in[i * n + global_x()];
  for (int step = 0; step < steps; step++) {
#pragma unroll
    for (int i = 1; i < 39; i++) cells[i] += 0.2 * (cells[i - 1] + cells[i + 1] - 2 * cells[i]);
  }
#pragma unroll
  for (int i = 0; i < 40; i++) out[i * n + global_x()] = cells[i];
}
CASE(diffuse_spilled) {
  int n = 1 << 16;
  auto in = uniform<double>(40 * n);
  Array<double> out(40 * n);
  time([&] { diffuse_spilled<<<n / 1024, 1024>>>(in, out, 40); });
}

__constant__ unsigned substitution[256];
__global__ void substitute_bytes(const unsigned *in, unsigned *out) {
  unsigned word = in[global_x()];
  for (int round = 0; round < 4; round++)
    word = substitution[word & 255] ^ substitution[word >> 8 & 255] << 1 ^ substitution[word >> 16 & 255] >> 1 ^
           ~substitution[word >> 24];
  out[global_x()] = word;
}
CASE(substitute_bytes) {
  int n = 1 << 19;
  fill_constant(substitution, [](size_t) { return random_bits(); });
  auto in = generated<unsigned>(n, [](size_t) { return random_bits(); });
  Array<unsigned> out(n);
  time([&] { substitute_bytes<<<n / 256, 256>>>(in, out); });
}

__global__ void knapsack_in_one_block(const int *weights, const int *values, int items, int *best) {
  __shared__ int rows[2][1024];
  int capacity = threadIdx.x;
  rows[0][capacity] = 0;
  __syncthreads();
  for (int item = 0; item < items; item++) {
    const int *last = rows[item % 2];
    int value = last[capacity];
    if (weights[item] <= capacity) value = max(value, last[capacity - weights[item]] + values[item]);
    rows[1 - item % 2][capacity] = value;
    __syncthreads();
  }
  best[capacity] = rows[items % 2][capacity];
}
CASE(knapsack_in_one_block) {
  int items = 100;
  auto weights = below(items, 200), values = below(items, 1000);
  Array<int> best(1024);
  time([&] { knapsack_in_one_block<<<1, 1024>>>(weights, values, items, best); });
}

__global__ void sobel_edges(const unsigned char *image, unsigned char *edges, int width, int height) {
  int x = global_x(), y = global_y();
  if (x < 1 || y < 1 || x > width - 2 || y > height - 2) return;
  auto at = [&](int dx, int dy) { return int(image[(y + dy) * width + x + dx]); };
  int across = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1);
  int down = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1);
  edges[y * width + x] = fminf(sqrtf(across * across + down * down), 255);
}
CASE(sobel_edges) {
  int width = 640, height = 480;
  auto image = below<unsigned char>(width * height, 256);
  Array<unsigned char> edges(width * height);
  time([&] { sobel_edges<<<dim3(width / 8, height / 8), dim3(8, 8)>>>(image, edges, width, height); });
}
