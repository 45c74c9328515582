// Loops that never end, in several styles, and long ones that do. argv[1] names one.
#include <cstdio>
#include <cstring>

__global__ void empty_loop(int *data) {
  while (data[0] == 0) asm volatile("");
}

// Open addressing in a table that is full.
__global__ void probe(int *table) {
  unsigned slot = threadIdx.x;
  while (table[slot] == 0) slot = (slot * 5 + 1) % 4096;
  table[slot] = 0;
}

__global__ void never_converges(int *data) {
  __shared__ int values[1024];
  values[threadIdx.x] = threadIdx.x;
  do {
    __syncthreads();
    int other = values[(threadIdx.x + values[0]) % 1024];
    __syncthreads();
    values[threadIdx.x] = other | 1;
    __syncthreads();
  } while (values[1] != data[0]);
}

__global__ void steps_over_the_end(int *data, unsigned end) {
  unsigned sum = 0;
  for (unsigned i = 0; i != end; i += 2) sum = sum * 3 + i;
  data[threadIdx.x] = sum;
}

__global__ void keeps_the_lock(int *lock) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
}

__global__ void counts_its_tries(volatile int *data) {
  int tries = 0;
  while (data[0] == 0) tries++;
  data[1 + blockIdx.x * blockDim.x + threadIdx.x] = tries;
}

__global__ void waits_for_too_many(int *data) {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");
  __syncthreads();
  data[threadIdx.x] = 1;
}

__global__ void chatters(int *data) {
  for (int i = 0; data[0] == 0; i++) atomicAdd(data + 1 + (i * 77 + threadIdx.x) % 100, atomicAdd(data + 200, 1));
}

__host__ __device__ unsigned mix(unsigned state, int rounds) {
  for (int i = 0; i < rounds; i++) state = (state ^ state >> 7) * 2654435761u + 1;
  return state;
}
__global__ void long_count(int *data, int rounds) { data[threadIdx.x] = mix(threadIdx.x, rounds); }

__global__ void sleeps(int *data) {
  for (long long start = clock64(); clock64() - start < 4000000000;) {}
  data[0] = 1;
}

int main(int, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  int *data, first = 0, wanted = 1;
  cudaMalloc(&data, 4096 * sizeof(int));
  cudaMemset(data, 0, 4096 * sizeof(int));
  if (is("empty")) empty_loop<<<1, 1>>>(data);
  if (is("probe")) probe<<<2, 256>>>(data);
  if (is("barriers")) never_converges<<<1, 1024>>>(data);
  if (is("overstep")) steps_over_the_end<<<1, 1>>>(data, 7);
  if (is("lock")) keeps_the_lock<<<4, 64>>>(data);
  if (is("tries")) counts_its_tries<<<8, 128>>>(data);
  if (is("count")) waits_for_too_many<<<1, 96>>>(data);
  if (is("atomics")) chatters<<<2, 128>>>(data);
  if (is("long")) long_count<<<1, 256>>>(data, 7000000), wanted = mix(0, 7000000);
  if (is("clock")) sleeps<<<1, 1>>>(data);
  cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
  cudaFree(data);
  puts(first == wanted ? "ok" : "wrong");
  return first != wanted;
}
