// Makes seeded random sequences of calls, from two threads that take turns, and prints what each call answers.
// Usage: call_sequences FIRST_SEED END_SEED [explain]
//
// A seed gives one line. With `explain`, each call gets a line of its own that names it. No answer depends on timing,
// and no destroyed handle is used.
#include "trials.h"
#include <condition_variable>
#include <cstdlib>
#include <cuda.h>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

__global__ void count(unsigned *total, unsigned amount) { atomicAdd(total, amount); }

// Runs what it is given on a thread of its own, while the caller waits.
class Worker {
  std::mutex mutex;
  std::condition_variable changed;
  std::function<void()> task;
  bool is_ending = false;
  std::thread thread{[this] {
    for (std::unique_lock<std::mutex> lock(mutex); changed.wait(lock, [&] { return task || is_ending; }), task;)
      task(), task = nullptr, changed.notify_all();
  }};

public:
  void run(std::function<void()> work) {
    std::unique_lock<std::mutex> lock(mutex);
    task = work, changed.notify_all();
    changed.wait(lock, [&] { return !task; });
  }
  ~Worker() { run([&] { is_ending = true; }), thread.join(); }
};

// What a seed's calls are about. Each has streams, events and capture.
enum Theme { STREAMS = 1, THREADS = 2, POOLS = 4, CONTEXTS = 8, ALL = 15 };
enum { LEGACY, PER_THREAD, BLOCKING, ALSO_BLOCKING, FREE, ALSO_FREE, FOREIGN, STREAM_COUNT };
enum { TIMED, ALSO_TIMED, UNTIMED, FOREIGN_EVENT, EVENT_COUNT };
static const char *const STREAM_NAMES[] = {"legacy", "per_thread", "blocking", "also_blocking", "free", "also_free", "foreign"};
static const char *const EVENT_NAMES[] = {"timed", "also_timed", "untimed", "foreign_event"};
static const int CALLS = 32;

static bool explains;
static CUcontext contexts[3];  // none, the primary one, and another
static CUkernel kernel;
static CUfunction function;  // in the primary context
static unsigned *total;
static char *device, *pinned, *managed, pageable[256];

static void prepare() {
  cuInit(0), cuCtxCreate(&contexts[2], nullptr, 0, 0), cuCtxPopCurrent(nullptr);
  cudaSetDevice(0), cuCtxGetCurrent(&contexts[1]);
  cudaMallocHost(&total, 4), cudaMalloc(&device, 256), cudaMallocHost(&pinned, 256), cudaMallocManaged(&managed, 256);
  cudaMemset(device, 0, 256);
  cudaGetKernel((cudaKernel_t *)&kernel, count), cuKernelGetFunction(&function, kernel);
}

static void nothing(void *) {}
static void nothing_with_status(cudaStream_t, cudaError_t, void *) {}
static int settled(const std::function<int()> &query) {
  for (;;)
    if (int code = query(); code != cudaErrorNotReady) return code;
}
static int index_of(CUcontext context) { return context == contexts[1] ? 1 : context ? 2 : 0; }

struct Sequence {
  std::mt19937 random;
  Theme theme;
  cudaStream_t streams[STREAM_COUNT] = {cudaStreamLegacy, cudaStreamPerThread};
  cudaEvent_t events[EVENT_COUNT];
  cudaMemPool_t pool;
  std::vector<void *> allocations;
  std::vector<cudaGraph_t> graphs;
  std::vector<cudaGraphExec_t> execs;
  std::string line, call, values;
  int thread = 0, s = 0, e = 0, step = 0;

  int below(int bound) { return random() % bound; }
  void value(long long number) { values += "," + std::to_string(number); }
  void answer(int code) {
    std::string word = std::to_string(code) + values;
    if (explains) printf("%s\tthread %d, stream %s, event %s: %s\n", word.c_str(), thread, STREAM_NAMES[s], EVENT_NAMES[e], call.c_str());
    line += " " + word, values = "";
  }
  bool is_capturing(cudaStream_t stream) {
    CUstreamCaptureStatus status;
    return cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status;
  }
  int create_stream(int slot) { return cudaStreamCreateWithFlags(&streams[slot], slot >= FREE); }
  int create_event(int slot) { return cudaEventCreateWithFlags(&events[slot], slot == UNTIMED ? cudaEventDisableTiming : 0); }

  int end_capture(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    int code = cudaStreamEndCapture(stream, &graph);
    if (code) return code;
    size_t nodes, edges;
    cudaGraphGetNodes(graph, nullptr, &nodes), cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges);
    value(nodes), value(edges), graphs.push_back(graph);
    return code;
  }
  int capture_info(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    size_t dependencies;
    int code = cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, nullptr, nullptr, &dependencies);
    if (!code) value(status);
    if (!code && status == cudaStreamCaptureStatusActive) value(dependencies);
    return code;
  }
  int instantiate(int flags) {
    cudaGraphExec_t exec;
    if (graphs.empty()) return -1;
    int code = cudaGraphInstantiate(&exec, graphs.back(), flags);
    if (!code) execs.push_back(exec);
    return code;
  }
  int launch(cudaStream_t stream, int threads) { return count<<<1, threads, 0, stream>>>(total, 1 << step % 16), cudaGetLastError(); }
  int launch_by_driver(CUfunction code, cudaStream_t stream) {
    unsigned amount = 1 << step % 16;
    void *arguments[] = {&total, &amount};
    return cuLaunchKernel(code, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
  }
  int allocate(cudaStream_t stream) {
    void *memory;
    int code = cudaMallocFromPoolAsync(&memory, 1024, pool, stream);
    if (!code) allocations.push_back(memory);
    return code;
  }
  int release(const std::function<int(void *)> &free) {
    if (allocations.empty()) return -1;
    int code = free(allocations.back());
    if (!code) allocations.pop_back();
    return code;
  }

  // Each line is a kind of call: the themes that have it, how likely it is, and the call.
  void one_call() {
    cudaStream_t stream = streams[s];
    cudaEvent_t event = events[e];
    int three = below(3), two = below(2), number = 0;
    unsigned long long wide = 0;
    void *memory;
    float time;
    CUcontext context = nullptr;
    auto mode = (cudaStreamCaptureMode)three;
    auto then = [&](int code, auto next) { return code ? code : (next(), 0); };
    struct Kind { const char *text; std::function<int()> make; };
    std::vector<Kind> kinds;
#define CALL(themes, weight, ...) if (theme & (themes)) kinds.insert(kinds.end(), weight, {#__VA_ARGS__, [&]() -> int { return __VA_ARGS__; }});
    CALL(ALL, 7, cudaStreamBeginCapture(stream, mode))
    CALL(ALL, 9, end_capture(stream))
    CALL(ALL, 4, capture_info(stream))
    CALL(ALL, 6, launch(stream, 1))
    CALL(ALL, 5, cudaEventRecord(event, stream))
    CALL(ALL, 5, cudaStreamWaitEvent(stream, event))
    CALL(ALL, 1, cudaStreamSynchronize(stream))
    CALL(ALL, 1, cudaEventSynchronize(event))
    CALL(ALL, 2, instantiate(two))
    CALL(ALL, 3, execs.empty() ? -1 : cudaGraphLaunch(execs.back(), stream))
    CALL(STREAMS, 4, cudaEventRecord(event, stream))
    CALL(STREAMS, 5, cudaStreamWaitEvent(stream, event))
    CALL(STREAMS, 1, cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal))
    CALL(STREAMS, 1, cudaStreamWaitEvent(stream, event, cudaEventWaitExternal))
    CALL(STREAMS, 1, launch(stream, 2000))
    CALL(STREAMS, 1, cudaMemsetAsync(device, 0, 64 * two, stream))
    CALL(STREAMS, 1, cudaMemcpyAsync(device, device + 64, 64 * two, cudaMemcpyDefault, stream))
    CALL(STREAMS, 1, cudaMemcpyAsync(device, two ? pageable : pinned, 64, cudaMemcpyDefault, stream))
    CALL(STREAMS, 1, cudaMemcpyAsync(two ? pageable : pinned, device, 64, cudaMemcpyDefault, stream))
    CALL(STREAMS, 1, cudaMemcpyAsync(two ? pageable : pinned, pinned + 64, 64, cudaMemcpyDefault, stream))
    CALL(STREAMS, 1, cudaLaunchHostFunc(stream, nothing, nullptr))
    CALL(STREAMS, 1, cudaStreamAddCallback(stream, nothing_with_status, nullptr, 0))
    CALL(STREAMS, 1, cudaMemPrefetchAsync(managed, 256, {cudaMemLocationTypeDevice, 0}, 0, stream))
    CALL(STREAMS, 1, cudaStreamAttachMemAsync(stream, managed, 0, cudaMemAttachGlobal))
    CALL(STREAMS, 1, then(cudaStreamGetFlags(stream, (unsigned *)&number), [&] { value(number); }))
    CALL(STREAMS, 1, cudaStreamGetId(stream, &wide))
    CALL(STREAMS, 1, cudaStreamGetPriority(stream, &number))
    CALL(STREAMS, 1, cudaStreamGetDevice(stream, &number))
    CALL(STREAMS, 1, s < BLOCKING || is_capturing(stream) ? -1 : then(cudaStreamDestroy(stream), [&] { value(create_stream(s)); }))
    CALL(STREAMS | THREADS, 2, settled([&] { return cudaStreamQuery(stream); }))
    CALL(STREAMS | THREADS, 2, settled([&] { return cudaEventQuery(event); }))
    CALL(STREAMS | THREADS, 1, settled([&] { return cudaEventElapsedTime(&time, events[two], event); }))
    CALL(THREADS | POOLS, 2, then(cudaThreadExchangeStreamCaptureMode(&mode), [&] { value(mode); }))
    CALL(THREADS | POOLS, 1, cudaDeviceSynchronize())
    CALL(THREADS, 2, cudaPeekAtLastError())
    CALL(THREADS, 1, then(cudaMalloc(&memory, 64 * two), [&] { value(cudaFree(memory)); }))
    CALL(THREADS, 1, then(cudaMallocHost(&memory, 64), [&] { value(cudaFreeHost(memory)); }))
    CALL(THREADS, 1, then(cudaMallocManaged(&memory, 64), [&] { value(cudaFree(memory)); }))
    CALL(THREADS, 1, then(cudaHostRegister(pageable, 64, 0), [&] { value(cudaHostUnregister(pageable)); }))
    CALL(THREADS, 1, cudaFree(nullptr))
    CALL(THREADS, 1, cudaMemcpy(two ? pageable : device + 64, device, 64, cudaMemcpyDefault))
    CALL(THREADS, 1, cudaMemset(device, 0, 64))
    CALL(THREADS, 1, cudaMemGetInfo((size_t *)&wide, (size_t *)&wide))
    CALL(POOLS, 9, allocate(stream))
    CALL(POOLS, 7, release([&](void *memory) { return cudaFreeAsync(memory, stream); }))
    CALL(POOLS, 2, release([&](void *memory) { return cudaFree(memory); }))
    CALL(POOLS, 1, cudaMemPoolTrimTo(pool, 0))
    CALL(POOLS, 1, then(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &wide), [&] { value(wide); }))
    CALL(POOLS, 1, cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(wide = three)))
    CALL(CONTEXTS, 12, cuCtxSetCurrent(contexts[two ? 0 : three]))
    CALL(CONTEXTS, 2, cuCtxPushCurrent(contexts[1 + two]))
    CALL(CONTEXTS, 3, then(cuCtxPopCurrent(&context), [&] { value(index_of(context)); }))
    CALL(CONTEXTS, 4, then(cuCtxGetCurrent(&context), [&] { value(index_of(context)); }))
    CALL(CONTEXTS, 1, cudaSetDevice(0))
    CALL(CONTEXTS, 1, cudaGetDevice(&number))
    CALL(CONTEXTS, 1, cuCtxSynchronize())
    CALL(CONTEXTS, 2, then(cuStreamGetCtx(stream, &context), [&] { value(index_of(context)); }))
    CALL(CONTEXTS, 3, launch_by_driver((CUfunction)kernel, stream))
    CALL(CONTEXTS, 3, launch_by_driver(function, stream))
    CALL(CONTEXTS, 2, cuStreamSynchronize(stream))
    CALL(CONTEXTS, 2, cuEventRecord(event, stream))
    CALL(CONTEXTS, 2, cuStreamWaitEvent(stream, event, 0))
    CALL(CONTEXTS, 1, cuEventSynchronize(event))
    CALL(CONTEXTS, 2, cuMemsetD8Async((CUdeviceptr)device, 0, 64, stream))
    CALL(CONTEXTS, 2, cuMemcpyAsync((CUdeviceptr)device, (CUdeviceptr)pinned, 64, stream))
    CALL(CONTEXTS, 1, cuLaunchHostFunc(stream, nothing, nullptr))
    CALL(CONTEXTS, 1, execs.empty() ? -1 : cuGraphLaunch(execs.back(), stream))
    const Kind &kind = kinds[below(kinds.size())];
    call = std::string(kind.text) + " with two = " + std::to_string(two) + ", three = " + std::to_string(three);
    answer(kind.make());
  }

  void create() {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
    properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPoolCreate(&pool, &properties);
    for (int slot = BLOCKING; slot < FOREIGN; slot++) create_stream(slot);
    for (int slot = 0; slot < FOREIGN_EVENT; slot++) create_event(slot);
    cuCtxPushCurrent(contexts[2]), create_stream(FOREIGN), create_event(FOREIGN_EVENT), cuCtxPopCurrent(nullptr);
    *total = 0;
  }
  // Ends the captures that this thread can end.
  void end_captures() {
    for (int context : {2, 1}) {
      cuCtxSetCurrent(contexts[context]);
      for (int slot = PER_THREAD; slot < STREAM_COUNT; slot++)
        if (cudaGraph_t graph; is_capturing(streams[slot]) && !cudaStreamEndCapture(streams[slot], &graph)) graphs.push_back(graph);
    }
  }
  void destroy() {
    call = "the sum of all kernels that ran";
    int code = cuCtxSynchronize_v2(contexts[2]) | cudaDeviceSynchronize();
    value(*total), answer(code);
    for (auto exec : execs) cudaGraphExecDestroy(exec);
    for (auto graph : graphs) cudaGraphDestroy(graph);
    for (int slot = BLOCKING; slot < STREAM_COUNT; slot++) cudaStreamDestroy(streams[slot]);
    for (auto event : events) cudaEventDestroy(event);
    cudaMemPoolDestroy(pool);
  }

  Sequence(int seed) : random(seed), theme(Theme(1 << seed % 4)) {
    create();
    Worker workers[2];
    for (auto &worker : workers) worker.run([] { cudaSetDevice(0); });
    // Calls meet each other more often if they keep to a few streams and events.
    int favourites[3];
    for (int &slot : favourites) slot = below(4) ? BLOCKING + below(theme == CONTEXTS ? 5 : 4) : below(2);
    for (; step < CALLS; step++) {
      thread = theme == STREAMS ? 0 : below(theme == THREADS ? 2 : 6) == 1;
      s = favourites[below(2) ? 0 : below(3)];
      e = below(2) ? TIMED : below(theme == CONTEXTS ? EVENT_COUNT : FOREIGN_EVENT);
      workers[thread].run([&] { one_call(); });
    }
    for (int turn = 0; turn < 4; turn++) workers[turn % 2].run([&] { end_captures(); });
    destroy();
    if (!explains) printf("%d:%s\n", seed, line.c_str());
  }
};

int main(int argc, char **argv) {
  explains = argc > 3;
  auto lost = [](int seed, const char *how) { printf("%d: %s\n", seed, how); };
  run_trials(atoi(argv[1]), atoi(argv[2]), prepare, [](int seed) { Sequence{seed}; }, lost);
}
