// Crosses the caps on what the host's side remembers and searches. Usage: host_limits SCENARIO NUMBER
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

__global__ void wait_for(volatile int *flag) {
  while (!*flag) {}
}

// Overwrites the stale pointers that earlier calls have left on the stack.
__attribute__((noinline)) void wipe_stack() {
  volatile char area[1 << 16];
  for (auto &byte : area) byte = 0;
}

__attribute__((noinline)) void allocate_and_drop() {
  void *memory;
  cudaMalloc(&memory, 64);
}

// Each depth is another call stack, and so another place that allocates.
__attribute__((noinline)) void lose(int depth, int count) {
  if (depth > 0) return lose(depth - 1, count);
  for (int i = 0; i < count; i++) allocate_and_drop(), wipe_stack();
}

// Each of the first places loses one allocation, which is no error but takes a search of all memory.
void leak_after_searches(int searches) {
  std::vector<char> data(64 << 20, 1);
  for (int depth = 0; depth < searches; depth++) lose(depth, 2);
  lose(0, 6);
}

// Copies from inside a buffer whose words look like the headers of short blocks.
void copy_rows(int count, bool headers_form_a_chain) {
  std::vector<int64_t> words(4096);
  for (size_t i = 0; i < words.size(); i++) words[i] = headers_form_a_chain ? 33 : i;
  void *device;
  cudaMalloc(&device, 16384);
  for (int i = 0; i < count; i++) cudaMemcpy(device, &words[34 + 16 * i], 16384, cudaMemcpyHostToDevice);
  cudaFree(device);
}

void copy_short_buffer() {
  void *device, *host = calloc(1, 100);
  cudaMalloc(&device, 400);
  cudaMemcpy(device, host, 400, cudaMemcpyHostToDevice);
}

void free_twice(int frees_between, bool is_buggy) {
  void *first, *other;
  cudaMalloc(&first, 64), cudaFree(first);
  for (int i = 0; i < frees_between; i++) cudaMalloc(&other, 64), cudaFree(other);
  if (is_buggy) cudaFree(first);
}

void record_destroyed_event(int destroys_between) {
  cudaEvent_t first, other;
  cudaEventCreate(&first), cudaEventDestroy(first);
  for (int i = 0; i < destroys_between; i++) cudaEventCreate(&other), cudaEventDestroy(other);
  cudaEventRecord(first);
}

void exit_during_launch() {
  int *flag;
  cudaMallocHost(&flag, sizeof *flag);
  *flag = 0;
  wait_for<<<1, 1>>>(flag);
}

int main(int, char **argv) {
  std::string scenario = argv[1];
  int number = atoi(argv[2]);
  if (scenario == "leak") leak_after_searches(number);
  if (scenario == "false-headers") copy_rows(number, true);
  if (scenario == "counting-words") copy_rows(number, false);
  if (scenario == "short-after-counting-words") copy_rows(number, false), copy_short_buffer();
  if (scenario == "frees") free_twice(number, false);
  if (scenario == "double-free") free_twice(number, true);
  if (scenario == "destroyed-event") record_destroyed_event(number);
  if (scenario == "left-running") exit_during_launch();
  puts("ok");
}
