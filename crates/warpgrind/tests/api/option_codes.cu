// Gives each call that takes flags every bit, and each that takes an enumerator every number, and prints the answers.
// Usage: option_codes [PART PARTS]
//
// A line has a call, and an answer for each value: the status, and after commas what the program could then see.
#include "trials.h"
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <string>
#include <vector>

__global__ void nothing() {}
__global__ void __cluster_dims__(2) paired() {}

static const char PTX[] = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }\n";
static const size_t UNIT = 2 << 20;
static const cudaMemLocation GPU = {cudaMemLocationTypeDevice, 0};
static const CUmemLocation DRIVER_GPU = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

static char *device, *pinned, *managed;
alignas(4096) static char pageable[4096];
static cudaStream_t stream;
static cudaEvent_t event, untimed;
static cudaGraph_t graph;
static cudaGraphNode_t node;
static cudaMemPool_t pool;
static cudaArray_t array;
static CUfunction function;
static CUkernel kernel;
static CUcontext context;
static cudaKernelNodeParams launch_of_nothing = {(void *)nothing, 2, 32};
static std::string seen;

static void prepare() {
  cudaMalloc(&device, 4096), cudaMallocHost(&pinned, 4096), cudaMallocManaged(&managed, 4096), cudaMemset(device, 0, 4096);
  cudaStreamCreate(&stream), cudaEventCreate(&event), cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  cudaGraphCreate(&graph, 0), cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch_of_nothing);
  cudaDeviceGetDefaultMemPool(&pool, 0), cuCtxGetCurrent(&context);
  cudaGetKernel((cudaKernel_t *)&kernel, nothing), cuKernelGetFunction(&function, kernel);
  auto format = cudaCreateChannelDesc<uchar4>();
  cudaMallocArray(&array, &format, 8, 8);
}

// An enumerator of any type.
struct Any {
  unsigned number;
  template <class T> operator T() const { return (T)number; }
};
// Room for any output, or an input whose first words are given.
struct Room {
  int words[64];
  template <class T> operator T *() { return (T *)words; }
  template <class T> T as() { return *(T *)words; }
};
static Room out;
static Room &words(int a, int b = 0, int c = 0) { static Room in; return in = {{a, b, c}}; }
static void see(long long value) { seen += "," + std::to_string(value); }
// Shows the first word of the output, after a call that succeeded.
static int shown(int code) { return code ? code : (see(out.words[0]), 0); }
#define THEN(call, ...) [&]() -> int { int status = call; return status ? status : (__VA_ARGS__, 0); }()

static bool takes_event(unsigned id) { return id == cudaLaunchAttributeProgrammaticEvent || id == cudaLaunchAttributeLaunchCompletionEvent; }
static Room &fitting_value(unsigned id) {
  if (id == cudaLaunchAttributeClusterDimension || id == cudaLaunchAttributePreferredClusterDimension) return words(2, 1, 1);
  if (takes_event(id))
    return words((size_t)untimed, (size_t)untimed >> 32);
  return words(id == cudaLaunchAttributeAccessPolicyWindow ? 0 : id == cudaLaunchAttributePriority ? -1 : 1);
}
static int launch_with(unsigned id, Room &value, void (*code)() = nothing) {
  cudaLaunchAttribute attribute = {Any{id}};
  memcpy(&attribute.val, value.words, sizeof attribute.val);
  cudaLaunchConfig_t config = {4, 32, 0, stream, &attribute, 1};
  return cudaLaunchKernelEx(&config, code);
}
static cudaGraphNode_t new_node() { return cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch_of_nothing), node; }
static cudaStream_t new_stream() { return cudaStreamCreate(&stream), stream; }
static int while_capturing(const std::function<int()> &call) {
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  int code = call();
  return see(cudaStreamEndCapture(stream, out)), code;
}
static int copy_batch(const std::function<void(cudaMemcpyAttributes &)> &change) {
  cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
  change(attributes);
  void *to = device;
  const void *from = pinned;
  size_t bytes = 64, first = 0;
  return cudaMemcpyBatchAsync(&to, &from, &bytes, 1, &attributes, &first, 1, stream);
}
static int create_pool(const std::function<void(cudaMemPoolProps &)> &change) {
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, GPU};
  return change(properties), cudaMemPoolCreate(&pool, &properties);
}
static int create_physical(const std::function<void(CUmemAllocationProp &)> &change, unsigned flags = 0) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, DRIVER_GPU};
  return change(properties), cuMemCreate(out, UNIT, &properties, flags);
}
static int map(unsigned flags, unsigned access) {
  CUdeviceptr address;
  CUmemAccessDesc description = {DRIVER_GPU, Any{access}};
  cuMemAddressReserve(&address, UNIT, 0, 0, 0), create_physical([](auto &) {});
  int code = cuMemMap(address, UNIT, 0, out.as<CUmemGenericAllocationHandle>(), flags);
  return code ? code : cuMemSetAccess(address, UNIT, &description, 1);
}
static int granularity(unsigned option) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, DRIVER_GPU};
  return shown(cuMemGetAllocationGranularity(out, &properties, Any{option}));
}
static int pool_access(unsigned flags) {
  cudaMemAccessDesc description = {GPU, Any{flags}};
  return THEN(cudaMemPoolSetAccess(pool, &description, 1), shown(cudaMemPoolGetAccess(out, pool, &description.location)));
}
static int texture(const std::function<void(cudaTextureDesc &, cudaResourceDesc &)> &change) {
  cudaResourceDesc resource = {};
  cudaTextureDesc sampling = {};
  resource.res.array.array = array, sampling.readMode = cudaReadModeNormalizedFloat;
  return change(sampling, resource), cudaCreateTextureObject(out, &resource, &sampling, nullptr);
}
static int driver_texture(unsigned flags, unsigned resource_flags) {
  CUDA_RESOURCE_DESC resource = {};
  CUDA_TEXTURE_DESC sampling = {};
  resource.res.array.hArray = (CUarray)array, resource.flags = resource_flags, sampling.flags = flags;
  return cuTexObjectCreate(out, &resource, &sampling, nullptr);
}
static int create_array(unsigned flags, size_t depth) {
  auto format = cudaCreateChannelDesc<float>();
  return depth ? cudaMalloc3DArray(out, &format, {8, 8, depth}, flags) : cudaMallocArray(out, &format, 8, 8, flags);
}
static int copy_rows(unsigned source_type) {
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = Any{source_type}, copy.srcHost = pinned, copy.srcDevice = (CUdeviceptr)device + 64, copy.srcArray = (CUarray)array;
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE, copy.dstDevice = (CUdeviceptr)device, copy.WidthInBytes = 32, copy.Height = 1;
  return cuMemcpy2D(&copy);
}
// `load` gets one option of the compiler, with a value that suits it.
static int with_jit_option(unsigned id, const std::function<int(CUjit_option *, void **)> &load) {
  CUjit_option option = Any{id};
  bool is_log = id == CU_JIT_INFO_LOG_BUFFER || id == CU_JIT_ERROR_LOG_BUFFER;
  bool is_count = id == CU_JIT_MAX_REGISTERS || id == CU_JIT_THREADS_PER_BLOCK || id == CU_JIT_MAX_THREADS_PER_BLOCK;
  void *value = is_log ? pageable : (void *)size_t(is_count ? 64 : id == CU_JIT_TARGET ? 90 : 0);
  return load(&option, &value);
}
static int link_input(unsigned type) {
  CUlinkState link;
  cuLinkCreate(0, nullptr, nullptr, &link);
  return cuLinkAddData(link, Any{type}, (void *)PTX, sizeof PTX, "", 0, nullptr, nullptr);
}
static int edge(unsigned char from_port, unsigned char to_port, unsigned char type) {
  cudaGraphCreate(&graph, 0);
  cudaGraphNode_t from = new_node(), to = new_node();
  cudaGraphEdgeData data = {from_port, to_port, type};
  size_t count = 1;
  return THEN(cudaGraphAddDependencies(graph, &from, &to, &data, 1), shown(cudaGraphGetEdges(graph, &from, &to, out, &count)),
              see(cudaGraphGetEdges(graph, &from, &to, nullptr, &count)));
}
static int instantiate_with_parameters(unsigned flags) {
  cudaGraphExec_t exec;
  cudaGraphInstantiateParams parameters = {flags, stream};
  int code = cudaGraphInstantiateWithParams(&exec, graph, &parameters);
  return see(parameters.result_out), THEN(code, shown(cudaGraphExecGetFlags(exec, out)));
}
static int child_node(unsigned ownership) {
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeGraph};
  cudaGraphCreate(&parameters.graph.graph, 0), parameters.graph.ownership = Any{ownership};
  return cudaGraphAddNode(out, graph, nullptr, nullptr, 0, &parameters);
}
static int copy_node(unsigned flags) {
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeMemcpy};
  auto &copy = parameters.memcpy.copyParams;
  parameters.memcpy.flags = flags, copy.srcPtr = {pinned, 64}, copy.dstPtr = {device, 64}, copy.extent = {64, 1, 1}, copy.kind = cudaMemcpyDefault;
  return cudaGraphAddNode(out, graph, nullptr, nullptr, 0, &parameters);
}
static int user_object(unsigned flags, unsigned retain_flags) {
  cudaUserObject_t object;
  int code = cudaUserObjectCreate(&object, nullptr, [](void *) {}, 1, flags);
  return code ? code : cudaGraphRetainUserObject(graph, object, 1, retain_flags);
}

struct Sweep { const char *text; std::vector<unsigned> values; std::function<int(unsigned, Any)> call; };
static std::vector<unsigned> up_to(unsigned last) {
  std::vector<unsigned> values;
  for (unsigned value = 0; value <= last; value++) values.push_back(value);
  return values.push_back(99), values;
}
// The value is `v` as a number, and `e` as an enumerator.
#define SWEEP(values, ...) {#__VA_ARGS__, values, [](unsigned v, Any e) -> int { return __VA_ARGS__; }},
static const std::vector<unsigned> BITS = {0, 1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1u << 31};

static const Sweep SWEEPS[] = {
  SWEEP(BITS, cuInit(v))
  SWEEP(BITS, THEN(cudaSetDeviceFlags(v), shown(cudaGetDeviceFlags(out)), shown(cuCtxGetFlags(out))))
  SWEEP(BITS, THEN(cuCtxSetFlags(v & ~0x60), shown(cuCtxGetFlags(out))))
  SWEEP(BITS, THEN(cuDevicePrimaryCtxSetFlags(0, v & ~0x60), shown(cuCtxGetFlags(out))))
  SWEEP(BITS, THEN(cudaInitDevice(0, v, cudaInitDeviceFlagsAreValid), shown(cudaGetDeviceFlags(out))))
  SWEEP(BITS, THEN(cudaInitDevice(0, cudaDeviceScheduleSpin, v), shown(cudaGetDeviceFlags(out))))
  SWEEP(up_to(11), shown(cudaDeviceGetLimit(out, e)))
  SWEEP(up_to(11), shown(cuCtxGetLimit(out, e)))
  SWEEP(up_to(11), cudaDeviceSetLimit(e, v == cudaLimitMaxL2FetchGranularity ? 32 : 4096))
  SWEEP(BITS, THEN(cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, v), shown(cudaDeviceGetLimit(out, cudaLimitMaxL2FetchGranularity))))
  SWEEP(up_to(4), THEN(cudaDeviceSetCacheConfig(e), shown(cudaDeviceGetCacheConfig(out))))
  SWEEP(up_to(4), THEN(cuCtxSetSharedMemConfig(e), shown(cuCtxGetSharedMemConfig(out))))
  SWEEP(BITS, cuGetProcAddress("cuMemcpy", out, 12000, v, nullptr))
  SWEEP(BITS, cudaGetDriverEntryPointByVersion("cuMemcpy", out, 12000, v))

  SWEEP(BITS, THEN(cudaHostAlloc(out, 64, v), shown(cudaHostGetFlags(out, out.as<void *>()))))
  SWEEP(BITS, THEN(cudaHostRegister(pageable, 4096, v), see(shown(cudaHostGetFlags(out, pageable))), cudaHostUnregister(pageable)))
  SWEEP(BITS, cudaMallocManaged(out, 64, v))
  SWEEP(BITS, cudaHostGetDevicePointer(out, pinned, v))
  SWEEP(BITS, cuMemAllocPitch(out, words(0), 64, 2, v))
  SWEEP(BITS, cudaStreamAttachMemAsync(stream, managed, 0, v))
  SWEEP(BITS, cudaStreamAttachMemAsync(0, managed, 0, v))
  SWEEP(BITS, cudaMemPrefetchAsync(managed, 64, GPU, v, stream))
  SWEEP(up_to(7), THEN(cudaMemPrefetchAsync(managed, 64, {e, 0}, 0, stream), cudaDeviceSynchronize(),
                       shown(cudaMemRangeGetAttribute(out, 4, cudaMemRangeAttributeLastPrefetchLocation, managed, 64))))
  SWEEP(up_to(7), cudaMemAdvise(managed, 64, e, GPU))
  SWEEP(up_to(7), cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, {e, 0}))
  SWEEP(up_to(7), THEN(cudaMemAdvise(managed, 64, cudaMemAdviseSetPreferredLocation, {e, 0}),
                       shown(cudaMemRangeGetAttribute(out, 4, cudaMemRangeAttributePreferredLocationType, managed, 64))))
  SWEEP(up_to(7), cudaMemAdvise(managed, 64, cudaMemAdviseSetAccessedBy, {e, 0}))
  SWEEP(up_to(9), shown(cudaMemRangeGetAttribute(out, 4, e, managed, 64)))
  SWEEP(up_to(9), cudaMemRangeGetAttribute(out, 8, e, managed, 64))
  SWEEP(up_to(23), THEN(cuPointerGetAttribute(out, e, (CUdeviceptr)device), see(out.words[0] != 0)))
  SWEEP(up_to(23), THEN(cuPointerGetAttribute(out, e, (CUdeviceptr)pinned), see(out.words[0] != 0)))
  SWEEP(up_to(23), THEN(cuPointerGetAttribute(out, e, (CUdeviceptr)managed), see(out.words[0] != 0)))
  SWEEP(up_to(23), cudaMallocAsync(&device, 64, stream), THEN(cuPointerGetAttribute(out, e, (CUdeviceptr)device), see(out.words[0] != 0)))
  SWEEP(up_to(5), copy_rows(v))
  SWEEP(up_to(4), copy_batch([=](auto &it) { it.srcAccessOrder = e; }))
  SWEEP(up_to(7), copy_batch([=](auto &it) { it.srcLocHint.type = e; }))
  SWEEP(BITS, copy_batch([=](auto &it) { it.flags = v; }))
  SWEEP(BITS, cuStreamWriteValue32(stream, (CUdeviceptr)device, 1, v))
  SWEEP(BITS, cuStreamWriteValue64(stream, (CUdeviceptr)device, 1, v))

  SWEEP(up_to(16), shown(cudaMemPoolGetAttribute(pool, e, out)))
  SWEEP(up_to(16), cudaMemPoolSetAttribute(pool, e, words(0)))
  SWEEP(up_to(16), THEN(cudaMemPoolSetAttribute(pool, e, words(2)), shown(cudaMemPoolGetAttribute(pool, e, out))))
  SWEEP(up_to(4), shown(cudaDeviceGetGraphMemAttribute(0, e, out)))
  SWEEP(up_to(4), cudaDeviceSetGraphMemAttribute(0, e, words(0)))
  SWEEP(up_to(4), pool_access(v))
  SWEEP(up_to(3), create_pool([=](auto &it) { it.allocType = e; }))
  SWEEP(up_to(7), create_pool([=](auto &it) { it.location.type = e; }))
  SWEEP(BITS, create_pool([=](auto &it) { it.handleTypes = e; }))
  SWEEP(BITS, create_pool([=](auto &it) { it.usage = v; }))
  SWEEP(up_to(2), granularity(v))
  SWEEP(BITS, cuMemAddressReserve(out, UNIT, 0, 0, v))
  SWEEP(BITS, create_physical([](auto &) {}, v))
  SWEEP(up_to(3), create_physical([=](auto &it) { it.type = e; }))
  SWEEP(BITS, create_physical([=](auto &it) { it.requestedHandleTypes = e; }))
  SWEEP(up_to(2), create_physical([=](auto &it) { it.allocFlags.compressionType = v; }))
  SWEEP(up_to(2), create_physical([=](auto &it) { it.allocFlags.gpuDirectRDMACapable = v; }))
  SWEEP(BITS, create_physical([=](auto &it) { it.allocFlags.usage = v; }))
  SWEEP(BITS, map(v, CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
  SWEEP(up_to(4), map(0, v))

  SWEEP(BITS, create_array(v, 0))
  SWEEP(BITS, create_array(v, 6))
  SWEEP(up_to(4), texture([=](auto &it, auto &) { it.addressMode[0] = e; }))
  SWEEP(up_to(2), texture([=](auto &it, auto &) { it.filterMode = e; }))
  SWEEP(up_to(2), texture([=](auto &it, auto &) { it.readMode = e; }))
  SWEEP(up_to(1), texture([=](auto &it, auto &) { it.sRGB = v; }))
  SWEEP(up_to(2), texture([=](auto &it, auto &) { it.mipmapFilterMode = e; }))
  SWEEP(up_to(2), texture([=](auto &it, auto &) { it.maxAnisotropy = v; }))
  SWEEP(up_to(1), texture([=](auto &it, auto &) { it.seamlessCubemap = v; }))
  SWEEP(BITS, texture([=](auto &, auto &it) { it.flags = v; }))
  SWEEP(BITS, driver_texture(v, 0))
  SWEEP(BITS, driver_texture(0, v))

  SWEEP(BITS, cudaStreamCreateWithFlags(out, v))
  SWEEP(BITS, cudaEventCreateWithFlags(out, v))
  SWEEP(BITS, cudaEventRecordWithFlags(event, stream, v))
  SWEEP(BITS, cudaStreamWaitEvent(stream, event, v))
  SWEEP(BITS, cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void *) {}, nullptr, v))
  SWEEP(up_to(19), shown(cudaStreamGetAttribute(stream, e, out)))
  SWEEP(up_to(19), THEN(cudaStreamSetAttribute(new_stream(), e, fitting_value(v)), shown(cudaStreamGetAttribute(stream, e, out)),
                        shown(cudaStreamGetPriority(stream, out))))
  SWEEP(up_to(5), cudaStreamSetAttribute(stream, cudaLaunchAttributeSynchronizationPolicy, words(v)))

  SWEEP(up_to(19), launch_with(v, fitting_value(v)))
  SWEEP(up_to(19), launch_with(v, words(0)))
  SWEEP(up_to(19), takes_event(v) ? 0 : launch_with(v, words(200, 1, 1)))
  SWEEP(up_to(4), launch_with(cudaLaunchAttributeClusterDimension, words(v, v > 0, v > 0), paired))
  SWEEP(up_to(19), shown(cudaGraphKernelNodeGetAttribute(node, e, out)))
  SWEEP(up_to(19), THEN(cudaGraphKernelNodeSetAttribute(new_node(), e, fitting_value(v)), shown(cudaGraphKernelNodeGetAttribute(node, e, out))))
  SWEEP(up_to(18), shown(cuFuncGetAttribute(out, e, function)))
  SWEEP(up_to(18), THEN(cuFuncSetAttribute(function, e, 1), shown(cuFuncGetAttribute(out, e, function))))
  SWEEP(up_to(18), cudaFuncSetAttribute(nothing, e, 0))
  SWEEP(up_to(18), cudaFuncSetAttribute(nothing, e, 1))
  SWEEP(up_to(18), cudaFuncSetAttribute(nothing, e, -2))
  SWEEP(up_to(18), cudaFuncSetAttribute(paired, e, 2))
  SWEEP(up_to(18), cudaFuncSetAttribute(paired, e, 4))
  SWEEP(up_to(4), cudaFuncSetCacheConfig(nothing, e))
  SWEEP(up_to(4), cuFuncSetSharedMemConfig(function, e))
  SWEEP(up_to(4), cuKernelSetCacheConfig(kernel, e, 0))
  SWEEP(BITS, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, nothing, 32, 0, v))
  SWEEP(BITS, cuOccupancyMaxPotentialBlockSizeWithFlags(out, out, function, nullptr, 0, 0, v))

  SWEEP(up_to(36), with_jit_option(v, [](auto option, auto value) { return cuModuleLoadDataEx(out, PTX, 1, option, value); }))
  SWEEP(up_to(36), with_jit_option(v, [](auto option, auto value) { return cuLibraryLoadData(out, PTX, option, value, 1, nullptr, nullptr, 0); }))
  SWEEP(up_to(36), with_jit_option(v, [](auto option, auto value) { return cuLinkCreate(1, option, value, out); }))
  SWEEP(up_to(2), cuLibraryLoadData(out, PTX, nullptr, nullptr, 0, words(v), out, 1))
  SWEEP(up_to(6), link_input(v))

  SWEEP(BITS, cudaGraphCreate(out, v))
  SWEEP(up_to(3), THEN(cudaStreamBeginCapture(stream, e), cudaStreamEndCapture(stream, out)))
  SWEEP(up_to(3), cudaThreadExchangeStreamCaptureMode(words(v)))
  SWEEP(BITS, while_capturing([=] { return cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, v); }))
  SWEEP(BITS, THEN(cudaGraphInstantiate(out, graph, v), shown(cudaGraphExecGetFlags(out.as<cudaGraphExec_t>(), out))))
  SWEEP(BITS, instantiate_with_parameters(v))
  SWEEP(BITS, cudaGraphDebugDotPrint(graph, "/dev/null", v))
  SWEEP(up_to(3), edge(v, 0, 0))
  SWEEP(up_to(3), edge(v, 0, 1))
  SWEEP(up_to(1), edge(0, v, 0))
  SWEEP(up_to(2), edge(1, 0, v))
  SWEEP(up_to(2), child_node(v))
  SWEEP(BITS, copy_node(v))
  SWEEP(BITS, user_object(v, 0))
  SWEEP(BITS, user_object(1, v))
};

int main(int argc, char **argv) {
  int part = argc > 2 ? atoi(argv[1]) : 0, parts = argc > 2 ? atoi(argv[2]) : 1, count = std::size(SWEEPS);
  for (int index = part * count / parts; index < (part + 1) * count / parts; index++) {
    const Sweep &sweep = SWEEPS[index];
    auto trial = [&](int at) {
      out = {}, seen = "";
      int code = sweep.call(sweep.values[at], {sweep.values[at]});
      printf(" %u=%d%s", sweep.values[at], code, seen.c_str());
    };
    printf("%s ->", sweep.text);
    run_trials(0, sweep.values.size(), prepare, trial, [&](int at, const char *how) { printf(" %u=%s", sweep.values[at], how); });
    puts("");
  }
}
