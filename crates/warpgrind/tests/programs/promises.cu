// Programs that rely on a promise in CUDA's headers, and some that go just beyond it. Usage: promises SCENARIO
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <dlfcn.h>
#include <thread>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CALL(call) EXPECT((call) == 0)

__global__ void nothing() {}
__global__ void put(int *out, int value) { out[threadIdx.x] = value; }
__global__ void copy_when_set(volatile int *flag, const int *from, int *to) {
  while (!*flag) {}
  __threadfence_system();
  *to = *from;
}
__global__ void __block_size__((32, 1, 1), (2, 1, 1)) number_threads(int *out) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = index;
}
__global__ void __block_size__((32, 1, 1), (2, 1, 1)) forget_block(int *out) { out[threadIdx.x] = blockIdx.x + 1; }

static cudaStream_t stream, other;
static int *device, *pinned, *flag;
static std::atomic<bool> is_open;

// Later work on the stream stays pending until `is_open` is set.
static void hold(cudaStream_t held) {
  // On a GPU, loading a kernel would wait for that work.
  cudaFuncAttributes unused;
  CALL(cudaFuncGetAttributes(&unused, put) | cudaFuncGetAttributes(&unused, nothing));
  CALL(cudaLaunchHostFunc(held, [](void *) { while (!is_open) std::this_thread::yield(); }, nullptr));
}

static int fetch(const int *address) {
  int value;
  CALL(cudaDeviceSynchronize());
  CALL(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault));
  return value;
}

// A thread that has no context allocates, launches and waits on a stream.
static void launch_without_context(int threads) {
  cudaKernel_t kernel;
  CALL(cudaGetKernel(&kernel, put));
  std::thread([&] {
    CUdeviceptr words;
    CUcontext current;
    int value = 7, got = 0;
    void *arguments[] = {&words, &value};
    CALL(cuMemAllocAsync(&words, 32 * sizeof value, stream));
    CALL(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr));
    EXPECT(cuStreamSynchronize(stream) == (threads > 32 ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS));
    if (threads > 32) return;
    CALL(cuMemcpyDtoHAsync(&got, words, sizeof got, stream));
    CALL(cuMemFreeAsync(words, stream));
    CALL(cuCtxGetCurrent(&current));
    EXPECT(got == value && !current);
  }).join();
}
static void no_context() { launch_without_context(32); }
static void no_context_overrun() { launch_without_context(33), exit(0); }

static void host_to_host() {
  int plain = 7;
  CALL(cudaMemcpyAsync(pinned, &plain, sizeof plain, cudaMemcpyHostToHost, stream));
  EXPECT(*pinned == 7);
  CALL(cudaMemcpyAsync(flag, pinned, sizeof plain, cudaMemcpyDefault, stream));
  *pinned = 8;
  EXPECT(*flag == 7);
}

static void copy_batch(cudaMemcpySrcAccessOrder order, const void *from) {
  cudaMemcpyAttributes attributes = {order};
  void *to = device;
  size_t bytes = 4096, first = 0;
  CALL(cudaMemcpyBatchAsync(&to, &from, &bytes, 1, &attributes, &first, 1, stream));
}
static void batch_reads_during_call() {
  static int plain[1024];
  for (int *source : {pinned, plain}) {
    *source = 1;
    copy_batch(cudaMemcpySrcAccessOrderDuringApiCall, source);
    *source = 2;
    EXPECT(fetch(device) == 1);
  }
}
static void batch_reads_in_stream_order() {
  copy_batch(cudaMemcpySrcAccessOrderStream, pinned);
  *pinned = 2;
}

static void host_polls_value() {
  hold(stream);
  put<<<1, 1, 0, stream>>>(pinned, 42);
  CALL(cuStreamWriteValue32(stream, (CUdeviceptr)flag, 1, 0));
  is_open = true;
  while (!*(volatile int *)flag) {}
  EXPECT(*pinned == 42);
}
static void kernel_polls_value() {
  put<<<1, 1, 0, stream>>>(device + 1, 42);
  CALL(cuStreamWriteValue32(stream, (CUdeviceptr)device, 1, 0));
  copy_when_set<<<1, 1, 0, other>>>(device, device + 1, device + 2);
  EXPECT(fetch(device + 2) == 42);
}

static void block_size() {
  number_threads<<<4, 1>>>(device);
  EXPECT(fetch(device + 255) == 255 && fetch(device + 256) == 0);
}
// The call's grid has one cluster and its block one thread, yet two blocks write each word.
static void block_size_race() { forget_block<<<1, 1>>>(device); }

static void launch_events() {
  cudaEvent_t event;
  CALL(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  cudaLaunchAttribute attribute = {cudaLaunchAttributeLaunchCompletionEvent};
  attribute.val.launchCompletionEvent.event = event;
  cudaLaunchConfig_t config = {1, 1, 0, stream, &attribute, 1};
  hold(stream);
  CALL(cudaLaunchKernelEx(&config, nothing));
  EXPECT(cudaEventQuery(event) == cudaErrorNotReady);
  is_open = true;
  CALL(cudaEventSynchronize(event));
}

static void synchronous_memory_operations() {
  CALL(cudaSetDeviceFlags(cudaDeviceSyncMemops));
  CALL(cudaMemset(device, 0, 4));
  put<<<1, 1, 0, stream>>>(device, 1);
}

static void release_of_own_reference() {
  CUcontext context;
  CALL(cuDevicePrimaryCtxRetain(&context, 0));
  CALL(cuDevicePrimaryCtxRelease(0));
  EXPECT(fetch(device) == 0);
}

static void pool_memory_after_reset() {
  int *pooled;
  CALL(cudaMallocAsync(&pooled, 128, stream));
  put<<<1, 32, 0, stream>>>(pooled, 5);
  CALL(cudaFree(device) | cudaFreeHost(pinned) | cudaFreeHost(flag) | cudaDeviceReset());
  EXPECT(fetch(pooled + 31) == 5);
  CALL(cudaFree(pooled));
  device = pinned = flag = nullptr;
}

static void attachment_of_whole_size() {
  int *managed;
  CALL(cudaMallocManaged(&managed, 1000));
  CALL(cudaStreamAttachMemAsync(stream, managed, 1000));
  CALL(cudaFree(managed));
}

static void runtime_version() {
  int version;
  CALL(cudaRuntimeGetVersion(&version));
  EXPECT(version == CUDART_VERSION);
}

// This file is also built as a library, with a runtime of its own.
extern "C" int fail_in_library() { return cudaGetDeviceCount(nullptr); }
extern "C" int last_error_in_library() { return cudaGetLastError(); }
static void last_errors() {
  void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
  auto call = [&](const char *name) { return ((int (*)())dlsym(library, name))(); };
  int value;
  EXPECT(call("fail_in_library") == cudaErrorInvalidValue && cudaPeekAtLastError() == cudaSuccess);
  EXPECT(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 99) == cudaErrorInvalidDevice);
  EXPECT(call("last_error_in_library") == cudaErrorInvalidValue && call("last_error_in_library") == cudaSuccess);
  EXPECT(cudaGetLastError() == cudaErrorInvalidDevice);
}

// These need two devices.
static void attribute_for_device(int launched_on) {
  cudaKernel_t kernel;
  CALL(cudaGetKernel(&kernel, nothing));
  CALL(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000, 1));
  CALL(cudaSetDevice(launched_on));
  nothing<<<1, 1, 100000>>>();
}
static void attribute_for_this_device() { attribute_for_device(1); }
static void attribute_for_other_device() { attribute_for_device(0); }

// These use numbers that CUDA 13.0's headers lack.
enum { CLUSTER_SIZE_MODE = 17, SHARED_MEMORY_MODE = 18, FUNCTION_SHARED_MEMORY_MODE = 16, PORTABLE = 1, NON_PORTABLE = 2 };
static int launch_in_mode(int id, int mode, unsigned cluster, size_t shared) {
  cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeID(id)}, {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.cooperative = mode, attributes[1].val.clusterDim = {cluster, 1, 1};
  cudaLaunchConfig_t config = {16, 32, shared, stream, attributes, 2};
  return cudaLaunchKernelEx(&config, nothing);
}
static void non_portable_launches() {
  CALL(launch_in_mode(SHARED_MEMORY_MODE, NON_PORTABLE, 1, 100000));
  CALL(launch_in_mode(CLUSTER_SIZE_MODE, NON_PORTABLE, 16, 0));
  CALL(cudaFuncSetAttribute(nothing, cudaFuncAttribute(FUNCTION_SHARED_MEMORY_MODE), NON_PORTABLE));
  nothing<<<1, 1, 100000>>>();
}
static void portable_launch() {
  CALL(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  launch_in_mode(SHARED_MEMORY_MODE, PORTABLE, 1, 100000);
}
static void unknown_attribute() { launch_in_mode(40, 1, 1, 0); }

int main(int argc, char **argv) {
  CALL(cudaMalloc(&device, 4096) | cudaMallocHost(&pinned, 4096) | cudaMallocHost(&flag, 4));
  CALL(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) | cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  CALL(cudaMemset(device, 0, 4096) | cudaDeviceSynchronize());
  *flag = 0;
  void (*scenario)() = nullptr;
#define SCENARIO(name) if (!strcmp(argv[1], #name)) scenario = name;
  SCENARIO(no_context) SCENARIO(no_context_overrun) SCENARIO(host_to_host) SCENARIO(batch_reads_during_call)
  SCENARIO(batch_reads_in_stream_order) SCENARIO(host_polls_value) SCENARIO(kernel_polls_value) SCENARIO(block_size)
  SCENARIO(block_size_race) SCENARIO(launch_events) SCENARIO(synchronous_memory_operations)
  SCENARIO(release_of_own_reference) SCENARIO(pool_memory_after_reset) SCENARIO(attachment_of_whole_size) SCENARIO(runtime_version)
  SCENARIO(last_errors) SCENARIO(attribute_for_this_device) SCENARIO(attribute_for_other_device)
  SCENARIO(non_portable_launches) SCENARIO(portable_launch) SCENARIO(unknown_attribute)
  scenario();
  CALL(cudaDeviceSynchronize() | cudaFree(device) | cudaFreeHost(pinned) | cudaFreeHost(flag));
  puts("ok");
}
