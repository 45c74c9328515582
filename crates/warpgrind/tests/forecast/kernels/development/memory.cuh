// Kernels that mostly move data.

__global__ void saxpy_large(int n, float a, const float *x, float *y) {
  int i = global_x();
  if (i < n) y[i] = a * x[i] + y[i];
}
CASE(saxpy_large) {
  int n = 1 << 24;
  auto x = uniform(n), y = uniform(n);
  time([&] { saxpy_large<<<n / 256, 256>>>(n, 0.5f, x, y); });
}

__global__ void scale_vectors(int n, const float4 *__restrict__ in, float4 *__restrict__ out) {
  for (int i = global_x(); i < n; i += gridDim.x * blockDim.x) {
    float4 v = in[i];
    out[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
  }
}
CASE(scale_vectors) {
  int n = 1 << 21;
  auto in = uniform(n);
  Array<float> out(n);
  time([&] { scale_vectors<<<528, 256>>>(n / 4, in.as<float4>(), out.as<float4>()); });
}

__global__ void take_column(const float *matrix, int width, float *column) {
  int row = global_x();
  column[row] = matrix[size_t(row) * width + 3];
}
CASE(take_column) {
  int rows = 1 << 21, width = 24;
  auto matrix = uniform(size_t(rows) * width);
  Array<float> column(rows);
  time([&] { take_column<<<rows / 256, 256>>>(matrix, width, column); });
}

__global__ void gather_random(const float *values, const int *index, float *out) {
  int i = global_x();
  out[i] = values[index[i]];
}
CASE(gather_random) {
  int n = 1 << 22, size = 1 << 25;
  auto values = uniform(size);
  auto index = below(n, size);
  Array<float> out(n);
  time([&] { gather_random<<<n / 256, 256>>>(values, index, out); });
}

struct Particle {
  float x, y, z, vx, vy, vz, mass;
};
__global__ void move_particles(Particle *particles, float dt) {
  Particle &p = particles[global_x()];
  p.vz -= 9.81f * dt;
  p.x += p.vx * dt;
  p.y += p.vy * dt;
  p.z += p.vz * dt;
}
CASE(move_particles) {
  int n = 1 << 19;
  auto particles = uniform(n * 7);
  time([&] { move_particles<<<n / 128, 128>>>(particles.as<Particle>(), 0.01f); });
}

__global__ void transpose_naive(const float *in, float *out, int n) {
  int x = global_x(), y = global_y();
  out[x * n + y] = in[y * n + x];
}
CASE(transpose_naive) {
  int n = 2048;
  auto in = uniform(n * n);
  Array<float> out(n * n);
  time([&] { transpose_naive<<<dim3(n / 32, n / 8), dim3(32, 8)>>>(in, out, n); });
}

__global__ void transpose_padded(const float *in, float *out, int n) {
  __shared__ float tile[32][33];
  int left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int row = threadIdx.y; row < 32; row += 8) tile[row][threadIdx.x] = in[(top + row) * n + left + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += 8) out[(left + row) * n + top + threadIdx.x] = tile[threadIdx.x][row];
}
CASE(transpose_padded) {
  int n = 4096;
  auto in = uniform(n * n);
  Array<float> out(n * n);
  time([&] { transpose_padded<<<dim3(n / 32, n / 32), dim3(32, 8)>>>(in, out, n); });
}

__global__ void jacobi_2d(const float *u, float *next, int n) {
  int x = global_x(), y = global_y();
  if (x == 0 || y == 0 || x >= n - 1 || y >= n - 1) return;
  int i = y * n + x;
  next[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
}
CASE(jacobi_2d) {
  int n = 2000;
  auto u = uniform(n * n);
  Array<float> next(n * n);
  time([&] { jacobi_2d<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(u, next, n); });
}

__constant__ float blur_weights[49];
__global__ void blur_7x7(const float *image, float *out, int width, int height) {
  int x = global_x(), y = global_y();
  float sum = 0;
  for (int dy = -3; dy <= 3; dy++)
    for (int dx = -3; dx <= 3; dx++) {
      int row = min(max(y + dy, 0), height - 1), column = min(max(x + dx, 0), width - 1);
      sum += image[row * width + column] * blur_weights[(dy + 3) * 7 + dx + 3];
    }
  out[y * width + x] = sum;
}
CASE(blur_7x7) {
  int width = 1280, height = 720;
  fill_constant(blur_weights, [](size_t) { return random_unit(); });
  auto image = uniform(width * height);
  Array<float> out(width * height);
  time([&] { blur_7x7<<<dim3(width / 32, height / 8), dim3(32, 8)>>>(image, out, width, height); });
}

__global__ void reduce_interleaved(const int *in, int *sums) {
  __shared__ int partial[256];
  unsigned t = threadIdx.x;
  partial[t] = in[global_x()];
  __syncthreads();
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    if (t % (2 * step) == 0) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) sums[blockIdx.x] = partial[0];
}
CASE(reduce_interleaved) {
  int n = 1 << 21;
  auto in = below(n, 100);
  Array<int> sums(n / 256);
  time([&] { reduce_interleaved<<<n / 256, 256>>>(in, sums); });
}

__global__ void dot_product(int n, const float *a, const float *b, float *result) {
  float sum = 0;
  for (int i = global_x(); i < n; i += gridDim.x * blockDim.x) sum += a[i] * b[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(result, sum);
}
CASE(dot_product) {
  int n = 12 << 20;
  auto a = uniform(n), b = uniform(n);
  Array<float> result(1);
  time([&] { dot_product<<<256, 256>>>(n, a, b, result); });
}

__global__ void scan_hillis_steele(const int *in, int *out) {
  __shared__ int sums[2][512];
  int t = threadIdx.x, from = 0;
  sums[0][t] = in[global_x()];
  __syncthreads();
  for (int distance = 1; distance < 512; distance *= 2, from ^= 1) {
    sums[from ^ 1][t] = sums[from][t] + (t >= distance ? sums[from][t - distance] : 0);
    __syncthreads();
  }
  out[global_x()] = sums[from][t];
}
CASE(scan_hillis_steele) {
  int n = 1 << 21;
  auto in = below(n, 100);
  Array<int> out(n);
  time([&] { scan_hillis_steele<<<n / 512, 512>>>(in, out); });
}

__global__ void histogram_global(const unsigned char *bytes, unsigned *bins) { atomicAdd(&bins[bytes[global_x()]], 1); }
CASE(histogram_global) {
  int n = 1 << 22;
  auto bytes = below<unsigned char>(n, 256);
  Array<unsigned> bins(256);
  time([&] { histogram_global<<<n / 256, 256>>>(bytes, bins); });
}

__global__ void histogram_shared(int n, const unsigned char *bytes, unsigned *bins) {
  __shared__ unsigned own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_x(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[bytes[i]], 1);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
CASE(histogram_shared) {
  int n = 1 << 23;
  auto bytes = below<unsigned char>(n, 256);
  Array<unsigned> bins(256);
  time([&] { histogram_shared<<<1024, 256>>>(n, bytes, bins); });
}

__global__ void deposit_charge(const float *position, float *grid, int cells) {
  float at = position[global_x()] * (cells - 1);
  int cell = min(int(at), cells - 2);
  atomicAdd(&grid[cell], cell + 1 - at);
  atomicAdd(&grid[cell + 1], at - cell);
}
CASE(deposit_charge) {
  int n = 1 << 20, cells = 8192;
  auto position = uniform(n, 0, 1);
  Array<float> grid(cells);
  time([&] { deposit_charge<<<n / 256, 256>>>(position, grid, cells); });
}

__global__ void bitonic_blocks(const int *in, int *out) {
  __shared__ int keys[1024];
  int t = threadIdx.x;
  keys[t] = in[global_x()];
  __syncthreads();
  for (int size = 2; size <= 1024; size *= 2)
    for (int distance = size / 2; distance > 0; distance /= 2) {
      int other = t ^ distance;
      if (other > t) {
        int a = keys[t], b = keys[other];
        if ((a > b) == ((t & size) == 0)) keys[t] = b, keys[other] = a;
      }
      __syncthreads();
    }
  out[global_x()] = keys[t];
}
CASE(bitonic_blocks) {
  int n = 1 << 18;
  auto in = below(n, 1 << 30);
  Array<int> out(n);
  time([&] { bitonic_blocks<<<n / 1024, 1024>>>(in, out); });
}

__global__ void spmv_thread_per_row(const int *starts, const int *columns, const float *values, const float *x,
                                    float *y) {
  int row = global_x();
  float sum = 0;
  for (int i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
  y[row] = sum;
}
CASE(spmv_thread_per_row) {
  int rows = 1 << 17;
  auto on_host = row_starts(rows, [](int) { return 4 + random_below(40); });
  Array<int> starts(on_host);
  auto columns = below(on_host.back(), rows);
  auto values = uniform(on_host.back()), x = uniform(rows);
  Array<float> y(rows);
  time([&] { spmv_thread_per_row<<<rows / 128, 128>>>(starts, columns, values, x, y); });
}

__global__ void lower_bounds(const int *sorted, int n, const int *queries, int *positions) {
  int query = queries[global_x()], low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < query) low = middle + 1;
    else high = middle;
  }
  positions[global_x()] = low;
}
CASE(lower_bounds) {
  int n = 1 << 22, count = 1 << 19;
  auto sorted = generated<int>(n, [](size_t i) { return 3 * i; });
  auto queries = below(count, 3 * n);
  Array<int> positions(count);
  time([&] { lower_bounds<<<count / 256, 256>>>(sorted, n, queries, positions); });
}

__global__ void follow_links(const int *next, int steps, int *ends) {
  int node = global_x() * 1000;
  for (int i = 0; i < steps; i++) node = next[node];
  ends[global_x()] = node;
}
CASE(follow_links) {
  Array<int> next(random_cycle(1 << 21)), ends(256);
  time([&] { follow_links<<<8, 32>>>(next, 6000, ends); });
}

__global__ void gemv_thread_per_row(const float *matrix, const float *x, float *y, int width) {
  int row = global_x();
  float sum = 0;
  for (int i = 0; i < width; i++) sum += matrix[row * width + i] * x[i];
  y[row] = sum;
}
CASE(gemv_thread_per_row) {
  int rows = 4096, width = 4096;
  auto matrix = uniform(rows * width), x = uniform(width);
  Array<float> y(rows);
  time([&] { gemv_thread_per_row<<<rows / 256, 256>>>(matrix, x, y, width); });
}

__global__ void sum_in_one_thread(const float *x, int n, float *result) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += x[i];
  *result = sum;
}
CASE(sum_in_one_thread) {
  int n = 100000;
  auto x = uniform(n);
  Array<float> result(1);
  time([&] { sum_in_one_thread<<<1, 1>>>(x, n, result); });
}

__global__ void add_in_tiny_blocks(const float *a, const float *b, float *c) {
  int i = global_x();
  c[i] = a[i] + b[i];
}
CASE(add_in_tiny_blocks) {
  int n = 1 << 20;
  auto a = uniform(n), b = uniform(n);
  Array<float> c(n);
  time([&] { add_in_tiny_blocks<<<n / 8, 8>>>(a, b, c); });
}

__global__ void bias_relu(const float *x, const float *bias, float *y, int width) {
  int i = global_x();
  y[i] = fmaxf(x[i] + bias[i % width], 0);
}
CASE(bias_relu) {
  int n = 32 * 512;
  auto x = uniform(n), bias = uniform(512);
  Array<float> y(n);
  time([&] { bias_relu<<<n / 256, 256>>>(x, bias, y, 512); });
}
