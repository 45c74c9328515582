// Kernels that mostly compute.
#include <cuda_bf16.h>
#include <mma.h>

__global__ void convolution_layer(const float *in, const float *filters, float *out, int channels, int side) {
  int x = global_x(), y = global_y(), pitch = side + 2;
  float sum = 0;
  for (int c = 0; c < channels; c++)
    for (int i = 0; i < 3; i++)
      for (int j = 0; j < 3; j++)
        sum += in[(c * pitch + y + i) * pitch + x + j] * filters[(blockIdx.z * channels + c) * 9 + i * 3 + j];
  out[(blockIdx.z * side + y) * side + x] = fmaxf(sum, 0);
}
CASE(convolution_layer) {
  int channels = 32, outputs = 64, side = 80;
  auto in = uniform(channels * (side + 2) * (side + 2)), filters = uniform(outputs * channels * 9);
  Array<float> out(outputs * side * side);
  dim3 grid(side / 16, side / 8, outputs);
  time([&] { convolution_layer<<<grid, dim3(16, 8)>>>(in, filters, out, channels, side); });
}

__global__ void sort_within_warps(const unsigned *in, unsigned *out) {
  unsigned key = in[global_x()], lane = threadIdx.x % 32;
  for (int size = 2; size <= 32; size *= 2)
    for (int distance = size / 2; distance > 0; distance /= 2) {
      unsigned other = __shfl_xor_sync(~0u, key, distance);
      key = ((lane & size) == 0) == ((lane & distance) == 0) ? min(key, other) : max(key, other);
    }
  out[global_x()] = key;
}
CASE(sort_within_warps) {
  int n = 1 << 21;
  auto in = below<unsigned>(n, 1 << 30);
  Array<unsigned> out(n);
  time([&] { sort_within_warps<<<n / 256, 256>>>(in, out); });
}

__global__ void linear_layer(const float *x, const float *weights, float *y, int inputs, int outputs) {
  int output = global_x(), sample = blockIdx.y;
  float sum = 0;
  for (int i = 0; i < inputs; i++) sum += x[sample * inputs + i] * weights[output * inputs + i];
  y[sample * outputs + output] = sum;
}
CASE(linear_layer) {
  int batch = 64, inputs = 784, outputs = 1024;
  auto x = uniform(batch * inputs), weights = uniform(outputs * inputs);
  Array<float> y(batch * outputs);
  time([&] { linear_layer<<<dim3(outputs / 128, batch), 128>>>(x, weights, y, inputs, outputs); });
}

// C = A^T B, with 8 by 8 sums for each thread.
__global__ void __launch_bounds__(256) gram_8x8(const float4 *a, const float4 *b, float4 *c, int n, int depth) {
  __shared__ float4 left[8][32], right[8][32];
  int x = threadIdx.x % 16, y = threadIdx.x / 16, line = threadIdx.x / 32, quad = threadIdx.x % 32, pitch = n / 4;
  float4 sums[8][2] = {};
  for (int base = 0; base < depth; base += 8) {
    left[line][quad] = a[(base + line) * pitch + blockIdx.y * 32 + quad];
    right[line][quad] = b[(base + line) * pitch + blockIdx.x * 32 + quad];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 8; k++) {
      float4 p = left[k][2 * y], q = left[k][2 * y + 1], columns[2] = {right[k][x], right[k][x + 16]};
      float rows[8] = {p.x, p.y, p.z, p.w, q.x, q.y, q.z, q.w};
      for (int i = 0; i < 8; i++)
        for (int j = 0; j < 2; j++) {
          sums[i][j].x += rows[i] * columns[j].x, sums[i][j].y += rows[i] * columns[j].y;
          sums[i][j].z += rows[i] * columns[j].z, sums[i][j].w += rows[i] * columns[j].w;
        }
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; i++)
    for (int j = 0; j < 2; j++) c[(blockIdx.y * 128 + y * 8 + i) * pitch + blockIdx.x * 32 + x + 16 * j] = sums[i][j];
}
CASE(gram_8x8) {
  int n = 2048, depth = 320;
  auto a = uniform(n * depth), b = uniform(n * depth);
  Array<float4> c(n * n / 4);
  time([&] { gram_8x8<<<dim3(n / 128, n / 128), 256>>>(a.as<float4>(), b.as<float4>(), c, n, depth); });
}

__global__ void batched_wmma(const __nv_bfloat16 *a, const __nv_bfloat16 *b, float *c) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) __nv_bfloat16 left[64][72], right[64][72];
  int base = blockIdx.x * 64 * 64, top = threadIdx.x / 32 * 16;
  for (int i = threadIdx.x * 8; i < 64 * 64; i += 128 * 8) {
    *(uint4 *)&left[i / 64][i % 64] = *(const uint4 *)&a[base + i];
    *(uint4 *)&right[i / 64][i % 64] = *(const uint4 *)&b[base + i];
  }
  __syncthreads();
  for (int column = 0; column < 64; column += 16) {
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    for (int k = 0; k < 64; k += 16) {
      fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> p;
      fragment<matrix_b, 16, 16, 16, __nv_bfloat16, row_major> q;
      load_matrix_sync(p, &left[top][k], 72);
      load_matrix_sync(q, &right[k][column], 72);
      mma_sync(sum, p, q, sum);
    }
    store_matrix_sync(c + base + top * 64 + column, sum, 64, mem_row_major);
  }
}
CASE(batched_wmma) {
  int batch = 640, n = batch * 64 * 64;
  auto a = uniform<__nv_bfloat16>(n), b = uniform<__nv_bfloat16>(n);
  Array<float> c(n);
  time([&] { batched_wmma<<<batch, 128>>>(a, b, c); });
}

__global__ void cross_entropy_thread_per_row(const float *logits, const int *labels, float *losses, int classes) {
  const float *row = logits + global_x() * classes;
  float largest = row[0], sum = 0;
  for (int i = 1; i < classes; i++) largest = fmaxf(largest, row[i]);
  for (int i = 0; i < classes; i++) sum += expf(row[i] - largest);
  losses[global_x()] = logf(sum) + largest - row[labels[global_x()]];
}
CASE(cross_entropy_thread_per_row) {
  int rows = 2048, classes = 1000;
  auto logits = uniform(rows * classes, -5, 5);
  auto labels = below(rows, classes);
  Array<float> losses(rows);
  time([&] { cross_entropy_thread_per_row<<<rows / 128, 128>>>(logits, labels, losses, classes); });
}

__global__ void rms_norm(const float4 *x, const float4 *gain, float4 *y) {
  __shared__ float partial[32];
  float4 v = x[global_x()], g = gain[threadIdx.x];
  float squares = warp_sum(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();
  float scale = rsqrtf(warp_sum(partial[threadIdx.x % 32]) / 4096 + 1e-6f);
  y[global_x()] = make_float4(v.x * scale * g.x, v.y * scale * g.y, v.z * scale * g.z, v.w * scale * g.w);
}
CASE(rms_norm) {
  int rows = 64;
  auto x = uniform(rows * 4096), gain = uniform(4096);
  Array<float4> y(rows * 1024);
  time([&] { rms_norm<<<rows, 1024>>>(x.as<float4>(), gain.as<float4>(), y); });
}

__constant__ float4 atoms[400];
__global__ void coulomb_potential(float *potential, int side, int count) {
  float x = global_x() * 0.1f, y = global_y() * 0.1f, sum = 0;
  for (int i = 0; i < count; i++) {
    float dx = x - atoms[i].x, dy = y - atoms[i].y;
    sum += atoms[i].w / sqrtf(dx * dx + dy * dy + atoms[i].z * atoms[i].z);
  }
  potential[global_y() * side + global_x()] = sum;
}
CASE(coulomb_potential) {
  int side = 384;
  fill_constant(atoms, [](size_t) { return float4{38 * random_unit(), 38 * random_unit(), 1 + random_unit(), 1}; });
  Array<float> potential(side * side);
  time([&] { coulomb_potential<<<dim3(side / 16, side / 16), dim3(16, 16)>>>(potential, side, 400); });
}

__global__ void great_circle_distances(const double2 *from, const double2 *to, double *kilometres) {
  double2 a = from[blockIdx.y], b = to[global_x()];
  double north = sin((b.x - a.x) / 2), east = sin((b.y - a.y) / 2);
  double chord = north * north + cos(a.x) * cos(b.x) * east * east;
  kilometres[blockIdx.y * gridDim.x * blockDim.x + global_x()] = 12742 * asin(sqrt(chord));
}
CASE(great_circle_distances) {
  int n = 1024;
  auto from = uniform<double>(2 * n), to = uniform<double>(2 * n);
  Array<double> kilometres(n * n);
  time([&] { great_circle_distances<<<dim3(n / 256, n), 256>>>(from.as<double2>(), to.as<double2>(), kilometres); });
}

__global__ void random_walks(float *ends, int steps) {
  uint64_t state = (global_x() + 1) * 0x9e3779b97f4a7c15ull;
  auto next = [&] {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return (unsigned(state >> 40) + 1) / 16777216.0f;
  };
  float price = 100;
  for (int step = 0; step < steps; step++) {
    float radius = sqrtf(-2 * __logf(next()) + 1e-6f);
    price *= 1 + 0.01f * radius * __cosf(6.2831853f * next());
  }
  ends[global_x()] = price;
}
CASE(random_walks) {
  int n = 1 << 18;
  Array<float> ends(n);
  time([&] { random_walks<<<n / 256, 256>>>(ends, 64); });
}

__global__ void trial_division(int first, int *primes) {
  int n = first + 2 * global_x();
  for (int divisor = 3; divisor * divisor <= n; divisor += 2)
    if (n % divisor == 0) return;
  atomicAdd(primes, 1);
}
CASE(trial_division) {
  Array<int> primes(1);
  time([&] { trial_division<<<256, 256>>>(3000001, primes); });
}

__global__ void edit_distances(const char *words, const char *query, int length, int *distances) {
  const char *word = words + global_x() * length;
  int row[65];
  for (int j = 0; j <= length; j++) row[j] = j;
  for (int i = 1; i <= length; i++) {
    int diagonal = row[0];
    row[0] = i;
    for (int j = 1; j <= length; j++) {
      int best = min(diagonal + (word[i - 1] != query[j - 1]), min(row[j], row[j - 1]) + 1);
      diagonal = row[j], row[j] = best;
    }
  }
  distances[global_x()] = row[length];
}
CASE(edit_distances) {
  int n = 1 << 15, length = 28;
  auto words = below<char>(n * length, 4), query = below<char>(length, 4);
  Array<int> distances(n);
  time([&] { edit_distances<<<n / 128, 128>>>(words, query, length, distances); });
}

// The bounds leave 40 registers for a matrix of 49 and two vectors.
__global__ void __launch_bounds__(256, 6) power_iteration_spilled(const float *matrices, float *norms, int steps) {
  float m[7][7], v[7], norm = 0;
  int n = gridDim.x * blockDim.x;
  for (int i = 0; i < 7; i++) {
    v[i] = 1;
    for (int j = 0; j < 7; j++) m[i][j] = matrices[(i * 7 + j) * n + global_x()];
  }
  for (int step = 0; step < steps; step++) {
    float w[7] = {};
    norm = 0;
    for (int i = 0; i < 7; i++) {
      for (int j = 0; j < 7; j++) w[i] += m[i][j] * v[j];
      norm += w[i] * w[i];
    }
    for (int i = 0; i < 7; i++) v[i] = w[i] * rsqrtf(norm);
  }
  norms[global_x()] = norm;
}
CASE(power_iteration_spilled) {
  int n = 3 << 16;
  auto matrices = uniform(49 * n, 0, 1);
  Array<float> norms(n);
  time([&] { power_iteration_spilled<<<n / 256, 256>>>(matrices, norms, 30); });
}

__global__ void fft_512(const float2 *in, float2 *out) {
  __shared__ float2 points[512];
  int t = threadIdx.x, base = blockIdx.x * 512;
  for (int i = t; i < 512; i += 256) points[__brev(i) >> 23] = in[base + i];
  for (int span = 1; span < 512; span *= 2) {
    __syncthreads();
    int k = t & (span - 1), i = 2 * (t - k) + k;
    float sine, cosine;
    sincospif(-float(k) / span, &sine, &cosine);
    float2 a = points[i], b = points[i + span], turned = {b.x * cosine - b.y * sine, b.x * sine + b.y * cosine};
    points[i] = {a.x + turned.x, a.y + turned.y};
    points[i + span] = {a.x - turned.x, a.y - turned.y};
  }
  __syncthreads();
  for (int i = t; i < 512; i += 256) out[base + i] = points[i];
}
CASE(fft_512) {
  int batch = 2048;
  auto in = uniform(batch * 1024);
  Array<float2> out(batch * 512);
  time([&] { fft_512<<<batch, 256>>>(in.as<float2>(), out); });
}

__global__ void lorenz_midpoint(const double *starts, double *ends, int steps) {
  double x = starts[global_x()], y = 1, z = 20, dt = 0.001;
  for (int step = 0; step < steps; step++) {
    double mx = x + dt / 2 * 10 * (y - x), my = y + dt / 2 * (x * (28 - z) - y), mz = z + dt / 2 * (x * y - 2.667 * z);
    x += dt * 10 * (my - mx), y += dt * (mx * (28 - mz) - my), z += dt * (mx * my - 2.667 * mz);
  }
  ends[global_x()] = x;
}
CASE(lorenz_midpoint) {
  auto starts = uniform<double>(128);
  Array<double> ends(128);
  time([&] { lorenz_midpoint<<<2, 64>>>(starts, ends, 40000); });
}

__global__ void trace_spheres(const float4 *spheres, int count, float *image, int side) {
  float x = 2.0f * global_x() / side - 1, y = 2.0f * global_y() / side - 1, nearest = -1e9f, shade = 0;
  for (int i = 0; i < count; i++) {
    float4 s = spheres[i];
    float radius = 0.2f + 0.1f * s.w, inside = radius * radius - (x - s.x) * (x - s.x) - (y - s.y) * (y - s.y);
    if (inside <= 0) continue;
    float height = sqrtf(inside);
    if (s.z + height > nearest) nearest = s.z + height, shade = powf(height / radius, 2.2f);
  }
  image[global_y() * side + global_x()] = shade;
}
CASE(trace_spheres) {
  int side = 512, count = 24;
  auto spheres = uniform(4 * count);
  Array<float> image(side * side);
  time([&] { trace_spheres<<<dim3(side / 4, side / 4), dim3(4, 4)>>>(spheres.as<float4>(), count, image, side); });
}

__global__ void nearest_fingerprints(const uint4 *library, int size, const uint4 *queries, int *nearest) {
  uint4 query = queries[blockIdx.x];
  unsigned best = ~0u;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    uint4 p = library[i];
    unsigned distance = __popc(p.x ^ query.x) + __popc(p.y ^ query.y) + __popc(p.z ^ query.z) + __popc(p.w ^ query.w);
    best = min(best, distance << 20 | i);
  }
  best = __reduce_min_sync(~0u, best);
  if (threadIdx.x % 32 == 0) atomicMin(&nearest[blockIdx.x], int(best));
}
CASE(nearest_fingerprints) {
  int size = 1 << 15, count = 400;
  auto library = below(4 * size, INT32_MAX), queries = below(4 * count, INT32_MAX);
  auto nearest = generated<int>(count, [](size_t) { return INT32_MAX; });
  time([&] { nearest_fingerprints<<<count, 256>>>(library.as<uint4>(), size, queries.as<uint4>(), nearest); });
}
