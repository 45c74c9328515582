// Meets something that the virtual GPU does not support, prints the status of each call, and goes on.
#include <atomic>
#include <cstdio>
#include <cstring>

// The last threads reach the instruction, after the others have begun to wait for their values.
__global__ void produce(int *out, bool reaches) {
  __shared__ int staged[64];
  int value = 1;
  if (reaches && blockIdx.x == 1 && threadIdx.x >= 32) asm volatile("vmad.u32.u32.u32.shr7 %0, %0, %0, %0;" : "+r"(value));
  staged[threadIdx.x] = value;
  __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x] + 1;
}

__global__ void consume(const int *in, int *count) {
  if (in[threadIdx.x] == 2) atomicAdd(count, 1);
}

int *values, *count;
std::atomic<bool> is_open;

void show(cudaError_t status) { printf("%d ", status); }

void show_count() {
  int result;
  cudaMemset(count, 0, 4);
  consume<<<1, 128>>>(values, count);
  show(cudaMemcpy(&result, count, 4, cudaMemcpyDeviceToHost));
  printf("count=%d ", result);
}

int main(int, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMalloc(&values, 512);
  cudaMalloc(&count, 4);
  if (is("call")) {
    cudaIpcMemHandle_t handle;
    show(cudaIpcGetMemHandle(&handle, values));
    show(cudaIpcGetMemHandle(&handle, count));
  } else if (is("graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    produce<<<2, 64, 0, stream>>>(values, true);
    consume<<<1, 128, 0, stream>>>(nullptr, count);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&exec, graph);
    show(cudaGraphLaunch(exec, stream));
  } else {
    if (is("queued")) cudaLaunchHostFunc(stream, [](void *) { while (!is_open) {} }, nullptr);
    produce<<<2, 64, 0, stream>>>(values, true);
    is_open = true;
  }
  show(cudaGetLastError());
  show(cudaStreamSynchronize(stream));
  show(cudaDeviceSynchronize());
  consume<<<1, 128>>>(values, count);
  if (is("then-bug")) {
    cudaFree(values);
    cudaMalloc(&values, 512);
  } else {
    produce<<<2, 64>>>(values, false);
  }
  show_count();
  cudaFree(values);
  cudaFree(count);
  cudaStreamDestroy(stream);
}
