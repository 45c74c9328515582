// Each scenario crosses one cap of the checks on a real GPU, or stays within it. Usage: gpu_limits SCENARIO [within]
#include <cstdio>
#include <cstring>
#include <vector>

static bool within;
static int *out;
static cudaStream_t one, two;

static void make_streams() {
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
}

__global__ void set(int *to, int value) { to[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void set_strided(int *to, int stride) { to[threadIdx.x * stride] = 1; }

__global__ void set_flag(int *flag, int step) { *flag = 1 + step * blockIdx.x; }
static void value_hash() { set_flag<<<2, 1>>>(out, within); }

// These two take an index and a mask from memory, so that no proof spares them their records.
__device__ int half_block = 32, all_lanes = -1;

__global__ void fold(int *to, int rounds) {
  int half = half_block;
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    __syncthreads();
    if (threadIdx.x / half == round % 2) cells[threadIdx.x] += cells[threadIdx.x ^ half];
  }
  to[threadIdx.x] = cells[threadIdx.x];
}
static void barriers() { fold<<<1, 64>>>(out, within ? 4000 : 4200); }

__global__ void pass_along_warp(int *to, int rounds) {
  __shared__ int cells[32];
  int value = threadIdx.x, lanes = all_lanes;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    cells[threadIdx.x] = value;
    __syncwarp(lanes);
    value += cells[(threadIdx.x * rounds + 1) % 32];
    __syncwarp(lanes);
  }
  to[threadIdx.x] = value;
}
static void warp_operations() { pass_along_warp<<<1, 32>>>(out, within ? 5 : 10); }

static void long_range() {
  int *array, count = within ? 1 << 14 : 1 << 20;
  cudaMalloc(&array, 4 * count), make_streams();
  set_strided<<<1, 32, 0, one>>>(array, count / 32), set_strided<<<1, 32, 0, two>>>(array + 1, count / 32);
  cudaFree(array);
}

static void many_rows() {
  char *array;
  int rows = 5000;
  cudaMalloc(&array, 8 * rows), make_streams();
  cudaMemset2DAsync(array, 8, 0, 4, rows, one), cudaMemsetAsync(array + 8 * rows - (within ? 4 : 5), 0, 4, two);
  cudaFree(array);
}

static void many_launches() {
  make_streams();
  for (int launch = 0; launch < (within ? 64 : 65); launch++) set<<<1, 32, 0, one>>>(out, launch);
}

static void late_stream() {
  set<<<1, 32>>>(out, 1);
  if (within) cudaDeviceSynchronize();
  make_streams(), set<<<1, 32, 0, one>>>(out, 2);
}

static void callback() {
  make_streams();
  set<<<1, 32, 0, one>>>(out, 1);
  if (within) cudaStreamSynchronize(one);
  cudaLaunchHostFunc(two, [](void *) {}, nullptr);
}

// The first launch's finding must still have its name.
__global__ void race(int *word) { *word = threadIdx.x; }
static void long_queue() {
  race<<<1, 2>>>(out);
  for (int launch = 0; launch < (within ? 10 : 8200); launch++) set<<<1, 1>>>(out, launch);
}

template <int N> struct Pointers { int *to[N]; };
template <int N> __global__ void set_each(Pointers<N> pointers) {
#pragma unroll
  for (int at = 0; at < N; at++) pointers.to[at][at] = at;
}
template <int N> void launch_with_pointers() {
  Pointers<N> pointers;
  for (int *&pointer : pointers.to) pointer = out;
  set_each<<<1, 1>>>(pointers);
}
static void pointer_arguments() { within ? launch_with_pointers<64>() : launch_with_pointers<65>(); }

template <int N> __global__ void use_frame(int *to, int at) {
  int frame[N];
  frame[at] = 1, frame[at + threadIdx.x] = 2;
  *to = frame[at];
}
static void large_frame() { within ? use_frame<1024><<<1, 1>>>(out, 7) : use_frame<1025><<<1, 1>>>(out, 7); }

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recurse(int *to, int n) { *to = fibonacci(n); }
static void recursion() { within ? set<<<1, 1>>>(out, 5) : recurse<<<1, 1>>>(out, 5); }

template <int N> __global__ void many_accesses(volatile int *cells, int stride) {
#pragma unroll
  for (int at = 0; at < N; at++) ((char *)cells)[(at * stride) ^ threadIdx.x] = at;
}
static void race_sites() { within ? many_accesses<100><<<1, 1>>>(out, 1) : many_accesses<2100><<<1, 1>>>(out, 1); }

// The quarantine holds only so much.
static void reused_address() {
  for (int round = 0; round < (within ? 100 : 3000); round++) {
    int *array;
    cudaMalloc(&array, 64), cudaFree(array);
  }
}

__global__ void race_in_last_blocks(int *word) {
  if (blockIdx.x + 2 >= gridDim.x) *word = blockIdx.x;
}
static void many_blocks() { race_in_last_blocks<<<(1 << 23) + !within, 1>>>(out); }

int main(int argc, char **argv) {
  within = argc > 2;
  cudaMalloc(&out, 4096);
#define SCENARIO(name) if (!strcmp(argv[1], #name)) name();
  SCENARIO(value_hash) SCENARIO(barriers) SCENARIO(warp_operations) SCENARIO(long_range) SCENARIO(many_rows)
  SCENARIO(many_launches) SCENARIO(callback) SCENARIO(long_queue) SCENARIO(pointer_arguments) SCENARIO(large_frame)
  SCENARIO(recursion) SCENARIO(race_sites) SCENARIO(reused_address) SCENARIO(many_blocks) SCENARIO(late_stream)
  cudaFree(out);
  puts(cudaGetLastError() == cudaSuccess ? "ok" : "wrong");
}
