// Dynamic parallelism. The first argument names a scenario, and a second one asks for it without its bug.
#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>

constexpr int N = 128;

__global__ void add(int *data, int amount) { data[threadIdx.x] += amount; }
__global__ void times(int *data, int factor) { data[threadIdx.x] *= factor; }

// Each scenario finds 1 in all of `data`, and leaves this there.
constexpr int EXPECTED = 12;

__global__ void one_stream(int *data, bool) {
  if (threadIdx.x != 0) return;
  add<<<1, N>>>(data, 3);
  times<<<1, N>>>(data, 3);
}

__global__ void missing_barrier(int *data, bool is_fixed) {
  data[threadIdx.x] = 4;
  if (is_fixed) __syncthreads();
  if (threadIdx.x == 0) times<<<1, N>>>(data, 3);
}

__global__ void own_elements(int *data, bool is_fixed) {
  if (is_fixed) data[threadIdx.x] = 4;
  times<<<1, 1, 0, cudaStreamFireAndForget>>>(data + threadIdx.x, 3);
  if (!is_fixed) data[threadIdx.x] = 4;
}

__global__ void own_warp(int *data, bool is_fixed) {
  data[threadIdx.x] = 4;
  __syncwarp();
  if (threadIdx.x % 32 == 0) times<<<1, 32>>>(data + (is_fixed ? threadIdx.x : threadIdx.x ^ 32), 3);
}

__device__ unsigned finished;

__global__ void blocks(int *data, bool is_fixed) {
  data[blockIdx.x] = 4;
  if (is_fixed) __threadfence();
  if (atomicAdd(&finished, 1) == N - 1) times<<<1, N>>>(data, 3);
}

__global__ void last_block(int *data, bool is_fixed) {
  if (threadIdx.x == 0) blocks<<<N, 1>>>(data, is_fixed);
}

__global__ void events(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  cudaStream_t first, second;
  cudaEvent_t added;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&added, cudaEventDisableTiming);
  add<<<1, N, 0, first>>>(data, 3);
  cudaEventRecord(added, first);
  if (is_fixed) cudaStreamWaitEvent(second, added, 0);
  times<<<1, N, 0, second>>>(data, 3);
  cudaEventDestroy(added);
  cudaStreamDestroy(first);
  cudaStreamDestroy(second);
}

__global__ void add_later(int *data) { add<<<1, N, 0, cudaStreamFireAndForget>>>(data, 2); }

// Tail launches run in their order, after all else, whenever they were made.
__global__ void tail(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  times<<<1, N, 0, is_fixed ? cudaStreamTailLaunch : cudaStreamFireAndForget>>>(data, 3);
  add<<<1, N, 0, cudaStreamTailLaunch>>>(data, 3);
  add_later<<<1, 1, 0, cudaStreamFireAndForget>>>(data);
}

__global__ void grandchild(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  if (is_fixed) data[5] = 1;
  one_stream<<<1, 1>>>(data, true);
  if (!is_fixed) data[5] = 1;
}

__global__ void count_down(int *data, int left) {
  if (left > 0) count_down<<<1, 1, 0, cudaStreamTailLaunch>>>(data, left - 1);
  else add<<<1, N>>>(data, 11);
}

__global__ void long_chain(int *data, bool) {
  if (threadIdx.x == 0) count_down<<<1, 1>>>(data, 2500);
}

__global__ void halves(int *data, int count, int spare) {
  if (count == 16) return add<<<1, count + spare>>>(data, 11);
  halves<<<1, 1>>>(data, count / 2, 0);
  halves<<<1, 1>>>(data + count / 2, count / 2, spare);
}

__global__ void overrun(int *data, bool is_fixed) {
  if (threadIdx.x == 0) halves<<<1, 1>>>(data, N, !is_fixed);
}

__global__ void release(int *block) { cudaFree(block); }

__global__ void transfers(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  int *spare;
  cudaMalloc(&spare, N * sizeof(int));
  cudaMemsetAsync(spare, 0, N * sizeof(int));
  add<<<1, N>>>(spare, 12);
  cudaMemcpyAsync(data, spare, (N + !is_fixed) * sizeof(int), cudaMemcpyDeviceToDevice);
  release<<<1, 1>>>(spare);
}

__global__ void large_block(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  add<<<1, is_fixed ? N : 2048>>>(data, 11);
  cudaError_t peeked = cudaPeekAtLastError(), taken = cudaGetLastError();
  printf("%d %s %d\n", peeked, cudaGetErrorName(taken), cudaGetLastError());
}

__global__ void use_stream(int *data, cudaStream_t stream) { add<<<1, N, 0, stream>>>(data, 11); }

__global__ void foreign_stream(int *data, bool is_fixed) {
  if (threadIdx.x != 0) return;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  use_stream<<<1, 1, 0, stream>>>(data, is_fixed ? 0 : stream);
}

__global__ void queries(int *data, bool) {
  int device, count, warp;
  cudaGetDevice(&device);
  cudaGetDeviceCount(&count);
  cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, device);
  data[threadIdx.x] = device + count + warp - 21;
}

__global__ void polls(int *data, bool) {
  if (threadIdx.x == 0) add<<<1, N>>>(data, 11);
  while (*(volatile int *)data == 1) {}
}

__global__ void unserved(int *data, bool) { cudaRuntimeGetVersion(data); }

__global__ void bottomless(int *data, bool) {
  if (threadIdx.x == 0) bottomless<<<1, 1>>>(data, false);
}

int main(int count, char **arguments) {
  int *data, values[N];
  cudaMalloc(&data, sizeof values);
  for (int &value : values) value = 1;
  cudaMemcpy(data, values, sizeof values, cudaMemcpyHostToDevice);
  bool is_fixed = count > 2;
#define RUN(name) if (!strcmp(arguments[1], #name)) name<<<1, N>>>(data, is_fixed)
  RUN(one_stream); RUN(missing_barrier); RUN(own_elements); RUN(own_warp); RUN(last_block); RUN(events); RUN(tail);
  RUN(grandchild); RUN(long_chain); RUN(overrun); RUN(transfers); RUN(large_block); RUN(foreign_stream); RUN(queries);
  RUN(polls); RUN(unserved); RUN(bottomless);
  if (!strcmp(arguments[1], "host_stream")) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    one_stream<<<1, 1, 0, stream>>>(data, true);
    if (is_fixed) cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  cudaMemcpy(values, data, sizeof values, cudaMemcpyDeviceToHost);
  cudaFree(data);
  for (int value : values)
    if (value != EXPECTED) return printf("%d is wrong\n", value), 1;
  puts("ok");
}
