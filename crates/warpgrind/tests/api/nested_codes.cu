// Prints the codes of calls in device code, and of calls on graphs with conditional nodes, under misuse.
#include <cstdio>
#include <cuda_runtime.h>

#define SHOW(call) printf("%s -> %d\n", #call, (int)(call)), cudaGetLastError()
#define LAUNCH(...) (child<<<__VA_ARGS__>>>(), printf("<<<%s>>> -> %d\n", #__VA_ARGS__, (int)cudaGetLastError()))

__global__ void child() {}

__global__ void parent() {
  cudaStream_t stream, other;
  cudaEvent_t event, timed;
  int value;
  void *block;
  SHOW(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  SHOW(cudaStreamCreateWithFlags(&other, cudaStreamDefault));
  SHOW(cudaStreamCreateWithFlags(&other, 3));
  SHOW(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  SHOW(cudaEventCreateWithFlags(&timed, cudaEventDefault));
  SHOW(cudaEventCreateWithFlags(&timed, cudaEventDisableTiming | cudaEventBlockingSync));
  SHOW(cudaStreamWaitEvent(stream, event, 0));
  SHOW(cudaEventRecord(event, stream));
  SHOW(cudaEventRecord(event, cudaStreamTailLaunch));
  SHOW(cudaEventRecord(event, cudaStreamFireAndForget));
  SHOW(cudaStreamWaitEvent(cudaStreamTailLaunch, event, 0));
  SHOW(cudaStreamWaitEvent(cudaStreamFireAndForget, event, 0));
  SHOW(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 99));
  SHOW(cudaDeviceGetAttribute(&value, cudaDeviceAttr(9999), 0));
  SHOW(cudaMalloc(&block, 0));
  SHOW(cudaMalloc(&block, 1ull << 40));
  SHOW(cudaFree(nullptr));
  LAUNCH(1, 1);
  LAUNCH(0, 1);
  LAUNCH(1, 0);
  LAUNCH(1, 1025);
  LAUNCH(1, dim3(1, 1, 65));
  LAUNCH(dim3(1, 65536), 1);
  LAUNCH(1, 1, 48 << 10);
  LAUNCH(1, 1, 1 << 20);
  LAUNCH(1, 1, 0, cudaStreamPerThread);
  SHOW(cudaEventDestroy(event));
  SHOW(cudaStreamDestroy(stream));
}

static cudaGraph_t fresh() {
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
  return graph;
}

static cudaGraphConditionalHandle condition(cudaGraph_t graph) {
  cudaGraphConditionalHandle handle;
  cudaGraphConditionalHandleCreate(&handle, graph, 0, cudaGraphCondAssignDefault);
  return handle;
}

static cudaGraph_t body;

static cudaError_t add(cudaGraph_t graph, cudaGraphConditionalHandle handle, int type, unsigned size) {
  cudaGraphNode_t node;
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  parameters.conditional = {handle, cudaGraphConditionalNodeType(type), size};
  cudaError_t code = cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters);
  if (code == cudaSuccess) body = parameters.conditional.phGraph_out[0];
  return code;
}

static cudaError_t add_fresh(int type, unsigned size) {
  cudaGraph_t graph = fresh();
  return add(graph, condition(graph), type, size);
}

static cudaGraph_t with_if() {
  cudaGraph_t graph = fresh();
  add(graph, condition(graph), cudaGraphCondTypeIf, 1);
  return graph;
}

static void graphs() {
  cudaGraph_t graph = fresh(), copy;
  cudaGraphConditionalHandle handle;
  cudaGraphExec_t first, second;
  cudaGraphNode_t node;
  cudaEvent_t event;
  cudaHostNodeParams host = {[](void *) {}};
  cudaEventCreate(&event);
  SHOW(cudaGraphConditionalHandleCreate(&handle, nullptr, 0, 0));
  SHOW(cudaGraphConditionalHandleCreate(nullptr, fresh(), 0, 0));
  SHOW(cudaGraphConditionalHandleCreate(&handle, fresh(), 0, 2));
  SHOW(add_fresh(cudaGraphCondTypeIf, 0));
  SHOW(add_fresh(cudaGraphCondTypeIf, 3));
  SHOW(add_fresh(cudaGraphCondTypeWhile, 2));
  SHOW(add_fresh(cudaGraphCondTypeSwitch, 0));
  SHOW(add(fresh(), condition(fresh()), cudaGraphCondTypeIf, 1));
  SHOW(add(graph, handle = condition(graph), cudaGraphCondTypeIf, 1));
  SHOW(add(graph, handle, cudaGraphCondTypeIf, 1));
  SHOW((condition(graph = fresh()), cudaGraphInstantiate(&first, graph)));
  SHOW(cudaGraphClone(&copy, with_if()));
  SHOW(cudaGraphAddChildGraphNode(&node, fresh(), nullptr, 0, with_if()));
  SHOW(cudaGraphInstantiate(&first, graph = with_if()));
  SHOW(cudaGraphInstantiate(&second, graph));
  SHOW(cudaGraphExecDestroy(first));
  SHOW(cudaGraphInstantiate(&second, graph));
  SHOW(cudaGraphAddHostNode(&node, (graph = with_if(), body), nullptr, 0, &host));
  SHOW(cudaGraphInstantiate(&second, graph));
  SHOW(cudaGraphAddEventRecordNode(&node, (graph = with_if(), body), nullptr, 0, event));
  SHOW(cudaGraphInstantiate(&second, graph));
  SHOW(cudaGraphInstantiate(&second, (with_if(), body)));
  SHOW(cudaGraphClone(&copy, (with_if(), body)));
  SHOW(cudaGraphDestroy((with_if(), body)));
}

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  parent<<<1, 1>>>();
  SHOW(cudaDeviceSynchronize());
  graphs();
}
