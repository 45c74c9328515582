// Prints what the Runtime API answers, mostly to misuse. Usage: runtime_codes SCENARIO
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP(...) printf("%s -> %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))
#define SHOW(...) (KEEP(__VA_ARGS__), (void)cudaGetLastError())
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
#define LAUNCH(...) do { __VA_ARGS__; printf("%s -> %d\n", #__VA_ARGS__, (int)cudaGetLastError()); } while (0)

__device__ int table[16];
__constant__ int scale;
__managed__ int total = 5;
__global__ void nothing() {}
__global__ void add(int *p, int amount) { p[threadIdx.x] += amount; }
__global__ void __launch_bounds__(128) bounded() {}
__global__ void __cluster_dims__(2) paired() {}
__global__ void trap() { __trap(); }
__global__ void greet() { printf("from the device\n"); }
__global__ void tiled(int *p) {
  __shared__ int tile[2500];
  tile[threadIdx.x] = p[0] + scale + table[1] + total;
  __syncthreads();
  p[1] = tile[p[2]];
}
__global__ void wide(double *p, int rounds) {
  double state[40];
#pragma unroll
  for (int k = 0; k < 40; k++) state[k] = p[k * 1024 + threadIdx.x];
  for (int r = 0; r < rounds; r++)
#pragma unroll
    for (int k = 0; k < 40; k++) state[k] = state[k] * state[(k + 7) % 40] + 1.0;
#pragma unroll
  for (int k = 0; k < 40; k++) p[k * 1024 + threadIdx.x] = state[k];
}

static char *device, *other, *pinned, *managed, pageable[8192];
static void *pointer;
static size_t size;
static int number;
static unsigned flags;
static float milliseconds;
static cudaStream_t stream, second;
static cudaEvent_t event, later;
static cudaGraph_t graph;
static cudaGraphExec_t exec;
static const auto H2D = cudaMemcpyHostToDevice, D2H = cudaMemcpyDeviceToHost, D2D = cudaMemcpyDeviceToDevice,
                  H2H = cudaMemcpyHostToHost, ANY = cudaMemcpyDefault;

static void prepare() {
  cudaMalloc(&device, 1000), cudaMalloc(&other, 1000), cudaMallocHost(&pinned, 1000), cudaMallocManaged(&managed, 1000);
  cudaMemset(device, 0, 1000), cudaMemset(other, 0, 1000);
  cudaStreamCreate(&stream), cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreate(&event), cudaEventCreate(&later);
  cudaDeviceSynchronize();
}

static void devices() {
  cudaDeviceProp p;
  SHOW(cudaGetDeviceProperties(&p, 0));
  // From totalGlobalMem on, without the fields that differ from card to card.
  p.pciBusID = p.pciDeviceID = p.pciDomainID = 0, p.gpuPciDeviceID = p.gpuPciSubsystemID = 0;
  for (size_t at = offsetof(cudaDeviceProp, sharedMemPerBlock); at < offsetof(cudaDeviceProp, reserved); at += 4)
    printf("%d ", *(int *)((char *)&p + at));
  VALUE(p.totalGlobalMem >> 30);
  SHOW(cudaGetDeviceProperties(&p, 1)); SHOW(cudaGetDeviceProperties(nullptr, 0)); SHOW(cudaSetDevice(1));
  SHOW(cudaSetDevice(-1)); SHOW(cudaGetDevice(nullptr)); SHOW(cudaGetDeviceCount(nullptr));
  SHOW(cudaDeviceGetAttribute(&number, (cudaDeviceAttr)9999, 0));
  SHOW(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 3));
  SHOW(cudaDeviceCanAccessPeer(&number, 0, 0)); VALUE(number); SHOW(cudaDeviceCanAccessPeer(&number, 0, 1));
  SHOW(cudaDeviceEnablePeerAccess(0, 0)); SHOW(cudaDeviceDisablePeerAccess(0));
  SHOW(cudaGetDeviceFlags(&flags)); VALUE(flags); SHOW(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  SHOW(cudaGetDeviceFlags(&flags)); VALUE(flags); SHOW(cudaSetDeviceFlags(0x1000)); SHOW(cudaSetDeviceFlags(3));
  for (int limit = 0; limit < 7; limit++) size = 0, SHOW(cudaDeviceGetLimit(&size, (cudaLimit)limit)), VALUE(size);
  SHOW(cudaDeviceGetLimit(&size, (cudaLimit)99));
  SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 4001)); cudaDeviceGetLimit(&size, cudaLimitStackSize); VALUE(size);
  SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 1 << 20));
  int least, greatest;
  SHOW(cudaDeviceGetStreamPriorityRange(&least, &greatest)); VALUE(least); VALUE(greatest);
  KEEP(cudaSetDevice(7)); KEEP(cudaSetDevice(0)); KEEP(cudaPeekAtLastError()); KEEP(cudaGetLastError());
  KEEP(cudaGetLastError());
}

static void describe(const char *name, const void *address) {
  cudaPointerAttributes a = {};
  int code = cudaPointerGetAttributes(&a, address);
  printf("%s: %d type %d device %d same %d %d null %d %d\n", name, code, a.type, a.device, a.devicePointer == address,
         a.hostPointer == address, !a.devicePointer, !a.hostPointer);
}

static void memory() {
  SHOW(cudaMalloc(&pointer, 0)); VALUE(!pointer); SHOW(cudaMalloc((void **)nullptr, 4));
  pointer = pageable; SHOW(cudaMalloc(&pointer, 1ull << 40)); VALUE(!pointer); SHOW(cudaMalloc(&pointer, -4ll));
  SHOW(cudaMallocHost(&pointer, 0)); VALUE(!pointer); SHOW(cudaHostAlloc(&pointer, 4, 64));
  SHOW(cudaMallocManaged(&pointer, 0)); SHOW(cudaMallocManaged(&pointer, 4, 0));
  for (size_t width : {1, 512, 513}) cudaMallocPitch(&pointer, &size, width, 3), VALUE(size), cudaFree(pointer);
  SHOW(cudaMallocPitch(&pointer, &size, 0, 3)); VALUE(size);
  describe("device", device + 8), describe("pinned", pinned + 8), describe("managed", managed + 8);
  describe("pageable", pageable), describe("null", nullptr);
  SHOW(cudaHostGetDevicePointer(&pointer, pinned + 4, 0)); VALUE((char *)pointer - pinned);
  SHOW(cudaHostGetDevicePointer(&pointer, pageable, 0)); SHOW(cudaHostGetDevicePointer(&pointer, device, 0));
  SHOW(cudaHostGetDevicePointer(&pointer, managed, 0)); SHOW(cudaHostGetDevicePointer(&pointer, pinned, 1));
  SHOW(cudaHostGetFlags(&flags, pinned)); VALUE(flags); SHOW(cudaHostGetFlags(&flags, pageable));
  SHOW(cudaHostRegister(pageable, 100, 0)); describe("registered", pageable);
  SHOW(cudaHostRegister(pageable + 8, 100, 0)); SHOW(cudaHostRegister(pageable + 200, 100, 0));
  SHOW(cudaHostRegister(pinned, 100, 0)); SHOW(cudaHostRegister(device, 100, 0));
  SHOW(cudaHostRegister(nullptr, 100, 0)); SHOW(cudaHostRegister(pageable + 7000, 0, 0));
  SHOW(cudaMemcpy(device, pageable, 150, H2D));
  SHOW(cudaFreeHost(pageable)); SHOW(cudaHostUnregister(pageable + 4)); SHOW(cudaHostUnregister(pageable));
  SHOW(cudaHostUnregister(pageable)); SHOW(cudaHostUnregister(pinned));
  cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0}, absent = {cudaMemLocationTypeDevice, 5};
  SHOW(cudaMemPrefetchAsync(managed, 1000, gpu, 0, stream)); SHOW(cudaMemPrefetchAsync(device, 1000, gpu, 0, stream));
  SHOW(cudaMemPrefetchAsync(managed, 1000, absent, 0, stream)); SHOW(cudaMemPrefetchAsync(managed, 4000, gpu, 0, stream));
  SHOW(cudaMemAdvise(managed, 1000, cudaMemAdviseSetReadMostly, gpu));
  SHOW(cudaMemAdvise(device, 1000, cudaMemAdviseSetReadMostly, gpu));
  SHOW(cudaStreamAttachMemAsync(stream, managed)); SHOW(cudaStreamAttachMemAsync(stream, device));
  SHOW(cudaFree(nullptr)); SHOW(cudaFreeHost(nullptr)); SHOW(cudaFree(device + 4)); SHOW(cudaFree(pageable));
  SHOW(cudaFree(pinned)); SHOW(cudaFreeHost(other)); SHOW(cudaFreeHost(managed)); SHOW(cudaFreeHost(pinned + 4));
  SHOW(cudaFree(device)); SHOW(cudaFree(device)); SHOW(cudaFreeHost(pinned)); SHOW(cudaFreeHost(pinned));
  cudaGetSymbolAddress(&pointer, table); SHOW(cudaFree(pointer));
  SHOW(cudaMallocAsync(&pointer, 100, stream)); SHOW(cudaFree(pointer)); SHOW(cudaFreeAsync(other, stream));
  SHOW(cudaMallocAsync(&pointer, 0, stream)); VALUE(!pointer); SHOW(cudaFreeAsync(pageable, stream));
  SHOW(cudaFreeAsync(nullptr, stream));
}

static void copies() {
  char *const places[] = {device, pinned, managed, pageable}, *const targets[] = {other, pinned + 64, managed + 64, pageable + 64};
  for (int kind = 0; kind < 6; kind++) {
    if (kind == H2H) continue;  // with device memory it crashes
    printf("kind %d:", kind);
    for (char *from : places)
      for (char *to : targets) printf(" %d", cudaMemcpy(to, from, 16, (cudaMemcpyKind)kind));
    puts("");
  }
  SHOW(cudaMemcpy(device, pageable, 1001, H2D)); SHOW(cudaMemcpy(pageable, device + 999, 2, D2H));
  SHOW(cudaMemcpy(pageable, device + 1000, 2, D2H)); SHOW(cudaMemcpy(device, pinned + 500, 600, H2D));
  SHOW(cudaMemcpy(nullptr, nullptr, 0, H2D)); SHOW(cudaMemcpy(nullptr, pageable, 4, H2D));
  SHOW(cudaMemcpy(device, nullptr, 4, H2D)); SHOW(cudaMemcpy(nullptr, device, 4, D2H));
  SHOW(cudaMemcpy(device, device + 4, 100, D2D));
  SHOW(cudaMemset(device, 0, 1001)); SHOW(cudaMemset(pageable, 0, 4)); SHOW(cudaMemset(pinned, 0, 4));
  SHOW(cudaMemset(nullptr, 0, 0)); SHOW(cudaMemset(nullptr, 0, 4));
  SHOW(cudaMemcpy2D(device, 10, pageable, 20, 20, 2, H2D)); SHOW(cudaMemcpy2D(device, 20, pageable, 10, 20, 2, H2D));
  SHOW(cudaMemcpy2D(device, 10, pageable, 10, 20, 1, H2D)); SHOW(cudaMemcpy2D(device, 330, pageable, 10, 10, 4, H2D));
  SHOW(cudaMemcpy2D(device, 331, pageable, 10, 10, 4, H2D)); SHOW(cudaMemset2D(device, 10, 0, 20, 2));
  SHOW(cudaMemcpyToSymbol(table, pageable, 64)); SHOW(cudaMemcpyToSymbol(table, pageable, 65));
  SHOW(cudaMemcpyToSymbol(table, pageable, 8, 60)); SHOW(cudaMemcpyToSymbol(number, pageable, 4));
  SHOW(cudaMemcpyToSymbol("table", pageable, 4)); SHOW(cudaMemcpyToSymbol(table, pageable, 4, 0, D2H));
  SHOW(cudaMemcpyFromSymbol(pageable, table, 4, 0, H2D)); SHOW(cudaMemcpyFromSymbol(&number, total, 4)); VALUE(number);
  SHOW(cudaMemcpy(table, pageable, 4, H2D)); SHOW(cudaGetSymbolSize(&size, table)); VALUE(size);
  SHOW(cudaGetSymbolAddress(&pointer, number)); SHOW(cudaMemcpyPeer(device, 0, other, 3, 4));
  cudaFree(other);
  SHOW(cudaMemcpy(other, pageable, 4, H2D)); SHOW(cudaMemset(other, 0, 4));
}

template <class Kernel> static void resources(const char *name, Kernel kernel) {
  cudaFuncAttributes a;
  cudaFuncGetAttributes(&a, kernel);
  printf("%s: shared %zu local %zu threads %d registers %d ptx %d binary %d dynamic %d carveout %d cluster %d %d\n ", name,
         a.sharedSizeBytes, a.localSizeBytes, a.maxThreadsPerBlock, a.numRegs, a.ptxVersion, a.binaryVersion,
         a.maxDynamicSharedSizeBytes, a.preferredShmemCarveout, a.clusterDimMustBeSet, a.requiredClusterWidth);
  for (int threads : {1, 32, 96, 200, 640, 1024, 1025})
    for (int bytes : {0, 6273, 30000, 49152, 60000})
      number = -1, cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, kernel, threads, bytes), printf(" %d", number);
  puts("");
  cudaGetLastError();
}

static int clustered(int blocks, unsigned width) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {width, 1, 1};
  cudaLaunchConfig_t config = {dim3(blocks), dim3(32), 0, stream, &attribute, 1};
  return cudaLaunchKernelEx(&config, nothing);
}

static void launches() {
  resources("nothing", nothing), resources("tiled", tiled), resources("wide", wide), resources("bounded", bounded);
  SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, nothing, 0, 0));
  LAUNCH(nothing<<<0, 1>>>()); LAUNCH(nothing<<<1, 0>>>()); LAUNCH(nothing<<<1, 1025>>>());
  LAUNCH(nothing<<<1, dim3(33, 32)>>>()); LAUNCH(nothing<<<1, dim3(1, 1, 65)>>>());
  LAUNCH(nothing<<<dim3(1, 65536), 1>>>()); LAUNCH(nothing<<<1, 1, 49152>>>()); LAUNCH(nothing<<<1, 1, 49153>>>());
  LAUNCH(tiled<<<1, 1, 40000>>>(nullptr)); LAUNCH(bounded<<<1, 129>>>()); LAUNCH(wide<<<1, 1024>>>(nullptr, 0));
  LAUNCH(paired<<<3, 1>>>()); LAUNCH(paired<<<4, 1>>>());
  SHOW(clustered(8, 8)); SHOW(clustered(16, 16)); SHOW(clustered(3, 2));
  const auto dynamic = cudaFuncAttributeMaxDynamicSharedMemorySize;
  SHOW(cudaFuncSetAttribute(nothing, dynamic, 232449)); SHOW(cudaFuncSetAttribute(tiled, dynamic, 232448));
  SHOW(cudaFuncSetAttribute(nothing, dynamic, 232448)); LAUNCH(nothing<<<1, 1, 232448>>>());
  resources("nothing", nothing);
  SHOW(cudaFuncSetAttribute(nothing, dynamic, 100)); LAUNCH(nothing<<<1, 1, 200>>>());
  SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
  SHOW(cudaLaunchKernel((void *)prepare, 1, 1, nullptr)); SHOW(cudaLaunchKernel((void *)nullptr, 1, 1, nullptr));
  SHOW(cudaLaunchKernel((void *)add, 1, 1, nullptr));
  SHOW(cudaLaunchCooperativeKernel((void *)nothing, 265, 1024, nullptr));
  SHOW(cudaLaunchCooperativeKernel((void *)nothing, 264, 1024, nullptr));
  cudaFuncAttributes attributes;
  SHOW(cudaFuncGetAttributes(&attributes, (void *)prepare)); SHOW(cudaDeviceSynchronize());
}

static void streams() {
  cudaStream_t made;
  cudaEvent_t untimed;
  SHOW(cudaStreamCreateWithFlags(&made, 2)); SHOW(cudaStreamCreateWithPriority(&made, 1, -100));
  SHOW(cudaStreamGetPriority(made, &number)); VALUE(number); SHOW(cudaStreamGetFlags(made, &flags)); VALUE(flags);
  SHOW(cudaStreamDestroy(made)); SHOW(cudaStreamDestroy(0)); SHOW(cudaStreamDestroy(cudaStreamPerThread));
  SHOW(cudaEventCreateWithFlags(&untimed, 64)); SHOW(cudaEventCreateWithFlags(&untimed, cudaEventInterprocess));
  SHOW(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  SHOW(cudaEventQuery(event)); SHOW(cudaEventSynchronize(event)); SHOW(cudaStreamWaitEvent(stream, event));
  SHOW(cudaEventElapsedTime(&milliseconds, event, later));
  cudaEventRecord(event), cudaEventRecord(untimed), cudaDeviceSynchronize();
  SHOW(cudaEventElapsedTime(&milliseconds, event, later)); SHOW(cudaEventElapsedTime(&milliseconds, event, untimed));
  SHOW(cudaEventRecord(nullptr)); SHOW(cudaEventDestroy(nullptr)); SHOW(cudaStreamWaitEvent(stream, nullptr));
  SHOW(cudaStreamWaitEvent(stream, event, 8)); SHOW(cudaLaunchHostFunc(stream, nullptr, nullptr));
  static volatile bool go;
  cudaLaunchHostFunc(stream, [](void *) { while (!go) usleep(100); number = cudaMalloc(&pointer, 4); }, nullptr);
  cudaEventRecord(later, stream);
  KEEP(cudaStreamQuery(stream)); KEEP(cudaGetLastError()); SHOW(cudaEventQuery(later)); SHOW(cudaStreamQuery(second));
  SHOW(cudaStreamQuery(0)); SHOW(cudaEventElapsedTime(&milliseconds, event, later));
  go = true;
  SHOW(cudaStreamSynchronize(stream)); VALUE(number);
  greet<<<1, 1>>>();
  puts("from the host");
  SHOW(cudaDeviceSynchronize());
  greet<<<1, 1>>>();
}

static void begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) { cudaStreamBeginCapture(stream, mode); }
static int end() { return cudaStreamEndCapture(stream, &graph); }

static void graphs() {
  cudaStreamCaptureStatus status;
  SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)); SHOW(end());
  begin(); SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)); SHOW(end());
  begin(); SHOW(cudaStreamSynchronize(stream)); SHOW(cudaStreamIsCapturing(stream, &status)); VALUE(status);
  LAUNCH(nothing<<<1, 1, 0, stream>>>()); SHOW(end()); VALUE(!graph);
  begin(); SHOW(cudaMalloc(&pointer, 4)); SHOW(end());
  begin(cudaStreamCaptureModeRelaxed); SHOW(cudaMalloc(&pointer, 4)); SHOW(end());
  begin(); SHOW(cudaFree(pointer)); SHOW(end());
  begin(cudaStreamCaptureModeRelaxed); SHOW(cudaDeviceSynchronize()); SHOW(end());
  begin(); SHOW(cudaMemcpy(device, pinned, 4, H2D)); SHOW(end());
  begin(); LAUNCH(nothing<<<1, 1>>>()); SHOW(end());
  begin(); SHOW(cudaStreamIsCapturing(0, &status)); SHOW(end());
  begin(); SHOW(cudaStreamSynchronize(second)); SHOW(end());
  begin(); SHOW(cudaStreamQuery(stream)); SHOW(end());
  begin(); LAUNCH(nothing<<<0, 1, 0, stream>>>()); SHOW(end());
  begin(); cudaEventRecord(event, stream); SHOW(cudaEventQuery(event)); SHOW(end());
  begin(); cudaEventRecord(event, stream); cudaStreamWaitEvent(second, event); nothing<<<1, 1, 0, second>>>(); SHOW(end());
  begin(); cudaEventRecord(event, stream); cudaStreamWaitEvent(second, event); SHOW(end());
  cudaEventRecord(later, second); begin(); SHOW(cudaStreamWaitEvent(stream, later)); SHOW(end());
  begin();
  SHOW(cudaMemcpyAsync(device, pageable, 4, H2D, stream)); add<<<1, 1, 0, stream>>>((int *)device, 3);
  cudaEventRecord(event, stream), cudaStreamWaitEvent(second, event);
  cudaMemsetAsync(other, 1, 4, second), add<<<1, 1, 0, stream>>>((int *)device, 4);
  cudaEventRecord(later, second), cudaStreamWaitEvent(stream, later);
  cudaMemcpyAsync(pinned, device, 4, D2H, stream);
  SHOW(end()); SHOW(cudaGraphGetNodes(graph, nullptr, &size)); VALUE(size);
  SHOW(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &size)); VALUE(size);
  SHOW(cudaGraphInstantiate(&exec, graph, 0));
  pageable[0] = 10;
  SHOW(cudaGraphLaunch(exec, stream)); SHOW(cudaStreamSynchronize(stream)); VALUE(*(int *)pinned);
  SHOW(cudaEventSynchronize(event)); SHOW(cudaGraphLaunch(nullptr, stream)); SHOW(cudaGraphDestroy(nullptr));
  cudaGraphExecUpdateResultInfo info;
  cudaGraphNode_t first, next;
  cudaGraphCreate(&graph, 0), cudaGraphAddEmptyNode(&first, graph, nullptr, 0), cudaGraphAddEmptyNode(&next, graph, &first, 1);
  SHOW(cudaGraphExecUpdate(exec, graph, &info)); VALUE(info.result);
  SHOW(cudaGraphAddDependencies(graph, &first, &next, nullptr, 1));
  SHOW(cudaGraphAddDependencies(graph, &next, &first, nullptr, 1)); SHOW(cudaGraphInstantiate(&exec, graph, 0));
  begin(); cudaMallocAsync(&pointer, 64, stream); cudaMemsetAsync(pointer, 0, 64, stream); SHOW(end());
  SHOW(cudaGraphInstantiate(&exec, graph, 0)); SHOW(cudaGraphLaunch(exec, stream)); SHOW(cudaGraphLaunch(exec, stream));
  SHOW(cudaFreeAsync(pointer, stream)); SHOW(cudaGraphLaunch(exec, stream)); SHOW(cudaFree(pointer));
}

static void arrays() {
  cudaArray_t array, unused;
  cudaTextureObject_t texture;
  cudaSurfaceObject_t surface;
  auto format = cudaCreateChannelDesc<float>(), three = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned);
  SHOW(cudaMallocArray(&array, &format, 8, 4)); SHOW(cudaMallocArray(&unused, &three, 8, 4));
  SHOW(cudaMallocArray(&unused, &format, 0, 4)); SHOW(cudaMallocArray(&unused, &format, 1 << 20, 4));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, pageable, 32, 32, 4, H2D));
  SHOW(cudaMemcpy2DToArray(array, 4, 0, pageable, 32, 32, 4, H2D));
  SHOW(cudaMemcpy2DToArray(array, 0, 1, pageable, 32, 32, 4, H2D));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, pageable, 32, 32, 4, D2H));
  cudaResourceDesc resource = {};
  cudaTextureDesc sampling = {};
  resource.res.array.array = array;
  SHOW(cudaCreateSurfaceObject(&surface, &resource));
  sampling.readMode = cudaReadModeNormalizedFloat; SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  resource.resType = cudaResourceTypeLinear, resource.res.linear = {device, cudaCreateChannelDesc<int>(), 1000};
  sampling = {}; SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  SHOW(cudaDestroyTextureObject(texture)); SHOW(cudaDestroyTextureObject(0));
  resource.res.linear.devPtr = device + 4, resource.res.linear.sizeInBytes = 8;
  SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  resource.resType = cudaResourceTypePitch2D, resource.res.pitch2D = {device, cudaCreateChannelDesc<int>(), 4, 4, 20};
  SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  resource.res.pitch2D.pitchInBytes = 32, sampling.filterMode = cudaFilterModeLinear;
  SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  SHOW(cudaFreeArray(array)); SHOW(cudaFreeArray(nullptr));
}

static void after_fault() {
  cudaDeviceProp properties;
  KEEP(cudaDeviceSynchronize()); KEEP(cudaGetLastError()); KEEP(cudaGetLastError()); KEEP(cudaPeekAtLastError());
  KEEP(cudaMalloc(&pointer, 4)); KEEP(cudaFree(other)); KEEP(cudaFreeHost(pinned)); KEEP(cudaMemset(device, 0, 4));
  KEEP(cudaGetDevice(&number)); KEEP(cudaSetDevice(0)); KEEP(cudaGetDeviceProperties(&properties, 0));
  KEEP(cudaEventRecord(event)); KEEP(cudaEventDestroy(event)); KEEP(cudaStreamDestroy(stream));
  LAUNCH(nothing<<<1, 1>>>());
}
static void null_store() { add<<<1, 1>>>(nullptr, 1), after_fault(); }
static void misaligned() { add<<<1, 1>>>((int *)(device + 1), 1), KEEP(cudaMemcpy(pageable, device, 4, D2H)); }
static void trapped() { trap<<<1, 1>>>(), KEEP(cudaStreamSynchronize(0)); }

static void reset() {
  number = 9, cudaMemcpyToSymbol(table, &number, 4);
  SHOW(cudaDeviceReset()); SHOW(cudaFree(device)); SHOW(cudaMemcpyFromSymbol(&number, table, 4)); VALUE(number);
}

static void forked() {
  fflush(stdout);
  if (fork() == 0) {
    KEEP(cudaMalloc(&pointer, 4)); KEEP(cudaGetDeviceCount(&number)); KEEP(cudaDeviceSynchronize());
    fflush(stdout), _exit(0);
  }
  wait(nullptr);
  SHOW(cudaMemset(device, 0, 4));
}

static void messages() {
  for (int code : {0, 1, 2, 9, 13, 98, 400, 700, 701, 710, 716, 719, 900, 12345})
    printf("%s: %s\n", cudaGetErrorName((cudaError_t)code), cudaGetErrorString((cudaError_t)code));
}

int main(int argc, char **argv) {
#define SCENARIO(name) if (argc == 2 && !strcmp(argv[1], #name)) return prepare(), name(), 0;
  SCENARIO(devices) SCENARIO(memory) SCENARIO(copies) SCENARIO(launches) SCENARIO(streams) SCENARIO(graphs)
  SCENARIO(arrays) SCENARIO(null_store) SCENARIO(misaligned) SCENARIO(trapped) SCENARIO(reset) SCENARIO(forked)
  SCENARIO(messages)
  return 2;
}
