// Kernels that mostly move data.

__global__ void triad_double(double *a, const double *b, const double *c, double scale, size_t n) {
  for (size_t i = global_x(); i < n; i += size_t(gridDim.x) * blockDim.x) a[i] = b[i] + scale * c[i];
}
CASE(triad_double) {
  size_t n = 12000000;
  auto b = uniform<double>(n), c = uniform<double>(n);
  Array<double> a(n);
  time([&] { triad_double<<<2048, 512>>>(a, b, c, 3, n); });
}

__global__ void rgb_to_grey(const unsigned char *rgb, unsigned char *grey, int width, int height) {
  int x = global_x(), y = global_y();
  if (x >= width || y >= height) return;
  const unsigned char *pixel = rgb + 3 * (y * width + x);
  grey[y * width + x] = 0.299f * pixel[0] + 0.587f * pixel[1] + 0.114f * pixel[2];
}
CASE(rgb_to_grey) {
  int width = 1920, height = 1080;
  auto rgb = below<unsigned char>(3 * width * height, 256);
  Array<unsigned char> grey(width * height);
  time([&] { rgb_to_grey<<<dim3(width / 16, (height + 15) / 16), dim3(16, 16)>>>(rgb, grey, width, height); });
}

__global__ void add_down_columns(const float *a, const float *b, float *c, int n) {
  int i = global_x() * n + global_y();
  c[i] = a[i] + b[i];
}
CASE(add_down_columns) {
  int n = 2560;
  auto a = uniform(n * n), b = uniform(n * n);
  Array<float> c(n * n);
  time([&] { add_down_columns<<<dim3(n / 32, n / 32), dim3(32, 32)>>>(a, b, c, n); });
}

__global__ void embed_tokens(const float *embeddings, const int *tokens, float *out, int width) {
  const float *row = embeddings + size_t(tokens[blockIdx.x]) * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[size_t(blockIdx.x) * width + i] = row[i];
}
CASE(embed_tokens) {
  int words = 50000, width = 512, count = 16384;
  auto embeddings = uniform(words * width);
  auto tokens = below(count, words);
  Array<float> out(count * width);
  time([&] { embed_tokens<<<count, 128>>>(embeddings, tokens, out, width); });
}

__global__ void transpose_unpadded(const int *in, int *out, int rows, int columns) {
  __shared__ int tile[32][32];
  tile[threadIdx.y][threadIdx.x] = in[global_y() * columns + global_x()];
  __syncthreads();
  out[(blockIdx.x * 32 + threadIdx.y) * rows + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
CASE(transpose_unpadded) {
  int rows = 1024, columns = 3072;
  auto in = below(rows * columns, 1000);
  Array<int> out(rows * columns);
  time([&] { transpose_unpadded<<<dim3(columns / 32, rows / 32), dim3(32, 32)>>>(in, out, rows, columns); });
}

__global__ void heat_3d(const float *__restrict__ u, float *__restrict__ next, int n) {
  int x = global_x(), y = global_y(), plane = n * n;
  if (x < 1 || y < 1 || x > n - 2 || y > n - 2) return;
  int i = plane + y * n + x;
  float under = u[i - plane], here = u[i];
  for (int z = 1; z < n - 1; z++, i += plane) {
    float over = u[i + plane];
    next[i] = here + 0.1f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + under + over - 6 * here);
    under = here, here = over;
  }
}
CASE(heat_3d) {
  int n = 224;
  auto u = uniform(n * n * n);
  Array<float> next(n * n * n);
  time([&] { heat_3d<<<dim3(n / 32, n / 4), dim3(32, 4)>>>(u, next, n); });
}

__constant__ float fir_taps[96];
__global__ void fir_filter(const float *signal, float *out) {
  __shared__ float window[256 + 96];
  window[threadIdx.x] = signal[global_x()];
  if (threadIdx.x < 96) window[256 + threadIdx.x] = signal[256 + global_x()];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 96; k++) sum += fir_taps[k] * window[threadIdx.x + k];
  out[global_x()] = sum;
}
CASE(fir_filter) {
  int n = 1 << 21;
  fill_constant(fir_taps, [](size_t) { return random_unit(); });
  auto signal = uniform(n + 96);
  Array<float> out(n);
  time([&] { fir_filter<<<n / 256, 256>>>(signal, out); });
}

__global__ void largest_per_block(const float *in, float *largest) {
  extern __shared__ float candidates[];
  int t = threadIdx.x, i = blockIdx.x * 2 * blockDim.x + t;
  candidates[t] = fmaxf(in[i], in[i + blockDim.x]);
  __syncthreads();
  for (int rest = blockDim.x / 2; rest > 0; rest >>= 1) {
    if (t < rest) candidates[t] = fmaxf(candidates[t], candidates[t + rest]);
    __syncthreads();
  }
  if (t == 0) largest[blockIdx.x] = candidates[0];
}
CASE(largest_per_block) {
  int n = 1 << 22;
  auto in = uniform(n);
  Array<float> largest(n / 1024);
  time([&] { largest_per_block<<<n / 1024, 512, 512 * sizeof(float)>>>(in, largest); });
}

__global__ void scan_by_shuffles(const int *in, int *out) {
  __shared__ int totals[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = in[global_x()];
  for (int distance = 1; distance < 32; distance *= 2) {
    int before = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += before;
  }
  if (lane == 31) totals[warp] = sum;
  __syncthreads();
  for (int i = 0; i < warp; i++) sum += totals[i];
  out[global_x()] = sum;
}
CASE(scan_by_shuffles) {
  int n = 1 << 20;
  auto in = below(n, 50);
  Array<int> out(n);
  time([&] { scan_by_shuffles<<<n / 256, 256>>>(in, out); });
}

__global__ void append_positive(const float *in, float *ring, unsigned capacity, unsigned *count) {
  float value = in[global_x()];
  if (value > 0) ring[atomicAdd(count, 1) & (capacity - 1)] = value;
}
CASE(append_positive) {
  int n = 1 << 22;
  auto in = uniform(n, -3, 1);
  Array<float> ring(n);
  Array<unsigned> count(1);
  time([&] { append_positive<<<n / 256, 256>>>(in, ring, n, count); });
}

__global__ void weighted_histogram(const float *angle, const float *weight, int n, float *bins) {
  __shared__ float own[36];
  if (threadIdx.x < 36) own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_x(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[int(angle[i] * 0.1f)], weight[i]);
  __syncthreads();
  if (threadIdx.x < 36) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
CASE(weighted_histogram) {
  int n = 1 << 22;
  auto angle = uniform(n, 0, 359), weight = uniform(n, 0, 1);
  Array<float> bins(36);
  time([&] { weighted_histogram<<<512, 256>>>(angle, weight, n, bins); });
}

__global__ void count_degrees(const int2 *edges, int *degrees) {
  int2 edge = edges[global_x()];
  atomicAdd(&degrees[edge.x], 1);
  atomicAdd(&degrees[edge.y], 1);
}
CASE(count_degrees) {
  int n = 1 << 21, nodes = 1 << 18;
  auto edges = generated<int2>(n, [&](size_t i) {
    float skew = random_unit();
    return make_int2(i / 8, int(skew * skew * skew * (nodes - 1)));
  });
  Array<int> degrees(nodes);
  time([&] { count_degrees<<<n / 256, 256>>>(edges, degrees); });
}

__global__ void odd_even_sort(const float *in, float *out) {
  __shared__ float keys[256];
  int t = threadIdx.x, base = blockIdx.x * 256;
  keys[t] = in[base + t], keys[t + 128] = in[base + t + 128];
  __syncthreads();
  for (int phase = 0; phase < 256; phase++) {
    int i = 2 * t + phase % 2;
    if (i < 255) {
      float a = keys[i], b = keys[i + 1];
      keys[i] = fminf(a, b), keys[i + 1] = fmaxf(a, b);
    }
    __syncthreads();
  }
  out[base + t] = keys[t], out[base + t + 128] = keys[t + 128];
}
CASE(odd_even_sort) {
  int n = 1 << 18;
  auto in = uniform(n);
  Array<float> out(n);
  time([&] { odd_even_sort<<<n / 256, 128>>>(in, out); });
}

__global__ void spmv_warp_per_row(const int *starts, const int *columns, const double *values, const double *x,
                                  double *y) {
  int row = global_x() / 32, lane = threadIdx.x % 32;
  double sum = 0;
  for (int i = starts[row] + lane; i < starts[row + 1]; i += 32) sum += values[i] * x[columns[i]];
  sum = warp_sum(sum);
  if (lane == 0) y[row] = sum;
}
CASE(spmv_warp_per_row) {
  int rows = 1 << 16;
  auto on_host = row_starts(rows, [](int) { return 20 + random_below(160); });
  Array<int> starts(on_host);
  auto columns = generated<int>(on_host.back(), [&](size_t i) { return (i / 100 + random_below(2000)) % rows; });
  auto values = uniform<double>(on_host.back()), x = uniform<double>(rows);
  Array<double> y(rows);
  time([&] { spmv_warp_per_row<<<rows / 8, 256>>>(starts, columns, values, x, y); });
}

struct Decision {
  int feature;
  float threshold;
  int children[2];
};
__global__ void walk_forest(const Decision *nodes, int trees, int tree_size, const float *samples, float *votes) {
  const float *features = samples + global_x() * 20;
  float sum = 0;
  for (int tree = 0; tree < trees; tree++) {
    const Decision *root = nodes + tree * tree_size, *node = root;
    while (node->feature >= 0) node = root + node->children[features[node->feature] > node->threshold];
    sum += node->threshold;
  }
  votes[global_x()] = sum;
}
CASE(walk_forest) {
  int n = 1 << 15, trees = 16, size = 4095;
  auto nodes = generated<Decision>(trees * size, [&](size_t i) {
    int at = i % size;
    return Decision{at < size / 2 ? random_below(20) : -1, random_unit() - 0.5f, {2 * at + 1, 2 * at + 2}};
  });
  auto samples = uniform(n * 20);
  Array<float> votes(n);
  time([&] { walk_forest<<<n / 128, 128>>>(nodes, trees, size, samples, votes); });
}

// The Thomas algorithm for -x[i-1] + d[i] x[i] - x[i+1] = r[i], with a system for each thread.
__global__ void solve_tridiagonal(const float *d, const float *r, float *factors, float *x, int length) {
  int n = gridDim.x * blockDim.x, at = global_x();
  float factor = 0, value = 0;
  for (int i = 0; i < length; i++, at += n) {
    factors[at] = factor = 1 / (d[at] - factor);
    x[at] = value = (r[at] + value) * factor;
  }
  for (at -= 2 * n; at >= 0; at -= n) x[at] = value = x[at] + factors[at] * value;
}
CASE(solve_tridiagonal) {
  int n = 512, length = 2048;
  auto d = uniform(n * length, 3, 4), r = uniform(n * length);
  Array<float> factors(n * length), x(n * length);
  time([&] { solve_tridiagonal<<<n / 64, 64>>>(d, r, factors, x, length); });
}

__global__ void square_one_per_block(const int *in, int *out) { out[blockIdx.x] = in[blockIdx.x] * in[blockIdx.x]; }
CASE(square_one_per_block) {
  int n = 50000;
  auto in = below(n, 1000);
  Array<int> out(n);
  time([&] { square_one_per_block<<<n, 1>>>(in, out); });
}

__global__ void momentum_step(float *weights, float *velocity, const float *gradient, int n) {
  int i = global_x();
  if (i >= n) return;
  velocity[i] = 0.9f * velocity[i] + gradient[i];
  weights[i] -= 0.01f * velocity[i];
}
CASE(momentum_step) {
  int n = 7850;
  auto weights = uniform(n), velocity = uniform(n), gradient = uniform(n);
  time([&] { momentum_step<<<(n + 127) / 128, 128>>>(weights, velocity, gradient, n); });
}
