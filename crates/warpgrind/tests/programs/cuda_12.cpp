// Built against CUDA 12's headers and runtime. It uses what differs from 13's, and makes one launch that is refused.
// It printed "ok" on an H100.
#include <cstdio>
#include <cuda_runtime_api.h>

static const char CODE[] = R"(.version 7.0
.target sm_52
.address_size 64
.visible .entry store(.param .u64 out) { .reg .b64 %p; ld.param.u64 %p, [out]; st.u32 [%p], 42; ret; })";

int main() {
  int version, *value;
  cudaDeviceProp device;
  cudaLibrary_t library;
  cudaKernel_t kernel;
  void *arguments[] = {&value};
  bool ok = !cudaRuntimeGetVersion(&version) && version / 1000 == 12 && !cudaGetDeviceProperties(&device, 0);
  ok &= device.clockRate == 1980000 && device.multiProcessorCount == 132 && device.memoryClockRate == 2619000;
  ok &= device.sharedMemPerBlockOptin == 232448 && device.clusterLaunch == 1;
  ok &= !cudaMallocManaged((void **)&value, sizeof *value) && !cudaMemPrefetchAsync(value, sizeof *value, 0, nullptr);
  ok &= !cudaMemAdvise(value, sizeof *value, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId);
  ok &= !cudaLibraryLoadData(&library, CODE, nullptr, nullptr, 0, nullptr, nullptr, 0);
  ok &= !cudaLibraryGetKernel(&kernel, library, "store") && !cudaLaunchKernel(kernel, 1, 1, arguments, 0, nullptr);
  ok &= !cudaThreadSynchronize() && *value == 42;
  ok &= cudaLaunchKernel(kernel, 1, 2000, arguments, 0, nullptr) == cudaErrorInvalidConfiguration;

  cudaGraph_t graph;
  cudaGraphNode_t first, second;
  size_t edges = 0;
  cudaGraphCreate(&graph, 0), cudaGraphAddEmptyNode(&first, graph, nullptr, 0);
  cudaGraphAddEmptyNode(&second, graph, nullptr, 0), cudaGraphAddDependencies(graph, &first, &second, 1);
  ok &= !cudaGraphGetEdges(graph, nullptr, nullptr, &edges) && edges == 1;
  puts(ok && !cudaFree(value) ? "ok" : "wrong");
}
