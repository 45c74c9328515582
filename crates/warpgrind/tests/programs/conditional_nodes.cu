// Conditional nodes of graphs. The first argument names a scenario, and a second one asks for it without its bug.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <string>

#define EXPECT(condition) if (!(condition)) printf("line %d is wrong\n", __LINE__), exit(1)

using Condition = cudaGraphConditionalHandle;

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }
__global__ void set(Condition condition, const int *value) { cudaGraphSetConditional(condition, *value); }
__global__ void count_down(Condition condition, int *left) { cudaGraphSetConditional(condition, --*left); }
__global__ void follow(Condition condition, volatile int *flag) { cudaGraphSetConditional(condition, !*flag); }

static int *number, *control;
static cudaStream_t stream;

// Appends nodes to a graph, each after the one before unless `last` is cleared.
struct Chain {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t last = nullptr;

  static Chain fresh() {
    Chain chain;
    cudaGraphCreate(&chain.graph, 0);
    return chain;
  }

  Condition condition(unsigned value, unsigned flags = cudaGraphCondAssignDefault) {
    Condition handle;
    cudaGraphConditionalHandleCreate(&handle, graph, value, flags);
    return handle;
  }

  void add(cudaGraphNodeParams &node) {
    cudaGraphNode_t before = last;
    EXPECT(cudaGraphAddNode(&last, graph, &before, nullptr, before != nullptr, &node) == cudaSuccess);
  }

  template <class... T> void kernel(void (*function)(T...), T... values) {
    void *arguments[] = {&values...};
    cudaGraphNodeParams node = {cudaGraphNodeTypeKernel};
    node.kernel.func = (void *)function;
    node.kernel.gridDim = node.kernel.blockDim = dim3(1);
    node.kernel.kernelParams = arguments;
    add(node);
  }

  cudaGraph_t *conditional(Condition handle, cudaGraphConditionalNodeType type, unsigned size) {
    cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
    node.conditional = {handle, type, size};
    add(node);
    return node.conditional.phGraph_out;
  }

  // The graph itself is not needed afterwards.
  cudaGraphExec_t finish() {
    cudaGraphExec_t exec;
    EXPECT(cudaGraphInstantiate(&exec, graph) == cudaSuccess);
    cudaGraphDestroy(graph);
    return exec;
  }
};

static int run(cudaGraphExec_t exec, int input) {
  int result;
  cudaMemsetAsync(number, 0, sizeof(int), stream);
  cudaMemcpyAsync(control, &input, sizeof(int), cudaMemcpyHostToDevice, stream);
  cudaGraphLaunch(exec, stream);
  cudaMemcpyAsync(&result, number, sizeof(int), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  return result;
}

// Body i appends i + 1, and a node after it appends 9.
static Chain branches(cudaGraphConditionalNodeType type, unsigned size) {
  Chain chain = Chain::fresh();
  Condition handle = chain.condition(0, 0);
  chain.kernel(set, handle, (const int *)control);
  cudaGraph_t *bodies = chain.conditional(handle, type, size);
  for (int index = 0; index < (int)size; index++) Chain{bodies[index]}.kernel(append, number, index + 1);
  chain.kernel(append, number, 9);
  return chain;
}

static void choices() {
  cudaGraphExec_t plain = branches(cudaGraphCondTypeIf, 1).finish(), both = branches(cudaGraphCondTypeIf, 2).finish();
  EXPECT(run(plain, 7) == 19 && run(plain, 0) == 9 && run(both, 7) == 19 && run(both, 0) == 29);
  cudaGraphExec_t many = branches(cudaGraphCondTypeSwitch, 3).finish();
  EXPECT(run(many, 0) == 19 && run(many, 2) == 39 && run(many, 3) == 9);
}

// Each round appends the digit, and then 2 if it is not the last.
static Chain loop(int digit, cudaGraphNode_t *appending) {
  Chain chain = Chain::fresh();
  Condition goes_on = chain.condition(1);
  Chain body{*chain.conditional(goes_on, cudaGraphCondTypeWhile, 1)};
  Condition inner = body.condition(0);
  body.kernel(append, number, digit);
  *appending = body.last;
  body.kernel(count_down, goes_on, control);
  body.kernel(set, inner, (const int *)control);
  cudaGraph_t captured = *body.conditional(inner, cudaGraphCondTypeIf, 1);
  cudaStreamBeginCaptureToGraph(stream, captured, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
  append<<<1, 1, 0, stream>>>(number, 2);
  cudaStreamEndCapture(stream, nullptr);
  return chain;
}

static void loops() {
  cudaGraphNode_t appending, other;
  cudaGraphExec_t exec;
  cudaGraphInstantiate(&exec, loop(1, &appending).graph);
  EXPECT(run(exec, 3) == 12121 && run(exec, 1) == 1);
  cudaGraphExecUpdateResultInfo info;
  EXPECT(cudaGraphExecUpdate(exec, loop(5, &other).graph, &info) == cudaSuccess && run(exec, 2) == 525);
  cudaGraphNodeSetEnabled(exec, appending, 0);
  EXPECT(run(exec, 3) == 22);
}

static void ended_by_host() {
  int *flag;
  cudaMallocHost(&flag, sizeof(int));
  *flag = 0;
  Chain chain = Chain::fresh();
  Condition goes_on = chain.condition(1);
  Chain{*chain.conditional(goes_on, cudaGraphCondTypeWhile, 1)}.kernel(follow, goes_on, (volatile int *)flag);
  cudaGraphLaunch(chain.finish(), stream);
  *(volatile int *)flag = 1;
  EXPECT(cudaStreamSynchronize(stream) == cudaSuccess);
  cudaFreeHost(flag);
}

static void abandoned() {
  Chain chain = Chain::fresh();
  chain.conditional(chain.condition(1), cudaGraphCondTypeWhile, 1);
  cudaGraphLaunch(chain.finish(), stream);
  exit(0);
}

static void race(bool is_within_body, bool is_fixed) {
  Chain chain = Chain::fresh();
  Chain body{*chain.conditional(chain.condition(1), cudaGraphCondTypeIf, 1)};
  body.kernel(append, number, 1);
  Chain &second = is_within_body ? body : chain;
  if (!is_fixed) second.last = nullptr;
  second.kernel(append, number, 2);
  EXPECT(run(chain.finish(), 0) == 12);
}

static void unset(bool is_fixed) {
  Chain chain = Chain::fresh();
  chain.conditional(chain.condition(0, is_fixed ? cudaGraphCondAssignDefault : 0), cudaGraphCondTypeIf, 1);
  run(chain.finish(), 0);
}

static void foreign(bool is_fixed) {
  Chain chain = Chain::fresh();
  Condition own = chain.condition(0);
  chain.kernel(set, is_fixed ? own : Chain::fresh().condition(0), (const int *)control);
  chain.conditional(own, cudaGraphCondTypeIf, 1);
  run(chain.finish(), 0);
}

// What the documentation of `cudaGraphNodeTypeConditional` forbids.
static void restrictions() {
  Chain chain = branches(cudaGraphCondTypeIf, 1);
  cudaGraph_t copy;
  cudaGraphExec_t first, second;
  cudaGraphNode_t node;
  EXPECT(cudaGraphClone(&copy, chain.graph) != cudaSuccess);
  EXPECT(cudaGraphAddChildGraphNode(&node, Chain::fresh().graph, nullptr, 0, chain.graph) != cudaSuccess);
  EXPECT(cudaGraphInstantiate(&first, chain.graph) == cudaSuccess);
  EXPECT(cudaGraphInstantiate(&second, chain.graph) != cudaSuccess);
  cudaGraphExecDestroy(first);
  cudaGraphNodeParams two_loops = {cudaGraphNodeTypeConditional};
  two_loops.conditional = {chain.condition(0), cudaGraphCondTypeWhile, 2};
  EXPECT(cudaGraphAddNode(&node, chain.graph, nullptr, nullptr, 0, &two_loops) != cudaSuccess);
  cudaHostNodeParams host = {[](void *) {}};
  cudaGraphAddHostNode(&node, *chain.conditional(two_loops.conditional.handle, cudaGraphCondTypeIf, 1), nullptr, 0, &host);
  EXPECT(cudaGraphInstantiate(&second, chain.graph) != cudaSuccess);
}

int main(int count, char **arguments) {
  std::string name = arguments[1];
  cudaMalloc(&number, sizeof(int));
  cudaMalloc(&control, sizeof(int));
  cudaStreamCreate(&stream);
  if (name == "choices") choices();
  if (name == "loops") loops();
  if (name == "ended_by_host") ended_by_host();
  if (name == "abandoned") abandoned();
  if (name == "race_within") race(true, count > 2);
  if (name == "race_beside") race(false, count > 2);
  if (name == "unset") unset(count > 2);
  if (name == "foreign") foreign(count > 2);
  if (name == "restrictions") restrictions();
  cudaFree(number);
  cudaFree(control);
  puts("ok");
}
