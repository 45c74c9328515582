// Kernels that mostly move data.
#include <cuda_fp16.h>

__global__ void adam_step(float *weights, float *mean, float *variance, const float *gradient, int n) {
  int i = global_x();
  if (i >= n) return;
  float g = gradient[i], m = 0.9f * mean[i] + 0.1f * g, v = 0.999f * variance[i] + 0.001f * g * g;
  mean[i] = m, variance[i] = v;
  weights[i] -= 1e-3f * m / (sqrtf(v) + 1e-8f);
}
CASE(adam_step) {
  int n = 9000000;
  auto weights = uniform(n), mean = uniform(n), variance = uniform(n, 0.1f, 1), gradient = uniform(n);
  time([&] { adam_step<<<(n + 511) / 512, 512>>>(weights, mean, variance, gradient, n); });
}

__global__ void residual_half2(const half2 *x, const half2 *skip, half2 *y) {
  int i = global_x();
  y[i] = __hfma2(x[i], __float2half2_rn(0.5f), skip[i]);
}
CASE(residual_half2) {
  int n = 3 << 20;
  auto x = uniform<half>(n), skip = uniform<half>(n);
  Array<half2> y(n / 2);
  time([&] { residual_half2<<<n / 2 / 256, 256>>>(x.as<half2>(), skip.as<half2>(), y); });
}

__global__ void max_pool(const float *in, float *out, int side) {
  int x = global_x(), y = global_y();
  const float *corner = in + ((blockIdx.z * side + y) * 4 * side + 2 * x);
  out[(blockIdx.z * side + y) * side + x] =
      fmaxf(fmaxf(corner[0], corner[1]), fmaxf(corner[2 * side], corner[2 * side + 1]));
}
CASE(max_pool) {
  int side = 112, planes = 384;
  auto in = uniform(planes * side * side * 4);
  Array<float> out(planes * side * side);
  time([&] { max_pool<<<dim3(side / 16, side / 16, planes), dim3(16, 16)>>>(in, out, side); });
}

__global__ void scatter_permuted(const float *in, const int *destination, float *out) {
  out[destination[global_x()]] = in[global_x()];
}
CASE(scatter_permuted) {
  int n = 1 << 21;
  auto in = uniform(n);
  Array<int> destination(random_cycle(n));
  Array<float> out(n);
  time([&] { scatter_permuted<<<n / 256, 256>>>(in, destination, out); });
}

__global__ void channels_last(const float *in, float *out, int channels, int height, int width) {
  int i = global_x(), c = i % channels, x = i / channels % width, y = i / channels / width % height;
  int image = i / channels / width / height;
  out[i] = in[((image * channels + c) * height + y) * width + x];
}
CASE(channels_last) {
  int n = 16 * 96 * 56 * 56;
  auto in = uniform(n);
  Array<float> out(n);
  time([&] { channels_last<<<n / 256, 256>>>(in, out, 96, 56, 56); });
}

__constant__ double wave_weights[5];
__global__ void wave_eighth_order(const double *now, const double *before, double *next, int pitch) {
  __shared__ double tile[24][40];
  int x = threadIdx.x + 4, y = threadIdx.y + 4, i = (global_y() + 4) * pitch + global_x() + 4;
  tile[y][x] = now[i];
  if (threadIdx.x < 4) tile[y][x - 4] = now[i - 4], tile[y][x + 32] = now[i + 32];
  if (threadIdx.y < 4) tile[y - 4][x] = now[i - 4 * pitch], tile[y + 16][x] = now[i + 16 * pitch];
  __syncthreads();
  double sum = wave_weights[0] * tile[y][x];
  for (int r = 1; r <= 4; r++)
    sum += wave_weights[r] * (tile[y][x - r] + tile[y][x + r] + tile[y - r][x] + tile[y + r][x]);
  next[i] = 2 * tile[y][x] - before[i] + sum;
}
CASE(wave_eighth_order) {
  int n = 2048, pitch = n + 8;
  fill_constant(wave_weights, [](size_t) { return random_unit(); });
  auto now = uniform<double>(pitch * pitch), before = uniform<double>(pitch * pitch);
  Array<double> next(pitch * pitch);
  time([&] { wave_eighth_order<<<dim3(n / 32, n / 16), dim3(32, 16)>>>(now, before, next, pitch); });
}

__global__ void game_of_life(const char *cells, char *next, int n) {
  int x = global_x(), y = global_y(), neighbours = 0;
  for (int dy = -1; dy <= 1; dy++)
    for (int dx = -1; dx <= 1; dx++)
      if (dx || dy) neighbours += cells[(y + dy + n) % n * n + (x + dx + n) % n];
  next[y * n + x] = neighbours == 3 || (neighbours == 2 && cells[y * n + x]);
}
CASE(game_of_life) {
  int n = 1024;
  auto cells = below<char>(n * n, 2);
  Array<char> next(n * n);
  time([&] { game_of_life<<<dim3(n / 32, n / 32), dim3(32, 32)>>>(cells, next, n); });
}

__global__ void column_statistics(const float *samples, int rows, int columns, float *means, float *variances) {
  int column = global_x();
  if (column >= columns) return;
  float sum = 0, squares = 0;
  for (int row = 0; row < rows; row++) {
    float value = samples[row * columns + column];
    sum += value, squares += value * value;
  }
  means[column] = sum / rows;
  variances[column] = squares / rows - sum * sum / rows / rows;
}
CASE(column_statistics) {
  int rows = 20000, columns = 1000;
  auto samples = uniform(rows * columns);
  Array<float> means(columns), variances(columns);
  time([&] { column_statistics<<<4, 256>>>(samples, rows, columns, means, variances); });
}

__global__ void scan_blelloch(const float *in, float *out) {
  __shared__ float tree[1024];
  int t = threadIdx.x, base = blockIdx.x * 1024;
  tree[2 * t] = in[base + 2 * t], tree[2 * t + 1] = in[base + 2 * t + 1];
  for (int span = 1; span < 1024; span *= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * span - 1;
    if (right < 1024) tree[right] += tree[right - span];
  }
  if (t == 0) tree[1023] = 0;
  for (int span = 512; span > 0; span /= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * span - 1;
    if (right < 1024) {
      float left = tree[right - span];
      tree[right - span] = tree[right];
      tree[right] += left;
    }
  }
  __syncthreads();
  out[base + 2 * t] = tree[2 * t], out[base + 2 * t + 1] = tree[2 * t + 1];
}
CASE(scan_blelloch) {
  int n = 1 << 21;
  auto in = uniform(n);
  Array<float> out(n);
  time([&] { scan_blelloch<<<n / 1024, 512>>>(in, out); });
}

__global__ void sum_by_group(const int *groups, const double *amounts, double *totals) {
  atomicAdd(&totals[groups[global_x()]], amounts[global_x()]);
}
CASE(sum_by_group) {
  int n = 1 << 20;
  auto groups = below(n, 25);
  auto amounts = uniform<double>(n, 0, 100);
  Array<double> totals(25);
  time([&] { sum_by_group<<<n / 256, 256>>>(groups, amounts, totals); });
}

__global__ void depth_buffer(const float4 *points, int *nearest, int side) {
  float4 p = points[global_x()];
  int x = (p.x * 0.499f + 0.5f) * side, y = (p.y * 0.499f + 0.5f) * side;
  atomicMin(&nearest[y * side + x], __float_as_int(p.z + 2));
}
CASE(depth_buffer) {
  int n = 1 << 20, side = 1024;
  auto points = uniform(4 * n);
  auto nearest = generated<int>(side * side, [](size_t) { return INT32_MAX; });
  time([&] { depth_buffer<<<n / 256, 256>>>(points.as<float4>(), nearest, side); });
}

__global__ void count_distinct(const unsigned *keys, int *counts) {
  __shared__ unsigned slots[2048];
  __shared__ int distinct;
  for (int i = threadIdx.x; i < 2048; i += 256) slots[i] = ~0u;
  if (threadIdx.x == 0) distinct = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < 1024; i += 256) {
    unsigned key = keys[blockIdx.x * 1024 + i];
    for (unsigned slot = key * 2654435761u >> 21;; slot = (slot + 1) % 2048) {
      unsigned found = atomicCAS(&slots[slot], ~0u, key);
      if (found == ~0u) atomicAdd(&distinct, 1);
      if (found == ~0u || found == key) break;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) counts[blockIdx.x] = distinct;
}
CASE(count_distinct) {
  int n = 1 << 21;
  auto keys = below<unsigned>(n, 100000);
  Array<int> counts(n / 1024);
  time([&] { count_distinct<<<n / 1024, 256>>>(keys, counts); });
}

__global__ void spmv_ellpack(const int *__restrict__ columns, const float *__restrict__ values,
                             const float *__restrict__ x, float *y, int rows, int per_row) {
  int row = global_x();
  float sum = 0;
  for (int k = 0; k < per_row; k++) {
    int column = columns[k * rows + row];
    if (column >= 0) sum += values[k * rows + row] * x[column];
  }
  y[row] = sum;
}
CASE(spmv_ellpack) {
  int side = 64, rows = side * side * side;
  auto columns = generated<int>(27 * rows, [&](size_t i) {
    int k = i / rows, column = i % rows + (k / 9 - 1) * side * side + (k / 3 % 3 - 1) * side + k % 3 - 1;
    return column < rows ? column : -1;
  });
  auto values = uniform(27 * rows), x = uniform(rows);
  Array<float> y(rows);
  time([&] { spmv_ellpack<<<rows / 256, 256>>>(columns, values, x, y, rows, 27); });
}

struct Entry {
  int key, value, next;
};
__global__ void probe_chains(const int *heads, int buckets, const Entry *entries, const int *keys, int *found) {
  int key = keys[global_x()], at = heads[key % buckets];
  while (at >= 0 && entries[at].key != key) at = entries[at].next;
  found[global_x()] = at < 0 ? -1 : entries[at].value;
}
CASE(probe_chains) {
  int size = 6000000, buckets = 1500007, n = 1 << 20;
  std::vector<int> first(buckets, -1);
  auto entries = generated<Entry>(size, [&](size_t i) {
    Entry entry = {random_below(2 * size), int(i), int(i)};
    std::swap(entry.next, first[entry.key % buckets]);
    return entry;
  });
  Array<int> heads(first), found(n);
  auto keys = below(n, 2 * size);
  time([&] { probe_chains<<<n / 256, 256>>>(heads, buckets, entries, keys, found); });
}

__global__ void checksum_chunks(const unsigned char *bytes, int length, unsigned *checksums) {
  const unsigned char *chunk = bytes + global_x() * length;
  unsigned low = 1, high = 0;
  for (int i = 0; i < length; i++) low = (low + chunk[i]) % 65521, high = (high + low) % 65521;
  checksums[global_x()] = high << 16 | low;
}
CASE(checksum_chunks) {
  int n = 1 << 14, length = 512;
  auto bytes = below<unsigned char>(n * length, 256);
  Array<unsigned> checksums(n);
  time([&] { checksum_chunks<<<n / 64, 64>>>(bytes, length, checksums); });
}

__global__ void set_identity(float *matrix, int n) { matrix[global_y() * n + global_x()] = global_x() == global_y(); }
CASE(set_identity) {
  int n = 256;
  Array<float> matrix(n * n);
  time([&] { set_identity<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(matrix, n); });
}
