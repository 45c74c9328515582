// Kernels that have no PTX. The simulated GPU hides that of the ones named `closed_*`, and tests/gpu/check builds this
// without any. `check` there says what the marks mean.
#include <cassert>
#include <cstdio>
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
__global__ void open_add(int *cell) { atomicAdd(cell, 1); }

int *cells, *flag;
cudaStream_t first, second;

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

bool run(std::string scenario) {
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
    // options of stuck: --kernel-timeout 2s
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
  if (scenario == "refused_call") {
    return cudaFuncSetAttribute(closed_add, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20) != cudaSuccess;
  }
  return false;
}

int main(int, char **arguments) {
  cudaMalloc(&cells, 4 * sizeof(int));
  cudaMemset(cells, 0, 4 * sizeof(int));
  cudaMallocHost(&flag, sizeof(int));
  *flag = 0;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  puts(run(arguments[1]) ? "ok" : "wrong");
  if (arguments[1] != std::string("never_waits") && !cudaPeekAtLastError()) cudaFree(cells), cudaFreeHost(flag);
}
