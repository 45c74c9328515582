// The reference for the times of `warpgrind profile --backend gpu`. Bare, it prints what each kernel adds to a stream of
// launches that run back to back. With an argument it waits after each launch instead, which is the hard case for a profiler.
#include <cstdio>

constexpr int LAUNCHES = 200;

__global__ void empty(float *) {}

template <int CYCLES> __global__ void spin(float *) {
  for (long long start = clock64(); clock64() - start < CYCLES;) {}
}

template <int BLOCKS> __global__ void scale(float *values) { values[blockIdx.x * 256 + threadIdx.x] *= 0.5f; }

int main(int argc, char **) {
  struct { const char *name; void (*kernel)(float *); int blocks; } all[] = {
      {"empty", empty, 1},           {"spin<4000>", spin<4000>, 1},      {"spin<20000>", spin<20000>, 1},
      {"scale<256>", scale<256>, 256}, {"scale<8192>", scale<8192>, 8192}, {"scale<262144>", scale<262144>, 262144}};
  float *values, milliseconds;
  cudaEvent_t start, end;
  cudaMalloc(&values, 262144 * 256 * sizeof(float)), cudaMemset(values, 0, 262144 * 256 * sizeof(float));
  cudaEventCreate(&start), cudaEventCreate(&end);
  for (auto [name, kernel, blocks] : all) {
    kernel<<<blocks, 256>>>(values);
    // It holds the stream up until all launches are queued.
    if (argc == 1) spin<40000000><<<1, 1>>>(values);
    cudaEventRecord(start);
    for (int launch = 0; launch < LAUNCHES; launch++) {
      kernel<<<blocks, 256>>>(values);
      if (argc > 1) cudaDeviceSynchronize();
    }
    cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&milliseconds, start, end);
    printf("%s: %.2f us\n", name, 1000 * milliseconds / LAUNCHES);
  }
  return cudaFree(values);
}
