// Prints the answers to calls that rely on what CUDA's headers state. Usage: documented_codes SCENARIO
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <thread>

#define SHOW(...) (printf("%s -> %d\n", #__VA_ARGS__, (int)(__VA_ARGS__)))
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
#define LAUNCH(...) do { cudaGetLastError(); __VA_ARGS__; printf("%s -> %d\n", #__VA_ARGS__, (int)cudaGetLastError()); } while (0)

__managed__ int variable[4096];
__device__ int table[4];
__global__ void nothing() {}
__global__ void add(int *p, int amount) { atomicAdd(p, amount); }
__device__ void describe(int *p) {
  unsigned clusters, blocks;
  asm("mov.u32 %0, %%nclusterid.x; mov.u32 %1, %%cluster_nctarank;" : "=r"(clusters), "=r"(blocks));
  if (atomicAdd(p, 1) == 0) p[1] = gridDim.x, p[2] = gridDim.y, p[3] = blockDim.x, p[4] = blockDim.y, p[5] = clusters, p[6] = blocks;
}
__global__ void __block_size__((32, 2, 1), (2, 2, 1)) sized(int *p) { describe(p); }
__global__ void __block_size__((64, 1, 1)) only_block(int *p) { describe(p); }
__global__ void __launch_bounds__(128, 1, 2) at_most_pairs() {}

static const char PTX[] = R"(.version 8.0
.target sm_90
.address_size 64
.visible .global .u32 word;
.visible .entry empty() { ret; }
.visible .entry required(.param .u64 out) .reqntid 32, 2 { .reg .b64 %p; ld.param.u64 %p, [out]; red.add.u32 [%p], 1; ret; })";
static const cudaMemLocation GPU = {cudaMemLocationTypeDevice, 0}, HOST = {cudaMemLocationTypeHost};

static CUcontext context, other, current;
static CUdeviceptr memory, address;
static CUstream stream, made;
static CUevent event, later;
static CUgraph graph, copy;
static CUgraphExec exec, second_exec;
static CUgraphNode node, next, last;
static CUlibrary library;
static CUmodule module;
static CUkernel kernel;
static CUfunction function;
static CUmemoryPool pool;
static CUstreamCaptureStatus status;
static char *managed, pageable[4096];
static int *device, *pinned, number;
static void *pointer;
static unsigned word;
static size_t size;
static unsigned long long wide;
static float milliseconds;

static void ignore(void *) {}
static bool is_active() { return cuDevicePrimaryCtxGetState(0, &word, &number), number; }
static bool has_context() { return cuCtxGetCurrent(&current), current; }
static int total() { return cudaMemcpy(&number, device, 4, cudaMemcpyDefault), cudaMemset(device, 0, 4), number; }
static void start() {
  cudaMalloc(&device, 1024), cudaMemset(device, 0, 1024), cudaMallocHost(&pinned, 1024), cudaMallocManaged(&managed, 1 << 20);
  cudaStreamCreate(&stream), cudaEventCreate(&event), cudaEventCreate(&later), cuCtxGetCurrent(&context);
  cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0), cuLibraryGetKernel(&kernel, library, "empty");
  memory = (CUdeviceptr)device, *pinned = 0;
}

static void no_context() {
  start();
  cuModuleLoadData(&module, PTX), cuModuleGetFunction(&function, module, "empty"), cuDeviceGetDefaultMemPool(&pool, 0);
  cuGraphCreate(&graph, 0), cuGraphAddEmptyNode(&node, graph, nullptr, 0), cuGraphInstantiate(&exec, graph, 0);
  CUDA_ARRAY_DESCRIPTOR layout = {8, 8, CU_AD_FORMAT_FLOAT, 1};
  CUarray array;
  CUtexObject texture;
  CUDA_RESOURCE_DESC resource = {};
  CUDA_TEXTURE_DESC sampling = {};
  cuArrayCreate(&array, &layout), resource.res.array.hArray = array, cuTexObjectCreate(&texture, &resource, &sampling, nullptr);
  cuCtxSetCurrent(nullptr);
  CUstreamAttrValue value = {};
  SHOW(cuStreamCreate(&made, 0)); SHOW(cuEventCreate(&later, 0)); SHOW(cuStreamSynchronize(0)); SHOW(cuStreamGetCtx(0, &current));
  SHOW(cuStreamQuery(CU_STREAM_PER_THREAD)); SHOW(cuStreamGetFlags(stream, &word)); SHOW(cuStreamGetPriority(stream, &number));
  SHOW(cuStreamGetId(stream, &wide)); SHOW(cuStreamGetDevice(stream, &number)); SHOW(cuStreamIsCapturing(stream, &status));
  SHOW(cuStreamIsCapturing(0, &status)); SHOW(cuStreamGetAttribute(stream, CU_STREAM_ATTRIBUTE_PRIORITY, &value));
  SHOW(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_PRIORITY, &value)); SHOW(cuStreamCopyAttributes(stream, stream));
  SHOW(cuEventRecord(event, stream)); SHOW(cuEventRecord(event, 0)); SHOW(cuEventSynchronize(event)); SHOW(cuEventQuery(event));
  SHOW(cuEventElapsedTime(&milliseconds, event, event)); SHOW(cuStreamWaitEvent(stream, event, 0)); SHOW(cuStreamWaitEvent(0, event, 0));
  SHOW(cuLaunchHostFunc(stream, ignore, nullptr)); SHOW(cuStreamAddCallback(stream, [](CUstream, CUresult, void *) {}, nullptr, 0));
  SHOW(cuStreamWriteValue32(stream, memory, 1, 0)); SHOW(cuMemsetD8Async(memory, 0, 4, stream)); SHOW(cuMemsetD8(memory, 0, 4));
  SHOW(cuMemcpyHtoDAsync(memory, pinned, 4, stream)); SHOW(cuMemcpyDtoHAsync(pageable, memory, 4, stream));
  SHOW(cuMemcpyHtoD(memory, pinned, 4)); SHOW(cuMemcpy(memory, memory + 4, 4)); SHOW(cuMemcpyPeer(memory, context, memory + 4, context, 4));
  SHOW(cuMemAllocAsync(&address, 64, stream)); SHOW(cuMemFreeAsync(address, stream));
  SHOW(cuMemAllocFromPoolAsync(&address, 64, pool, stream)); SHOW(cuStreamSynchronize(stream)); SHOW(cuMemFree(address));
  SHOW(cuMemAllocAsync(&address, 64, 0)); SHOW(cuMemAllocHost(&pointer, 64)); SHOW(cuMemHostAlloc(&pointer, 64, 1));
  SHOW(cuMemAllocManaged(&address, 64, 1)); SHOW(cuMemHostRegister(pageable, 64, 0)); SHOW(cuMemGetInfo(&size, &size));
  SHOW(cuMemGetAddressRange(&address, &size, memory)); SHOW(cuMemHostGetFlags(&word, pinned));
  SHOW(cuMemHostGetDevicePointer(&address, pinned, 0));
  CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  SHOW(cuMemPrefetchAsync((CUdeviceptr)managed, 64, gpu, 0, stream)); SHOW(cuMemAdvise((CUdeviceptr)managed, 64, CU_MEM_ADVISE_SET_READ_MOSTLY, gpu));
  SHOW(cuMemRangeGetAttribute(&number, 4, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, (CUdeviceptr)managed, 64));
  SHOW(cuStreamAttachMemAsync(stream, (CUdeviceptr)managed, 0, 1));
  const auto dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const char *name;
  CUfunction found;
  SHOW(cuKernelGetAttribute(&number, dynamic, kernel, 0)); SHOW(cuKernelSetAttribute(dynamic, 60000, kernel, 0));
  SHOW(cuKernelGetAttribute(&number, dynamic, kernel, 1)); SHOW(cuKernelSetAttribute(dynamic, 60000, kernel, 1));
  SHOW(cuKernelSetCacheConfig(kernel, CU_FUNC_CACHE_PREFER_L1, 0)); SHOW(cuKernelGetName(&name, kernel)); SHOW(cuKernelGetFunction(&found, kernel));
  SHOW(cuFuncGetAttribute(&number, dynamic, function)); SHOW(cuFuncSetAttribute(function, dynamic, 100)); SHOW(cuFuncGetName(&name, function));
  SHOW(cuFuncSetCacheConfig(function, CU_FUNC_CACHE_PREFER_L1)); SHOW(cuFuncLoad(function));
  SHOW(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, function, 32, 0));
  SHOW(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, (CUfunction)kernel, 32, 0));
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 60000, stream};
  SHOW(cuOccupancyMaxPotentialClusterSize(&number, (CUfunction)kernel, &config));
  SHOW(cuLaunchKernelEx(&config, (CUfunction)kernel, nullptr, nullptr));
  SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
  SHOW(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
  SHOW(cuLaunchCooperativeKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr));
  SHOW(cuLibraryGetKernel(&kernel, library, "required")); SHOW(cuKernelGetParamInfo(kernel, 0, &size, &size));
  SHOW(cuLibraryGetGlobal(&address, &size, library, "word")); SHOW(cuModuleGetGlobal(&address, &size, module, "word"));
  SHOW(cuModuleGetFunction(&found, module, "required"));
  CUDA_HOST_NODE_PARAMS host = {ignore};
  CUDA_MEMSET_NODE_PARAMS fill = {memory, 0, 0, 4, 1, 1};
  CUDA_KERNEL_NODE_PARAMS launch = {nullptr, 1, 1, 1, 1, 1, 1};
  SHOW(cuGraphAddEmptyNode(&node, graph, nullptr, 0)); SHOW(cuGraphAddHostNode(&node, graph, nullptr, 0, &host));
  SHOW(cuGraphAddEventRecordNode(&node, graph, nullptr, 0, event)); SHOW(cuGraphAddMemsetNode(&node, graph, nullptr, 0, &fill, context));
  cuLibraryGetKernel(&launch.kern, library, "empty"), launch.ctx = context, cuCtxSetCurrent(context);
  SHOW(cuGraphAddKernelNode(&next, graph, nullptr, 0, &launch));
  cuCtxSetCurrent(nullptr);
  SHOW(cuGraphKernelNodeSetAttribute(next, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
  SHOW(cuGraphInstantiate(&second_exec, graph, 0)); SHOW(cuGraphUpload(exec, stream)); SHOW(cuGraphLaunch(exec, stream)); SHOW(cuGraphLaunch(exec, 0));
  SHOW(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); SHOW(cuMemsetD8Async(memory, 0, 4, stream)); SHOW(cuStreamEndCapture(stream, &copy));
  SHOW(cuCtxSynchronize_v2(context)); SHOW(cuCtxGetStreamPriorityRange(&number, &number));
  SHOW(cuArrayGetDescriptor(&layout, array)); SHOW(cuTexObjectGetResourceDesc(&resource, texture)); SHOW(cuTexObjectDestroy(texture));
  SHOW(cuArrayDestroy(array)); SHOW(cuEventDestroy(event)); SHOW(cuStreamDestroy(stream)); SHOW(cuModuleUnload(module));
  SHOW(cuMemFree(memory)); SHOW(cuMemFreeHost(pinned)); SHOW(cuMemFree((CUdeviceptr)managed)); SHOW(cuMemFree(0)); VALUE(has_context());
}

static void references() {
  cuInit(0);
  SHOW(cuDevicePrimaryCtxRetain(&context, 0)); SHOW(cudaMalloc(&device, 4)); SHOW(cuDevicePrimaryCtxRelease(0)); VALUE(is_active());
  SHOW(cudaMemset(device, 0, 4)); SHOW(cudaInitDevice(0, 0, 0)); SHOW(cudaInitDevice(0, 0, 0));
  SHOW(cudaDeviceReset()); VALUE(is_active()); VALUE(has_context()); SHOW(cuMemAlloc(&memory, 4));
  SHOW(cuDevicePrimaryCtxRetain(&context, 0)); SHOW(cuDevicePrimaryCtxRelease(0)); VALUE(is_active());
  SHOW(cudaMalloc(&device, 4)); SHOW(cuDevicePrimaryCtxRetain(&context, 0)); SHOW(cuDevicePrimaryCtxRelease(0)); VALUE(is_active());
  SHOW(cuDevicePrimaryCtxRetain(&context, 0)); cuCtxGetId(context, &wide); unsigned long long id = wide;
  SHOW(cuDevicePrimaryCtxReset(0)); VALUE(is_active()); SHOW(cuMemAlloc(&memory, 4));
  SHOW(cudaMalloc(&device, 4)); SHOW(cuCtxGetId(context, &wide)); VALUE(wide == id); SHOW(cuDevicePrimaryCtxRelease(0)); VALUE(is_active());
  SHOW(cudaMemset(device, 0, 4)); SHOW(cuDevicePrimaryCtxRelease(0)); VALUE(is_active()); SHOW(cuDevicePrimaryCtxRelease(0));
}

static void first_calls() {
  SHOW(cudaGetDevice(&number)); SHOW(cudaGetDeviceFlags(&word)); cuInit(0); VALUE(is_active()); VALUE(has_context());
  SHOW(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD)); SHOW(cudaInitDevice(0, 0, 0)); VALUE(is_active()); VALUE(has_context());
  SHOW(cudaGetDeviceFlags(&word)); VALUE(word); SHOW(cudaFree(nullptr)); VALUE(has_context());
  SHOW(cudaDeviceReset()); SHOW(cudaGetDeviceFlags(&word)); VALUE(word);
  SHOW(cuDevicePrimaryCtxRetain(&context, 0)); SHOW(cuCtxSetCurrent(context)); SHOW(cudaMalloc(&device, 4));
  std::thread([] { SHOW(cudaPointerGetAttributes((cudaPointerAttributes *)pageable, device)); VALUE(has_context()); }).join();
  cudaEventCreate(&event), cudaEventRecord(event), cudaEventSynchronize(event);
  std::thread([] { SHOW(cudaEventQuery(event)); SHOW(cudaEventElapsedTime(&milliseconds, event, event)); VALUE(has_context()); }).join();
  std::thread([] { SHOW(cudaGraphCreate(&graph, 0)); VALUE(has_context()); }).join();
  std::thread([] { SHOW(cudaDeviceGetDefaultMemPool(&pool, 0)); VALUE(has_context()); }).join();
}

static void reset() {
  start();
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, GPU};
  int *pooled;
  cudaMemPoolCreate(&pool, &properties), cudaMallocFromPoolAsync(&pooled, 64, pool, stream), cudaMemsetAsync(pooled, 1, 64, stream);
  cudaStreamSynchronize(stream), cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000, kernel, 0);
  cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000), cudaDeviceSetMemPool(0, pool);
  cuCtxCreate(&other, nullptr, 0, 0), cuMemAlloc(&address, 64), cudaMalloc(&pointer, 64);
  LAUNCH(nothing<<<1, 1, 60000>>>()); SHOW(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 60000, 0, nullptr, nullptr));
  SHOW(cudaDeviceReset()); VALUE(is_active()); SHOW(cuMemsetD8(address, 0, 64)); SHOW(cudaMemset(pointer, 0, 64)); SHOW(cudaMemset(device, 0, 4));
  SHOW(cuMemAllocAsync(&address, 64, 0)); SHOW(cuCtxDestroy(other)); SHOW(cuMemsetD8(address, 0, 64)); SHOW(cuMemFreeAsync(address, 0));
  SHOW(cudaDeviceReset()); SHOW(cudaMemcpy(&number, pooled, 4, cudaMemcpyDefault)); VALUE(number);
  cudaMemPool_t now;
  SHOW(cudaDeviceGetMemPool(&now, 0)); VALUE(now == pool); SHOW(cudaFreeAsync(pooled, 0)); SHOW(cudaMemPoolDestroy(pool));
  LAUNCH(nothing<<<1, 1, 60000>>>()); SHOW(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 60000, 0, nullptr, nullptr));
}

static void kernel_attributes() {
  start();
  const auto dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  auto launch = [](void *code, unsigned shared) { return cuLaunchKernel((CUfunction)code, 4, 1, 1, 1, 1, 1, shared, 0, nullptr, nullptr); };
  cuKernelGetFunction(&function, kernel);
  SHOW(cuKernelSetAttribute(dynamic, 60000, kernel, 0)); SHOW(launch(function, 60000));
  SHOW(cuFuncSetAttribute(function, dynamic, 70000)); SHOW(cuKernelSetAttribute(dynamic, 50000, kernel, 0));
  SHOW(launch(function, 70000)); SHOW(launch(kernel, 70000)); cuKernelGetAttribute(&number, dynamic, kernel, 0); VALUE(number);
  cuFuncGetAttribute(&number, dynamic, function); VALUE(number);
  SHOW(cuFuncGetAttribute(&number, dynamic, (CUfunction)kernel)); SHOW(cuFuncSetAttribute((CUfunction)kernel, dynamic, 80000));
  cuLibraryGetKernel(&kernel, library, "required");
  void *arguments[] = {&device};
  for (unsigned x : {1, 32, 64}) SHOW(cuLaunchKernel((CUfunction)kernel, 2, 1, 1, x, 1, 1, 0, 0, arguments, nullptr)), VALUE(total());
  cuKernelGetAttribute(&number, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel, 0); VALUE(number);
  SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributeRequiredClusterWidth, 2)); LAUNCH(nothing<<<4, 1>>>());
  cudaFuncSetAttribute(nothing, cudaFuncAttributeRequiredClusterHeight, 1), cudaFuncSetAttribute(nothing, cudaFuncAttributeRequiredClusterDepth, 1);
  LAUNCH(nothing<<<4, 1>>>()); LAUNCH(nothing<<<3, 1>>>());
  for (int axis = 0; axis < 3; axis++) cudaFuncSetAttribute(nothing, cudaFuncAttribute(cudaFuncAttributeRequiredClusterWidth + axis), 0);
  LAUNCH(nothing<<<3, 1>>>());
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  cudaLaunchConfig_t config = {8, 32, 0, stream, &attribute, 1};
  for (unsigned width : {2, 4}) attribute.val.clusterDim = {width, 1, 1}, SHOW(cudaLaunchKernelEx(&config, at_most_pairs));
  config.numAttrs = 0;
  SHOW(cudaOccupancyMaxPotentialClusterSize(&number, nothing, &config)); VALUE(number);
}

static void shape() {
  int seen[7];
  cudaMemcpy(seen, device, sizeof seen, cudaMemcpyDefault), cudaMemset(device, 0, sizeof seen);
  printf("%d threads, grid %d %d, block %d %d, %d clusters of %d\n", seen[0], seen[1], seen[2], seen[3], seen[4], seen[5], seen[6]);
}

static void block_sizes() {
  start();
  LAUNCH(sized<<<3, 1>>>(device)); shape(); LAUNCH(sized<<<dim3(2, 3), dim3(32, 2)>>>(device)); shape();
  LAUNCH(sized<<<3, 64>>>(device)); shape(); LAUNCH(only_block<<<3, 1>>>(device)); shape(); LAUNCH(only_block<<<3, 64>>>(device)); shape();
  LAUNCH(sized<<<dim3(1, 40000), 1>>>(device)); cudaMemset(device, 0, 28);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  cudaLaunchConfig_t config = {4, 1, 0, 0, &attribute, 1};
  attribute.val.clusterDim = {2, 2, 1}; SHOW(cudaLaunchKernelEx(&config, sized, device)); shape();
  attribute.val.clusterDim = {2, 1, 1}; SHOW(cudaLaunchKernelEx(&config, sized, device)); shape();
  void *arguments[] = {&device};
  cudaKernelNodeParams launch = {(void *)sized, 3, 1, 0, arguments};
  cudaGraphCreate(&graph, 0); SHOW(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
  SHOW(cudaGraphKernelNodeGetParams(node, &launch)); VALUE(launch.gridDim.x); VALUE(launch.blockDim.x);
  SHOW(cudaGraphKernelNodeSetParams(node, &launch)); cudaGraphInstantiate(&exec, graph, 0), cudaGraphLaunch(exec, 0); shape();
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, sized); VALUE(attributes.maxThreadsPerBlock); VALUE(attributes.requiredClusterWidth);
  VALUE(attributes.clusterDimMustBeSet);
  for (int threads : {1, 64, 128}) number = -1, SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, sized, threads, 0)), VALUE(number);
}

static void ranges(const void *start, size_t bytes) {
  for (int attribute = 1; attribute <= 8; attribute++)
    number = 77, cudaMemRangeGetAttribute(&number, 4, (cudaMemRangeAttribute)attribute, start, bytes), printf(" %d", number);
  puts("");
}

static void advice() {
  start();
  const size_t page = 4096;
  ranges(managed, page);
  SHOW(cudaMemAdvise(managed + page + 8, 8, cudaMemAdviseSetReadMostly, GPU));
  ranges(managed + page, page), ranges(managed + page, page + 1), ranges(managed, 8);
  SHOW(cudaMemAdvise(managed, 4 * page, cudaMemAdviseSetPreferredLocation, GPU)); SHOW(cudaMemAdvise(managed, 8 * page, cudaMemAdviseSetAccessedBy, GPU));
  SHOW(cudaMemAdvise(managed + 2 * page, 4 * page, cudaMemAdviseSetPreferredLocation, HOST));
  SHOW(cudaMemAdvise(managed + 5 * page, page, cudaMemAdviseUnsetAccessedBy, GPU));
  SHOW(cudaMemPrefetchAsync(managed, 3 * page, GPU, 0, stream)); SHOW(cudaMemPrefetchAsync(managed + 3 * page, page, HOST, 0, stream));
  cudaStreamSynchronize(stream);
  for (int first = 0; first < 7; first++) ranges(managed + first * page, page), ranges(managed + first * page, 2 * page);
  SHOW(cudaMemAdvise(variable, sizeof variable, cudaMemAdviseSetReadMostly, GPU)); ranges(variable, sizeof variable);
  SHOW(cudaMemAdvise(managed, 0, cudaMemAdviseSetReadMostly, GPU)); SHOW(cudaMemPrefetchAsync(managed, 0, GPU, 0, stream));
  SHOW(cudaMemRangeGetAttribute(&number, 4, cudaMemRangeAttributeReadMostly, managed, 0));
  SHOW(cudaStreamAttachMemAsync(stream, managed, 1 << 20)); SHOW(cudaStreamAttachMemAsync(stream, managed, 64));
  SHOW(cudaStreamAttachMemAsync(stream, managed + 64, 0));
  SHOW(cudaMemAdvise(pageable, 64, cudaMemAdviseSetReadMostly, GPU)); SHOW(cudaMemPrefetchAsync(pageable, 64, GPU, 0, stream));
  SHOW(cudaMemPrefetchAsync(pinned, 64, GPU, 0, stream)); cudaDeviceGetAttribute(&number, cudaDevAttrPageableMemoryAccess, 0); VALUE(number);
}

static long long pool_attribute(cudaMemPoolAttr attribute) { return cudaMemPoolGetAttribute(pool, attribute, &wide), wide; }

static void pools() {
  start();
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, GPU};
  properties.maxSize = 64 << 20;
  void *more;
  SHOW(cudaMemPoolCreate(&pool, &properties)); SHOW(cudaMallocFromPoolAsync(&pointer, 40 << 20, pool, stream));
  SHOW(cudaMallocFromPoolAsync(&more, 40 << 20, pool, stream)); SHOW(cudaMallocFromPoolAsync(&more, 1000, pool, stream));
  VALUE(pool_attribute(cudaMemPoolAttrUsedMemCurrent)); VALUE(pool_attribute(cudaMemPoolAttrReservedMemCurrent));
  SHOW(cudaFreeAsync(pointer, stream)); SHOW(cudaFreeAsync(more, stream)); VALUE(pool_attribute(cudaMemPoolAttrReservedMemCurrent));
  SHOW(cudaStreamSynchronize(stream)); VALUE(pool_attribute(cudaMemPoolAttrUsedMemCurrent)); VALUE(pool_attribute(cudaMemPoolAttrReservedMemCurrent));
  SHOW(cudaMallocFromPoolAsync(&pointer, 64, pool, stream)); SHOW(cudaMemPoolDestroy(pool)); SHOW(cudaMemsetAsync(pointer, 0, 64, stream));
  SHOW(cudaFreeAsync(pointer, stream)); SHOW(cudaFreeAsync(managed, stream)); SHOW(cudaFreeAsync(pinned, stream));
  SHOW(cuMemAllocAsync(&address, 0, stream)); SHOW(cuMemAddressReserve(&address, 4096, 0, 0, 0)); SHOW(cuMemAddressReserve(&address, 100, 0, 0, 0));
}

static int batch(size_t count, size_t kinds, size_t first, cudaStream_t on) {
  void *to[] = {device, device + 1};
  const void *from[] = {pinned, pinned + 1};
  size_t bytes[] = {4, 4}, firsts[] = {first, 1};
  cudaMemcpyAttributes attributes[] = {{cudaMemcpySrcAccessOrderStream}, {cudaMemcpySrcAccessOrderDuringApiCall}};
  return cudaMemcpyBatchAsync(to, from, bytes, count, attributes, firsts, kinds, on);
}
static void begin() { cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); }
static int end() { return cudaStreamEndCapture(stream, &graph); }
static int nodes() { return cudaGraphGetNodes(graph, nullptr, &size), size; }

static void copies() {
  start();
  SHOW(batch(2, 2, 0, stream)); SHOW(batch(2, 1, 0, stream)); SHOW(batch(2, 0, 0, stream)); SHOW(batch(2, 1, 1, stream));
  SHOW(batch(1, 2, 0, stream)); SHOW(batch(0, 0, 0, stream)); SHOW(batch(2, 1, 0, 0)); SHOW(batch(2, 1, 0, cudaStreamPerThread));
  SHOW(cuStreamWriteValue32(stream, memory + 2, 1, 0)); SHOW(cuStreamWriteValue64(stream, memory + 4, 1, 0));
  SHOW(cuStreamWriteValue32(stream, (CUdeviceptr)pageable, 1, 0)); SHOW(cuStreamWriteValue32(stream, (CUdeviceptr)managed, 1, 0));
  begin(); SHOW(cuStreamWriteValue32(stream, memory, 7, 0)); SHOW(end()); VALUE(nodes());
  CUgraphNodeType type;
  size = 1, cudaGraphGetNodes(graph, &node, &size), cuGraphNodeGetType(node, &type); VALUE(type);
  SHOW(cudaGraphInstantiate(&exec, graph, 0)); SHOW(cudaGraphLaunch(exec, stream)); SHOW(cudaStreamSynchronize(stream));
  SHOW(cudaMemcpy2D(device, 0, pageable, 0, 16, 1, cudaMemcpyDefault)); SHOW(cudaMemset2D(device, 0, 0, 16, 1));
  SHOW(cudaMemcpyToSymbol(table, pageable, 0, 100)); SHOW(cudaMemcpy(device, pageable, 0, (cudaMemcpyKind)9));
  CUDA_MEMCPY3D box = {};
  box.srcMemoryType = box.dstMemoryType = CU_MEMORYTYPE_DEVICE, box.srcDevice = memory, box.dstDevice = memory + 512;
  box.WidthInBytes = 16, box.Height = 2, box.Depth = 2; SHOW(cuMemcpy3D(&box));
  box.srcPitch = box.dstPitch = 16; SHOW(cuMemcpy3D(&box));
  box.srcHeight = box.dstHeight = 2; SHOW(cuMemcpy3D(&box)); box.srcLOD = 1; SHOW(cuMemcpy3D(&box));
  CUDA_MEMCPY2D rows = {};
  rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE, rows.srcDevice = memory, rows.dstDevice = memory + 512;
  rows.WidthInBytes = 16, rows.Height = 2; SHOW(cuMemcpy2D(&rows));
  static const char constant[8192] = {1};
  SHOW(cudaHostRegister((void *)constant, 64, cudaHostRegisterReadOnly)); SHOW(cudaMemcpy(device, constant, 64, cudaMemcpyDefault));
}

static void graphs() {
  start();
  int amount = 1;
  void *arguments[] = {&device, &amount};
  cudaKernelNodeParams launch = {(void *)add, 1, 1, 0, arguments};
  cudaLaunchAttributeValue value = {};
  cudaGraphExecUpdateResultInfo info;
  cudaGraphCreate(&graph, 0), cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch), cudaGraphAddKernelNode(&next, graph, &node, 1, &launch);
  value.priority = -1, cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributePriority, &value);
  SHOW(cudaGraphKernelNodeCopyAttributes(next, node)); cudaGraphKernelNodeGetAttribute(next, cudaLaunchAttributePriority, &value); VALUE(value.priority);
  CUgraphNode twice[] = {node, node};
  SHOW(cudaGraphAddEmptyNode(&last, graph, twice, 2)); cudaGraphAddEmptyNode(&last, graph, &next, 1);
  cudaGraphInstantiate(&exec, graph, 0); SHOW(cudaGraphNodeSetEnabled(exec, last, 0)); SHOW(cudaGraphNodeSetEnabled(exec, next, 0));
  SHOW(cudaGraphExecUpdate(exec, graph, &info)); cudaGraphLaunch(exec, stream); VALUE(total());
  cudaGraphNodeSetEnabled(exec, next, 1), cudaGraphClone(&copy, graph), cudaGraphNodeFindInClone(&last, node, copy);
  value.cooperative = 1, cudaGraphKernelNodeSetAttribute(last, cudaLaunchAttributeCooperative, &value);
  SHOW(cudaGraphExecUpdate(exec, copy, &info)); VALUE(info.result);
  // The same graph, with its nodes made in the other order.
  cudaGraphCreate(&copy, 0), cudaGraphAddEmptyNode(&last, copy, nullptr, 0), amount = 10;
  cudaGraphAddKernelNode(&next, copy, nullptr, 0, &launch), cudaGraphAddKernelNode(&node, copy, nullptr, 0, &launch);
  cudaGraphAddDependencies(copy, &node, &next, nullptr, 1), cudaGraphAddDependencies(copy, &next, &last, nullptr, 1);
  SHOW(cudaGraphExecUpdate(exec, copy, &info)); cudaGraphLaunch(exec, stream); VALUE(total());
  begin(); cudaMallocAsync(&pointer, 64, stream), cudaFreeAsync(pointer, stream); SHOW(end());
  SHOW(cudaGraphInstantiate(&exec, graph, 0)); SHOW(cudaGraphInstantiate(&second_exec, graph, 0)); SHOW(cudaGraphClone(&copy, graph));
  SHOW(cudaGraphAddChildGraphNode(&node, (cudaGraphCreate(&copy, 0), copy), nullptr, 0, graph));
  SHOW(cudaGraphAddMemFreeNode(&node, copy, nullptr, 0, pointer));
  size = 1, cudaGraphGetNodes(graph, &node, &size); SHOW(cudaGraphDestroyNode(node));
  cudaGraphExecDestroy(exec); SHOW(cudaGraphInstantiate(&exec, graph, 0));
  // A branch that the program cuts off by hand need not be joined.
  begin(); nothing<<<1, 1, 0, stream>>>();
  SHOW(cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, cudaStreamSetCaptureDependencies));
  nothing<<<1, 1, 0, stream>>>(); SHOW(end()); VALUE(nodes());
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, 1, 0, stream, &early, 1};
  cudaGraphEdgeData data = {};
  begin(); nothing<<<1, 1, 0, stream>>>(); cudaLaunchKernelEx(&config, nothing); SHOW(end());
  size = 1; SHOW(cudaGraphGetEdges(graph, &node, &next, &data, &size)); VALUE(data.from_port); VALUE(data.type);
  cudaStreamCreateWithPriority(&stream, 0, -2), begin(); nothing<<<1, 1, 0, stream>>>(); end();
  size = 1, cudaGraphGetNodes(graph, &node, &size), cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributePriority, &value); VALUE(value.priority);
  cudaStreamCreate(&made); SHOW(cudaStreamCopyAttributes(made, stream)); cudaStreamGetPriority(made, &number); VALUE(number);
  begin(); SHOW(cudaStreamEndCapture(stream, nullptr)); SHOW(cudaStreamIsCapturing(stream, (cudaStreamCaptureStatus *)&status)); VALUE(status);
}

// Calls whose legality during a capture the random sequences do not try.
static void during_capture() {
  start();
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaGraphCreate(&copy, 0), cudaGraphInstantiate(&exec, copy, 0);
  cudaArray_t array;
  cudaTextureObject_t texture;
  cudaResourceDesc resource = {};
  cudaTextureDesc sampling = {};
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, GPU};
  auto format = cudaCreateChannelDesc<float>();
  cudaMallocArray(&resource.res.array.array, &format, 8, 8), cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
#define TRY(...) (begin(), printf("%s -> %d", #__VA_ARGS__, (int)(__VA_ARGS__)), printf(", %d\n", end()))
  TRY(cudaMallocArray(&array, &format, 8, 8)); TRY(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr); TRY(cudaDestroyTextureObject(texture));
  TRY(cudaMemPoolCreate(&pool, &properties)); TRY(cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, GPU));
  TRY(cudaDeviceSetLimit(cudaLimitStackSize, 2048)); TRY(cudaMemcpyToSymbol(table, pageable, 4)); TRY(cuModuleLoadData(&module, PTX));
  TRY(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 100)); TRY(cudaFreeHost(nullptr));
  TRY(cudaGraphInstantiate(&second_exec, copy, 0)); TRY(cudaGraphUpload(exec, made)); TRY(cudaGraphUpload(exec, stream));
  TRY(cudaGraphExecUpdate(exec, copy, (cudaGraphExecUpdateResultInfo *)pageable)); TRY(cudaDeviceGraphMemTrim(0));
  TRY(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &wide)); TRY(cudaDestroyTextureObject(0));
  TRY(cudaGraphExecDestroy(exec)); TRY(cudaEventDestroy(later)); TRY(cudaStreamDestroy(made));
  cudaLaunchAttributeValue value = {};
  TRY(cudaStreamSetAttribute(stream, cudaLaunchAttributeAccessPolicyWindow, &value));
  TRY(cudaStreamGetAttribute(stream, cudaLaunchAttributePriority, &value));
}

int main(int argc, char **argv) {
#define SCENARIO(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0;
  SCENARIO(no_context) SCENARIO(references) SCENARIO(first_calls) SCENARIO(reset) SCENARIO(kernel_attributes) SCENARIO(block_sizes)
  SCENARIO(advice) SCENARIO(pools) SCENARIO(copies) SCENARIO(graphs) SCENARIO(during_capture)
  return 2;
}
