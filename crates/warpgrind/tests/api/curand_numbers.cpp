// Prints numbers that cuRAND's host API puts in device memory. Usage: curand_numbers SCENARIO
#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>
#include <curand.h>
#include <vector>

static const size_t COUNT = 10000;
static void *numbers;

template <class T> static std::vector<T> download() {
  std::vector<T> host(COUNT);
  cudaMemcpy(host.data(), numbers, COUNT * sizeof(T), cudaMemcpyDeviceToHost);
  return host;
}

template <class T> static void exactly(const char *name, curandStatus_t status) {
  unsigned long long hash = 0;
  for (T value : download<T>()) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    hash = hash * 1000003 + bits;
  }
  printf("  %s %d %016llx\n", name, status, status ? 0 : hash);
}

// These pass through logarithms and sines, whose last bits differ between a CPU and a GPU.
template <class T> static void roughly(const char *name, curandStatus_t status) {
  std::vector<T> host = download<T>();
  printf("  %s %d %.3f %.3f %.3f\n", name, status, (double)host[0], (double)host[4097], (double)host[COUNT - 1]);
}

static void generators() {
  // MT19937 (142) is left out: cuRAND takes 15 s to seed it on a CPU.
  for (int type : {100, 101, 121, 141, 161, 200, 201, 202, 203, 204}) {
    curandGenerator_t generator;
    printf("type %d: %d\n", type, curandCreateGenerator(&generator, (curandRngType_t)type));
    printf("  seed %d", curandSetPseudoRandomGeneratorSeed(generator, 1234));
    printf(" dimensions %d", curandSetQuasiRandomGeneratorDimensions(generator, 2));
    printf(" offset %d\n", curandSetGeneratorOffset(generator, 6));
    exactly<unsigned>("bits", curandGenerate(generator, (unsigned *)numbers, COUNT));
    exactly<unsigned long long>("long bits", curandGenerateLongLong(generator, (unsigned long long *)numbers, COUNT));
    exactly<float>("uniform", curandGenerateUniform(generator, (float *)numbers, COUNT));
    exactly<double>("uniform double", curandGenerateUniformDouble(generator, (double *)numbers, COUNT));
    roughly<float>("normal", curandGenerateNormal(generator, (float *)numbers, COUNT, 1, 2));
    roughly<double>("normal double", curandGenerateNormalDouble(generator, (double *)numbers, COUNT, 1, 2));
    roughly<float>("log-normal", curandGenerateLogNormal(generator, (float *)numbers, COUNT, 0, 0.5f));
    roughly<unsigned>("poisson", curandGeneratePoisson(generator, (unsigned *)numbers, COUNT, 20));
    printf("  odd count %d\n", curandGenerateNormal(generator, (float *)numbers, 3, 0, 1));
    curandDestroyGenerator(generator);
  }
}

int main(int argc, char **argv) {
  cudaMalloc(&numbers, COUNT * 8), cudaMemset(numbers, 0, COUNT * 8);
#define SCENARIO(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), cudaFree(numbers);
  SCENARIO(generators)
  return 2;
}
