// Kernels that have no PTX. The simulated GPU hides that of the ones named `closed_*`, and tests/gpu/check builds this
// without any. `check` there says what the marks mean.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <dlfcn.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

__global__ void closed_add(int *cell) { atomicAdd(cell, 1); }
__global__ void closed_spin(volatile int *flag) { while (!*flag && clock64() != 1) {} }
__global__ void closed_pick(int *cells, int index) {
  assert(index < 4);
  cells[index] = 1;
}
__global__ void closed_dependent(int *cell) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  ++*cell;
}
__global__ void open_add(int *cell) { atomicAdd(cell, 1); }

int *cells, *flag;
cudaStream_t first, second;

void allocate() {
  cudaMalloc(&cells, 4 * sizeof(int));
  cudaMemset(cells, 0, 4 * sizeof(int));
  cudaMallocHost(&flag, sizeof(int));
  *flag = 0;
}

void add(int times, cudaStream_t stream = 0) {
  for (int i = 0; i < times; i++) closed_add<<<1, 1, 0, stream>>>(cells);
}

bool sums_to(int expected) {
  int sum = 0;
  return !cudaDeviceSynchronize() && !cudaMemcpy(&sum, cells, sizeof sum, cudaMemcpyDeviceToHost) && sum == expected;
}

bool fails() { return cudaDeviceSynchronize() != cudaSuccess; }

cudaGraphExec_t graph_of(int *cell) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  add(2, first);
  closed_add<<<1, 1, 0, first>>>(cell);
  cudaStreamEndCapture(first, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  return executable;
}

// Does what the observer of PyTorch's operations does, for one that uses every other cell from `cell` on.
void observed(const char *name, uint64_t role, int *cell, cudaStream_t stream) {
  auto number = (uint64_t (*)(const char *))dlsym(RTLD_DEFAULT, "warpgrind_number_name");
  uint64_t words[] = {number(name), 0, uint64_t(stream), role, number("self"), number("int32"), 4, uint64_t(cell), 0, 0, 1, 2, 2};
  ((bool (*)())dlsym(RTLD_DEFAULT, "warpgrind_begin_observed"))();
  closed_add<<<1, 1, 0, stream>>>(cell);
  if (((bool (*)())dlsym(RTLD_DEFAULT, "warpgrind_end_observed"))())
    ((void (*)(uint64_t *, size_t))dlsym(RTLD_DEFAULT, "warpgrind_add_observed"))(words, sizeof words);
}

bool run_operations(std::string scenario) {
  const uint64_t USES = 1, WRITES = 4;
  observed("aten::fill_", WRITES, cells, first);
  // A later operation must not hide it.
  observed("aten::sum", USES, cells, first);
  if (scenario == "operations_ordered") cudaStreamSynchronize(first);
  if (scenario == "operations_and_copy") cudaMemcpyAsync(flag, cells + 2, 4, cudaMemcpyDeviceToHost, second);
  else observed("aten::mul", USES, scenario == "operations_interleaved" ? cells + 1 : cells, second);
  return !cudaDeviceSynchronize();
}

bool run(std::string scenario) {
  if (scenario.find("operations") == 0) return run_operations(scenario);
  if (scenario == "one_of_many") {
    add(100);
    closed_add<<<1, 1>>>(nullptr); // one_of_many: invalid-pointer
    add(100);
    return fails();
  }
  if (scenario == "assertion") {
    closed_pick<<<1, 1>>>(cells, 1);
    open_add<<<1, 1>>>(cells);
    closed_pick<<<1, 3>>>(cells, 4); // assertion: assert
    closed_pick<<<1, 1>>>(cells, 2);
    return fails();
  }
  if (scenario == "never_waits") {
    closed_pick<<<1, 1>>>(cells, 4); // never_waits: assert
    return true;
  }
  if (scenario == "behind_an_event") {
    cudaEvent_t event;
    cudaEventCreate(&event);
    add(1, second);
    cudaStreamSynchronize(second);
    closed_add<<<1, 1, 0, first>>>(nullptr); // behind_an_event: invalid-pointer
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event);
    add(1, second);
    return fails();
  }
  if (scenario == "two_streams") {
    // The driver loads a kernel only while the device is idle.
    add(1);
    cudaDeviceSynchronize();
    closed_spin<<<1, 1, 0, first>>>(flag); // the other unfinished launch
    usleep(50000);
    closed_add<<<1, 1, 0, second>>>(nullptr); // two_streams: invalid-pointer
    return cudaStreamSynchronize(second) != cudaSuccess;
  }
  if (scenario == "in_graph") {
    cudaGraphExec_t graph = graph_of(nullptr);
    add(3, first);
    cudaGraphLaunch(graph, first); // in_graph: invalid-pointer
    add(3, first);
    return fails();
  }
  if (scenario == "stuck") {
    add(5);
    closed_spin<<<1, 1>>>(flag); // the stuck launch
    puts("launched"), fflush(stdout);
    add(5);
    return !cudaDeviceSynchronize();
  }
  // clean: replayed, threads, short_lived_streams, forks, released_late
  if (scenario == "replayed") {
    cudaGraphExec_t graph = graph_of(cells);
    for (int i = 0; i < 4; i++) cudaGraphLaunch(graph, first), add(1, first);
    return sums_to(16);
  }
  if (scenario == "threads") {
    std::vector<std::thread> threads;
    for (cudaStream_t stream : {first, first, cudaStreamPerThread, cudaStreamPerThread, cudaStream_t()})
      threads.emplace_back(add, 50, stream);
    for (auto &thread : threads) thread.join();
    return sums_to(250);
  }
  if (scenario == "short_lived_streams") {
    for (int i = 0; i < 5000; i++) cudaStreamCreate(&first), add(1, first), cudaStreamDestroy(first);
    return sums_to(5000);
  }
  if (scenario == "forks") {
    add(10);
    int status = 1;
    if (fork() == 0) _exit(0);
    wait(&status), add(10);
    return status == 0 && sums_to(20);
  }
  if (scenario == "released_late") {
    add(1);
    cudaDeviceSynchronize();
    closed_spin<<<1, 1>>>(flag);
    add(900);
    *(volatile int *)flag = 1;
    return sums_to(901);
  }
  // The simulated GPU lacks the calls of these two.
  // clean: dependent_launches, second_context
  if (scenario == "dependent_launches") {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {1, 1, 0, first, &early, 1};
    for (int i = 0; i < 500; i++) cudaLaunchKernelEx(&configuration, closed_dependent, cells);
    return sums_to(500);
  }
  if (scenario == "second_context") {
    add(5);
    cudaFree(cells), cudaFreeHost(flag), cudaDeviceReset(), allocate();
    add(7);
    return sums_to(7);
  }
  if (scenario == "refused_call") {
    return cudaFuncSetAttribute(closed_add, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20) != cudaSuccess;
  }
  return false;
}

int main(int, char **arguments) {
  allocate();
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  puts(run(arguments[1]) ? "ok" : "wrong");
  if (arguments[1] != std::string("never_waits") && !cudaPeekAtLastError()) cudaFree(cells), cudaFreeHost(flag);
}
