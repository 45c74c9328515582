// Ways in which a program can go wrong and end. The first argument picks one.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

template <typename T> __global__ void fill(T *out, T value) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void count(int *total) {
  *total += 1;
}

__global__ void draw(int *next, int *winner) {
  if (atomicAdd(next, 1) == 0) *winner = blockIdx.x;
}

template <typename T> static T *allocate(int count) {
  T *memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(memory, 0, count * sizeof(T));
  return memory;
}

static void race() {
  int *total = allocate<int>(1);
  count<<<2, 32>>>(total);
  cudaDeviceSynchronize();
  cudaFree(total);
}

int main(int argc, char **argv) {
  std::string scenario = argc > 1 ? argv[1] : "clean";
  if (scenario == "fork") {
    if (fork() == 0) {
      race();
      _exit(0);
    }
    wait(nullptr);
  }
  int *ints = allocate<int>(64);
  fill<<<1, 64>>>(ints, 1);
  if (scenario == "overrun") fill<<<1, 65>>>(ints, 2);
  if (scenario == "instances") {
    float *floats = allocate<float>(64);
    for (int round = 0; round < 3; round++) fill<<<1, 66>>>(ints, 2);
    fill<<<1, 66>>>(floats, 2.0f);
    cudaFree(floats);
  }
  if (scenario == "held") allocate<char>(100);
  if (scenario == "race" || scenario == "crash" || scenario == "_exit" || scenario == "wait") race();
  if (scenario == "crash") raise(SIGSEGV);
  if (scenario == "_exit") _exit(3);
  if (scenario == "wait") {
    puts("waiting");
    fflush(stdout);
    sleep(60);
  }
  if (scenario == "order") {
    int *numbers = allocate<int>(2), winner;
    draw<<<8, 1>>>(numbers, numbers + 1);
    cudaMemcpy(&winner, numbers + 1, sizeof winner, cudaMemcpyDeviceToHost);
    cudaFree(numbers);
    if (winner != 0) return 1;
  }
  cudaDeviceSynchronize();
  cudaFree(ints);
  puts("ok");
}
