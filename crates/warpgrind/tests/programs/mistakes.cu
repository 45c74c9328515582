// Mistakes whose reports must name the cause, and their mended twins. The first argument picks one.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

__device__ int table[32];

struct Shape {
  __host__ __device__ virtual int sides() const { return 3; }
};

struct Buffer {
  int *data;
  Buffer() { cudaMalloc(&data, 64); }
  ~Buffer() { cudaFree(data); }
};

__global__ void count_up(int *out) {
  out[threadIdx.x] = threadIdx.x;
}
__global__ void through_table(int **rows) {
  rows[blockIdx.x][threadIdx.x] = 1;
}
__global__ void smooth(const int *in, int *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
  int sum = in[i - 1] + in[i + 1];
  out[i] = sum;
}
__global__ void two_arrays(int *out) {
  extern __shared__ int keys[];
  extern __shared__ int values[];
  keys[threadIdx.x] = 1;
  values[63 - threadIdx.x] = 2;
  __syncthreads();
  out[threadIdx.x] = keys[threadIdx.x];
}
__global__ void big_blocks(int **out) {
  int *block = (int *)malloc(1 << 20);
  block[0] = 1;
  out[threadIdx.x] = block;
}
__global__ void ask(const Shape *shape, int *out) {
  *out = shape->sides();
}
__global__ void halve(double *values) {
  values[threadIdx.x] = 0.5;
}
__global__ void mark_rows(char *bytes, int width) {
  int start = blockIdx.x * width;
  bytes[start] = 1;
}
__global__ void previous(int *values, unsigned index) {
  values[1] = values[index - 1];
}
__global__ void visit(int *levels) {
  if (levels[threadIdx.x] >= 0)
    atomicAdd(&levels[threadIdx.x + 1], 1);
}

static void by_value(Buffer) {}

static bool on_two_devices(const std::string &which, int *first) {
  int *target = first, **rows;
  if (which == "peer-pool" || which == "peer-pool-granted") cudaMallocAsync(&target, 128, 0);
  if (which == "peer-managed") cudaMallocManaged(&target, 128);
  cudaDeviceSynchronize();
  cudaSetDevice(1);
  if (which == "peer-enabled" || which == "peer-disabled" || which == "peer-pool") cudaDeviceEnablePeerAccess(0, 0);
  if (which == "peer-disabled") cudaDeviceDisablePeerAccess(0);
  if (which == "peer-pool-granted") {
    cudaMemPool_t pool;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 1}, cudaMemAccessFlagsProtReadWrite};
    cudaMemPoolSetAccess(pool, &access, 1);
  }
  cudaMalloc(&rows, sizeof *rows);
  cudaMemcpy(rows, &target, sizeof target, cudaMemcpyHostToDevice);
  if (which == "peer-loaded") through_table<<<1, 32>>>(rows);
  else count_up<<<1, 32>>>(target);
  int last = 0;
  cudaMemcpy(&last, target + 31, sizeof last, cudaMemcpyDefault);
  cudaFree(rows);
  if (target != first) cudaFree(target);
  return last == 31;
}

// Every 16 bytes of this buffer are preceded by what looks like the header of a small block of the heap.
static bool copies_from_the_middle(int *device) {
  std::vector<size_t> sizes(64, 33);
  for (size_t start = 2; start < 32; start += 2)
    if (cudaMemcpy(device, &sizes[start], 256, cudaMemcpyHostToDevice)) return false;
  return true;
}

int main(int, char **argv) {
  std::string which = argv[1];
  bool is_right = true;
  int *ints;
  cudaMalloc(&ints, 1 << 20);
  cudaMemset(ints, 0, 1 << 20);
  if (which.rfind("peer", 0) == 0) is_right = on_two_devices(which, ints);
  if (which == "short-host-buffer") cudaMemcpy(malloc(100), ints, 400, cudaMemcpyDeviceToHost);
  if (which == "short-mapped-buffer") cudaMemcpy(ints, calloc(1 << 18, 1), 1 << 20, cudaMemcpyHostToDevice);
  if (which == "false-headers") is_right = copies_from_the_middle(ints);
  if (which == "null-copy") cudaMemcpy(nullptr, argv, 8, cudaMemcpyHostToDevice);
  if (which == "unsigned-index") previous<<<1, 1>>>(ints, 0);
  if (which == "in-place") cudaMemset(ints, 1, 128), smooth<<<2, 32>>>(ints, ints);
  if (which == "two-arrays") two_arrays<<<1, 64, 512>>>(ints);
  if (which == "variable-as-argument") count_up<<<1, 32>>>(table);
  if (which == "heap-exhausted") big_blocks<<<1, 32>>>((int **)ints);
  if (which == "copied-owner") {
    Buffer buffer;
    by_value(buffer);
  }
  if (which == "one-sided") for (int round = 0; round < 3; round++) visit<<<1, 8>>>(ints);
  if (which == "host-object") {
    Shape shape;
    cudaMemcpy(ints, &shape, sizeof shape, cudaMemcpyHostToDevice);
    ask<<<1, 1>>>((Shape *)ints, ints + 8);
  }
  if (which == "unset-row") {
    int **rows;
    cudaMalloc(&rows, 2 * sizeof(int *));
    cudaMemcpy(rows, &ints, sizeof ints, cudaMemcpyHostToDevice);
    through_table<<<2, 8>>>(rows);
  }
  if (which == "wrong-sizeof") {
    double *values;
    cudaMalloc(&values, 32 * sizeof(float));
    halve<<<1, 32>>>(values);
  }
  if (which == "int-overflow") {
    char *bytes;
    cudaMalloc(&bytes, size_t(3) << 30);
    mark_rows<<<3, 1>>>(bytes, 1 << 30);
  }
  cudaDeviceSynchronize();
  cudaFree(ints);
  puts(is_right ? "ok" : "wrong");
  return !is_right;
}
