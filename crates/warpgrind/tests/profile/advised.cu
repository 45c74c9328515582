// Wasteful kernels beside well-written ones. Each marked line gets that advice once, and there is no other advice.
#include <cstdio>
#include <cstring>
#include <vector>

constexpr int N = 4096, SIDE = 64;
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void column_sums(const float *matrix, float *sums, const int *keys) {
  float sum = 0;
  for (int row = 0; row < SIDE; row++) sum += matrix[row * SIDE + INDEX];
  sums[INDEX] = sum;
}

__global__ void row_sums(const float *matrix, float *sums, const int *keys) {
  float sum = 0;
  for (int k = 0; k < SIDE; k++) sum += matrix[INDEX * SIDE + k]; // advice: uncoalesced
  sums[INDEX] = sum;
}

struct Particle { float x, y, z, mass, charge, age; };
__global__ void masses(const float *in, float *out, const int *keys) {
  out[INDEX] = ((const Particle *)in)[INDEX].mass; // advice: uncoalesced
}

__global__ void complex_norms(const float *in, float *out, const int *keys) {
  out[INDEX] = in[2 * INDEX] * in[2 * INDEX] + in[2 * INDEX + 1] * in[2 * INDEX + 1];
}

__global__ void grey(const float *in, float *out, const int *keys) {
  const unsigned char *pixel = (const unsigned char *)in + 3 * INDEX;
  ((unsigned char *)out)[INDEX] = 0.3f * pixel[0] + 0.6f * pixel[1] + 0.1f * pixel[2];
}

__global__ void gather(const float *in, float *out, const int *keys) { out[INDEX] = in[keys[INDEX]]; }

__global__ void stencil(const float *in, float *out, const int *keys) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * SIDE + x;
  if (x < 1 || y < 1 || x >= SIDE - 1 || y >= SIDE - 1) return;
  out[i] = 0.25f * (in[i - 1] + in[i + 1] + in[i - SIDE] + in[i + SIDE]);
}

template <int WIDTH, int PADDING> __global__ void transpose(const float *in, float *out, const int *keys) {
  __shared__ float tile[WIDTH][WIDTH + PADDING];
  int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * WIDTH, top = blockIdx.y * WIDTH;
  tile[y][x] = in[(top + y) * SIDE + left + x];
  __syncthreads();
  out[(left + y) * SIDE + top + x] = tile[x][y]; // advice: bank-conflict
}

enum Tree { SEQUENTIAL, MODULO };
template <Tree TREE> __global__ void sum(const float *in, float *out, const int *keys) {
  __shared__ float part[256];
  unsigned t = threadIdx.x;
  part[t] = in[INDEX];
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    if (TREE == SEQUENTIAL && t < 128 / step) part[t] += part[t + 128 / step];
    if (TREE == MODULO && t % (2 * step) == 0) part[t] += part[t + step]; // advice: divergence
  }
  if (t == 0) out[blockIdx.x] = part[0];
}

__global__ void strided_sums(const float *in, float *out, const int *keys) {
  __shared__ float parts[8][256];
  unsigned t = threadIdx.x;
  for (int k = 0; k < 8; k++) parts[k][t] = in[INDEX] + k;
  for (unsigned step = 1; step < 256; step *= 2) {
    __syncthreads();
    if (2 * step * t >= 256) continue;
    for (int k = 0; k < 8; k++) parts[k][2 * step * t] += parts[k][2 * step * t + step]; // advice: bank-conflict
  }
  for (int k = 0; k < 8 && t == 0; k++) out[8 * blockIdx.x + k] = parts[k][0];
}

__global__ void four_each(const float *in, float *out, const int *keys) {
  __shared__ float row[1024];
  for (int k = 0; k < 4; k++) row[k * 256 + threadIdx.x] = in[threadIdx.x] + k;
  __syncthreads();
  const float *own = row + 4 * threadIdx.x;
  out[INDEX] = own[0] * own[1] + own[2] * own[3];
}

__global__ void histogram(const float *in, float *out, const int *keys) {
  __shared__ int bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[keys[INDEX] % 256], 1);
  __syncthreads();
  atomicAdd(&out[0], bins[threadIdx.x]); // advice: contended-atomic
}

template <bool BY_WARP> __global__ void two_ways(const float *in, float *out, const int *keys) {
  float x = in[INDEX];
  if ((BY_WARP ? threadIdx.x / 32 : threadIdx.x) % 2) { // advice: divergence
    for (int k = 0; k < 40; k++) x = x * x + 0.25f;
  } else {
    for (int k = 0; k < 40; k++) x = x * 0.5f + k;
  }
  out[INDEX] = x;
}

__global__ void halve(const float *in, float *out, const int *keys) {
  float x = in[INDEX];
  for (int k = 0; k < 8; k++) x = x * 0.3 + 1; // advice: accidental-double
  out[INDEX] = x;
}

__global__ void careful_mean(const float *in, float *out, const int *keys) {
  double total = 0;
  for (int k = 0; k < 4; k++) total += in[k * 256 + threadIdx.x] * 0.1;
  out[INDEX] = total / 4.0;
}

__global__ void __launch_bounds__(1024, 2) crowded(const float *in, float *out, const int *keys) {
  float held[48];
  for (int k = 0; k < 48; k++) held[k] = in[k * 64 + threadIdx.x];
  for (int round = 0; round < keys[0] % 2 + 1; round++)
    for (int k = 0; k < 48; k++) held[k] = held[k] * held[(k + 7) % 48] + 1;
  for (int k = 0; k < 48; k++) out[k * 64 + threadIdx.x] = held[k];
}

__global__ void private_counts(const float *in, float *out, const int *keys) {
  int counts[16] = {};
  for (int k = 0; k < 8; k++) counts[keys[k * 256 + threadIdx.x] % 16]++; // advice: local-array
  out[INDEX] = counts[keys[INDEX] % 16];
}

__global__ void one_each(const float *in, float *out, const int *keys) { out[INDEX] = 2 * in[INDEX] + 1; }

__global__ void lonely(const float *in, float *out, const int *keys) {
  for (int round = 0; round < 10; round++)
    for (int i = threadIdx.x; i < N; i += blockDim.x) out[i] += in[i]; // advice: reload
}

// Rounds of 100 multiply-adds. Half of each warp skips the last of each round.
__global__ void countable(const float *in, float *out, int rounds) {
  float x = in[threadIdx.x];
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int k = 0; k < 99; k++) x = fmaf(x, x, x); // counted: work
    asm volatile("{.reg .pred p; setp.lt.u32 p, %1, 16; @p fma.rn.f32 %0, %0, %0, %0;}" : "+f"(x) : "r"(INDEX % 32));
  }
  if (threadIdx.x < 40) out[INDEX] = x; // counted: branch
}

// Rows that are 128 bytes apart put all 8 of a matrix on the same banks.
__global__ void tensor(float *out) {
  __shared__ uint4 rows[256];
  unsigned address = __cvta_generic_to_shared(&rows[8 * threadIdx.x]), a, b;
  float c[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(address));
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%4}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a), "r"(b));
  asm volatile("fma.rn.f16x2 %0, %0, %0, %0;" : "+r"(a));
  out[threadIdx.x] = (double)c[0] * c[1] + a;
}

int main(int argc, char **argv) {
  std::vector<int> host(N);
  for (unsigned i = 0, state = 1; i < N; i++) host[i] = ((state = state * 1664525 + 1013904223) >> 12) % N;
  float *in, *out;
  int *keys;
  for (float **buffer : {&in, &out}) cudaMalloc(buffer, 6 * N * sizeof(float)), cudaMemset(*buffer, 0, 6 * N * 4);
  cudaMalloc(&keys, N * sizeof(int));
  cudaMemcpy(keys, host.data(), N * sizeof(int), cudaMemcpyHostToDevice);

  const char *scenario = argc > 1 ? argv[1] : "all";
  if (!strcmp(scenario, "all")) {
    for (auto kernel : {column_sums, row_sums}) kernel<<<1, SIDE>>>(in, out, keys);
    for (auto kernel : {masses, complex_norms, grey, gather, sum<SEQUENTIAL>, strided_sums, sum<MODULO>, histogram,
                        two_ways<true>, two_ways<false>, halve, careful_mean, four_each, private_counts})
      kernel<<<4, 256>>>(in, out, keys);
    for (auto kernel : {stencil, transpose<16, 1>}) kernel<<<dim3(4, 4), dim3(16, 16)>>>(in, out, keys);
    for (auto kernel : {transpose<32, 0>, transpose<32, 1>}) kernel<<<dim3(2, 2), dim3(32, 32)>>>(in, out, keys);
    crowded<<<1, 64>>>(in, out, keys); // advice: spill
    one_each<<<256, 1>>>(in, out, keys); // advice: partial-warp
    lonely<<<1, 256>>>(in, out, keys); // advice: small-grid
  }
  if (!strcmp(scenario, "count")) countable<<<1, 128>>>(in, out, 20);
  if (!strcmp(scenario, "count")) tensor<<<1, 32>>>(out);
  if (!strcmp(scenario, "long")) for (int turn = 0; turn < 2; turn++) countable<<<6, 128>>>(in, out, 20);
  if (!strcmp(scenario, "slow")) countable<<<1, 512>>>(in, out, 1040);
  if (!strcmp(scenario, "padded")) transpose<32, 1><<<dim3(2, 2), dim3(32, 32)>>>(in, out, keys);
  if (!strcmp(scenario, "unpadded")) transpose<32, 0><<<dim3(2, 2), dim3(32, 32)>>>(in, out, keys);
  bool passed = cudaDeviceSynchronize() == cudaSuccess;
  for (void *buffer : {(void *)keys, (void *)in, (void *)out}) cudaFree(buffer);
  puts(passed ? "ok" : "failed");
}
