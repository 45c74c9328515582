// Races with work that is large, or that lies far back in its stream. Usage: late_streams SCENARIO [fixed]
#include <cstdio>
#include <cstring>
#include <dlfcn.h>

const int N = 1 << 20, STEPS = 2000;

__global__ void set(int *out, int stride) { out[(blockIdx.x * blockDim.x + threadIdx.x) * stride] = 1; }

static cudaStream_t new_stream() {
  cudaStream_t stream;
#ifdef BY_NAME
  ((decltype(&cudaStreamCreateWithFlags))dlsym(RTLD_DEFAULT, "cudaStreamCreateWithFlags"))(&stream, cudaStreamNonBlocking);
#else
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
#endif
  return stream;
}

int main(int argc, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  int *data, *other;
  cudaMalloc(&data, N * sizeof(int)), cudaMalloc(&other, sizeof(int));
  int *contested = data;
  if (is("large")) set<<<N / 256, 256>>>(data, 1), contested += N / 3;
  if (is("late")) contested += STEPS - 1;
  for (int step = 0; step < STEPS; step++) {
    if (is("late")) set<<<1, 1>>>(step == STEPS - 1 ? contested : other, 1);
    if (is("slices")) set<<<1, 32>>>(data + 32 * step, 1);
    if (is("streams")) set<<<1, 32, 0, new_stream()>>>(data + 32 * (STEPS - 1 - step), 1);
    if (is("repeats")) set<<<1, 2>>>(data + (step > 0), 5000);
    if (is("columns")) set<<<1, 2>>>(data + step, 5000);
  }
  if (argc > 2) cudaDeviceSynchronize();
  set<<<1, 1, 0, new_stream()>>>(contested, 1);
  if (cudaFree(data) || cudaFree(other)) return 1;
  puts("ok");
}
