// Correct and racy uses of streams. Usage: streams SCENARIO [fixed]
#include <atomic>
#include <cstdio>
#include <cstring>
#include <thread>
#include <unistd.h>
#include <vector>

const int N = 1024;
const size_t BYTES = N * sizeof(int);

__global__ void set(int *out, int value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void set_every_other(int *out, int value) { out[2 * threadIdx.x] = value; }
__global__ void copy(int *out, const int *in) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void count(int *counter) { atomicAdd(counter, 1); }
__global__ void await(volatile int *flag, int *out, const volatile int *in) {
  while (!*flag) {}
  __threadfence_system();
  *out = *in;
}
__global__ void announce(volatile int *flag, int *data) {
  *data = 7;
  __threadfence_system();
  *flag = 1;
}

static bool fixed;
static int *a, *b, *pinned, *managed;
static cudaStream_t one, two, blocking;
static cudaEvent_t event;

static int fetch(const int *device) {
  int value = 0;
  cudaDeviceSynchronize(), cudaMemcpy(&value, device, sizeof value, cudaMemcpyDefault);
  return value;
}

static void order(cudaStream_t earlier, cudaStream_t later) {
  if (fixed) cudaEventRecord(event, earlier), cudaStreamWaitEvent(later, event);
}

// These race unless they are fixed.

static bool two_kernels() {
  set<<<1, N, 0, one>>>(a, 7), order(one, two), copy<<<1, N, 0, two>>>(b, a);
  return fetch(b) == 7;
}

static bool event_recorded_too_early() {
  if (!fixed) cudaEventRecord(event, one);
  set<<<1, N, 0, one>>>(a, 7);
  if (fixed) cudaEventRecord(event, one);
  cudaStreamWaitEvent(two, event), cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDefault, two);
  return fetch(b) == 7;
}

static bool legacy_stream() {
  cudaMemset(a, 0, BYTES), count<<<1, 7, 0, fixed ? blocking : one>>>(a);
  return fetch(a) == 7;
}

static bool per_thread_stream() {
  set<<<1, N, 0, blocking>>>(a, 7), copy<<<1, N, 0, fixed ? cudaStreamLegacy : cudaStreamPerThread>>>(b, a);
  return fetch(b) == 7;
}

static bool one_byte_too_many() {
  cudaMemsetAsync(a, 0, BYTES / 2 + !fixed, one), set<<<1, N / 2, 0, two>>>(a + N / 2, 7);
  return fetch(a + N / 2) == 7;
}

static bool free_on_other_stream() {
  int *scratch;
  cudaMallocAsync(&scratch, BYTES, one), set<<<1, N, 0, one>>>(scratch, 7), copy<<<1, N, 0, one>>>(b, scratch);
  order(one, two), cudaFreeAsync(scratch, two);
  return fetch(b) == 7;
}

static bool plain_free_of_pool_memory() {
  int *scratch;
  cudaMallocAsync(&scratch, BYTES, one), set<<<1, N, 0, one>>>(scratch, 7), copy<<<1, N, 0, one>>>(b, scratch);
  if (fixed) cudaStreamSynchronize(one);
  cudaFree(scratch);
  return fetch(b) == 7;
}

static bool upload_buffer_reused() {
  pinned[0] = 7, cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, one);
  if (fixed) cudaStreamSynchronize(one);
  pinned[0] = 8;
  return fetch(a) == 7;
}

static bool wrong_stream_waited_for() {
  cudaMemsetAsync(a, 0, BYTES, one), cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, one);
  cudaStreamSynchronize(fixed ? one : two);
  return pinned[5] == 0;
}

static bool written_to_file() {
  set<<<1, N, 0, one>>>(managed, 7);
  if (fixed) cudaStreamSynchronize(one);
  return write(fileno(tmpfile()), managed, BYTES) == BYTES;
}

static bool graph_branches() {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, one), cudaStreamWaitEvent(two, event);
  set<<<1, N, 0, one>>>(a, 7), order(one, two), copy<<<1, N, 0, two>>>(b, a);
  cudaEventRecord(event, two), cudaStreamWaitEvent(one, event), cudaStreamEndCapture(one, &graph);
  cudaGraphInstantiate(&exec, graph, 0), cudaGraphLaunch(exec, one), cudaGraphLaunch(exec, two);
  return fetch(b) == 7;
}

// These are correct.

static bool interleaved_elements() {
  set_every_other<<<1, N / 2, 0, one>>>(a, 7), set_every_other<<<1, N / 2, 0, two>>>(a + 1, 8);
  return fetch(a) + fetch(a + 1) == 15;
}

static bool interleaved_rows() {
  cudaMemset2DAsync(a, 64, 1, 32, 16, one), cudaMemset2DAsync(a + 8, 64, 2, 32, 16, two);
  return fetch(a + 24) == 0x02020202;
}

static bool atomics_from_two_streams() {
  cudaMemset(a, 0, BYTES), cudaDeviceSynchronize();
  count<<<1, 3, 0, one>>>(a), count<<<1, 4, 0, two>>>(a);
  return fetch(a) == 7;
}

static bool polled_query() {
  set<<<1, N, 0, one>>>(managed, 7), cudaEventRecord(event, one);
  while (cudaEventQuery(event) == cudaErrorNotReady) {}
  return *managed == 7;
}

static bool callback_tells_host() {
  static std::atomic<int> seen;
  set<<<1, N, 0, one>>>(managed, 7), cudaLaunchHostFunc(one, [](void *) { seen = managed[0]; }, nullptr);
  while (!seen) usleep(100);
  return managed[1] == 7;
}

static bool kernel_waits_for_host() {
  int source = 5;
  pinned[0] = 0, await<<<1, 1, 0, one>>>(pinned, a, pinned + 1);
  cudaMemcpyAsync(b, &source, sizeof source, cudaMemcpyHostToDevice, one);
  source = 6;
  bool was_pending = cudaStreamQuery(one) == cudaErrorNotReady;
  pinned[1] = 7, __sync_synchronize(), *(volatile int *)pinned = 1;
  return was_pending && fetch(a) == 7 && fetch(b) == 5;
}

static bool kernel_waits_for_kernel() {
  cudaFuncAttributes loaded;
  cudaFuncGetAttributes(&loaded, announce);  // Loading it later would wait for the other kernel.
  cudaMemset(a, 0, BYTES), cudaDeviceSynchronize();
  await<<<1, 1, 0, one>>>(a, b, a + 1), announce<<<1, 1, 0, two>>>(a, a + 1);
  return fetch(b) == 7;
}

static bool host_waits_for_kernel() {
  pinned[0] = 0, announce<<<1, 1, 0, one>>>(pinned, managed);
  while (!*(volatile int *)pinned) {}
  return *managed == 7;
}

static bool pool_memory_freed_unused() {
  int *unused;
  cudaLaunchHostFunc(one, [](void *) { usleep(200000); }, nullptr);
  cudaMallocAsync(&unused, 64 << 20, one), cudaFree(unused), cudaStreamSynchronize(two);
  set<<<1, N, 0, one>>>(a, 7);
  return fetch(a) == 7;
}

static bool plain_free_while_kernel_waits() {
  int *scratch, *earlier;
  const size_t LARGE = 140 << 20;  // Two of these overfill a real GPU's quarantine.
  cudaMalloc(&earlier, LARGE), cudaFree(earlier);
  cudaMallocAsync(&scratch, LARGE, two), cudaStreamSynchronize(two);
  pinned[0] = 0, pinned[1] = 7, await<<<1, 1, 0, one>>>(pinned, b, pinned + 1);
  cudaFree(scratch), *(volatile int *)pinned = 1;
  return fetch(b) == 7;
}

static bool many_threads() {
  std::atomic<int> right(0);
  std::vector<std::thread> threads;
  for (int t = 0; t < 8; t++)
    threads.emplace_back([&right, t] {
      cudaStream_t stream = t % 2 ? cudaStreamPerThread : cudaStreamLegacy;
      for (int round = 0; round < 50; round++) {
        int *own, value = -1;
        cudaMalloc(&own, BYTES), set<<<4, N / 4, 0, stream>>>(own, round);
        cudaMemcpyAsync(&value, own + t, sizeof value, cudaMemcpyDeviceToHost, stream), cudaStreamSynchronize(stream);
        right += value == round, cudaFree(own);
      }
    });
  for (auto &thread : threads) thread.join();
  return right == 400;
}

// Nobody will raise the flag.
static bool forgotten_flag() {
  pinned[0] = 0, await<<<1, 1, 0, one>>>(pinned, a, pinned + 1);
  return cudaDeviceSynchronize() == cudaSuccess;
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  cudaMalloc(&a, BYTES), cudaMalloc(&b, BYTES), cudaMallocHost(&pinned, BYTES), cudaMallocManaged(&managed, BYTES);
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  cudaStreamCreate(&blocking), cudaEventCreate(&event);
  bool ok = false;
#define SCENARIO(name) if (!strcmp(argv[1], #name)) ok = name();
  SCENARIO(two_kernels) SCENARIO(event_recorded_too_early) SCENARIO(legacy_stream) SCENARIO(per_thread_stream)
  SCENARIO(one_byte_too_many) SCENARIO(free_on_other_stream) SCENARIO(upload_buffer_reused)
  SCENARIO(wrong_stream_waited_for) SCENARIO(written_to_file)
  SCENARIO(graph_branches) SCENARIO(interleaved_elements) SCENARIO(interleaved_rows) SCENARIO(atomics_from_two_streams)
  SCENARIO(polled_query) SCENARIO(callback_tells_host) SCENARIO(kernel_waits_for_host) SCENARIO(kernel_waits_for_kernel)
  SCENARIO(host_waits_for_kernel) SCENARIO(many_threads)
  SCENARIO(plain_free_of_pool_memory) SCENARIO(pool_memory_freed_unused) SCENARIO(plain_free_while_kernel_waits) SCENARIO(forgotten_flag)
  cudaFree(a), cudaFree(b), cudaFreeHost(pinned), cudaFree(managed);
  puts(ok && cudaGetLastError() == cudaSuccess ? "ok" : "wrong");
}
