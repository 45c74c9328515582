// Loads generated PTX, and repeats calls whose cost must not add up. Usage: loading SCENARIO
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <malloc.h>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) \
  if (call) printf("line %d failed\n", __LINE__), exit(1)

const std::string HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n";
CUcontext context;
CUdeviceptr words;

std::string kernel(const std::string &name, const std::string &body) {
  return ".visible .entry " + name + "(.param .u64 p) { .reg .b64 %a; .reg .pred %p; ld.param.u64 %a, [p];\n" + body + "}\n";
}

const std::string STORE = kernel("store", "st.global.u32 [%a], 7;");

CUmodule load(const std::string &kernels) {
  CUmodule module;
  CHECK(cuModuleLoadData(&module, (HEADER + kernels).c_str()));
  return module;
}

void launch(CUmodule module, const std::string &name, CUdeviceptr word, CUstream stream = nullptr) {
  CUfunction function;
  void *arguments[] = {&word};
  CHECK(cuModuleGetFunction(&function, module, name.c_str()));
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
}

bool was_stored(CUdeviceptr word) {
  int value = 0;
  CHECK(cuMemcpyDtoH(&value, word, sizeof value));
  return value == 7;
}

// The checker's own memory comes from the program's heap.
template <class Step> size_t bytes_kept_by_each(Step step) {
  auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  for (int i = 0; i < 100; i++) step();
  size_t before = in_use();
  for (int i = 0; i < 2000; i++) step();
  return in_use() > before ? (in_use() - before) / 2000 : 0;
}

// A freed allocation is remembered by its description, up to a cap. Nothing else may remain.
bool pool_loop_keeps_little() {
  CUmodule module = load(STORE);
  CUstream stream;
  CHECK(cuStreamCreate(&stream, 0));
  return 1024 > bytes_kept_by_each([&] {
    CUdeviceptr word;
    CHECK(cuMemAllocAsync(&word, 4, stream));
    launch(module, "store", word, stream);
    CHECK(cuMemFreeAsync(word, stream));
  });
}

bool unloading_keeps_nothing() {
  return 64 > bytes_kept_by_each([] {
    CUmodule module = load(STORE);
    launch(module, "store", words);
    CHECK(cuCtxSynchronize() || cuModuleUnload(module));
  });
}

// Threads ask for the same kernels at once, while those are still being parsed.
bool threads_load_together() {
  std::string kernels;
  for (int i = 0; i < 200; i++) kernels += kernel("k" + std::to_string(i), "st.global.u32 [%a], 7;");
  CUmodule module = load(kernels);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; thread++) {
    threads.emplace_back([=] {
      CHECK(cuCtxSetCurrent(context));
      for (int i = 0; i < 200; i++) launch(module, "k" + std::to_string(i), words + 4 * thread);
    });
  }
  for (auto &thread : threads) thread.join();
  return was_stored(words) && was_stored(words + 28);
}

// Runs one kernel of a module that also holds one that is broken and one that is too large.
bool runs_beside_others(const std::string &name) {
  std::string guarded;
  for (int i = 0; i < 1400000; i++) guarded += "@%p exit;\n";
  launch(load(kernel("broken", "st.global.u32 [%a] 7;") + kernel("large", guarded) + STORE), name, words);
  return was_stored(words);
}

int main(int, char **argv) {
  std::string scenario = argv[1];
  CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc(&words, 32));
  bool is_right = scenario == "pool-loop" ? pool_loop_keeps_little()
                  : scenario == "unloading" ? unloading_keeps_nothing()
                  : scenario == "threads"   ? threads_load_together()
                                            : runs_beside_others(scenario);
  CHECK(cuMemFree(words));
  puts(is_right ? "ok" : "wrong");
}
