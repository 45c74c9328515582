// The part of the Runtime API that the tests' programs use, on top of the Driver API.
//
// NVIDIA's runtime talks to its driver through private tables, so it cannot run on the virtual GPU's. Under
// WARPGRIND_SIMULATED_GPU a program's `cudaMalloc` goes to `simulated_cudaMalloc` here, and so on. Handles and most
// codes are the same in both APIs.
#include <cstdint>
#include <cstring>
#include <cuda.h>
#include <map>
#include <mutex>
#include <vector_types.h>

namespace {

struct Image {
  const void *wrapper;
  CUlibrary library, without_ptx;
};

// A kernel or a variable.
struct Symbol {
  Image *image;
  const char *name;
};

struct Configuration {
  dim3 grid, block;
  size_t shared;
  CUstream stream;
};

const int INVALID_CONFIGURATION = 9, INVALID_SYMBOL = 13;
thread_local int last_error;
thread_local Configuration configuration;
std::mutex mutex;
// Never destroyed, since programs call CUDA from their destructors.
auto &symbols = *new std::map<const void *, Symbol>;

CUcontext primary_context(int device) {
  CUcontext context = nullptr;
  return cuDevicePrimaryCtxRetain(&context, device), context;
}

void enter() {
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) == CUDA_SUCCESS && context) return;
  cuInit(0), cuCtxSetCurrent(primary_context(0));
}

int leave(int code) { return code && code != CUDA_ERROR_NOT_READY ? last_error = code : code; }

// Loads the symbol's image at its first use.
const Symbol *find(const void *address) {
  std::lock_guard<std::mutex> lock(mutex);
  auto found = symbols.find(address);
  if (found == symbols.end()) return nullptr;
  Image *image = found->second.image;
  if (!image->library) cuLibraryLoadData(&image->library, image->wrapper, nullptr, nullptr, 0, nullptr, nullptr, 0);
  return &found->second;
}

// A kernel named `closed_*` seems to have no PTX. The virtual GPU copies a fatbin as it loads it, whereas the back end
// for a real one reads it at the first launch, and by then finds it empty.
CUlibrary library_of(const Symbol *kernel) {
  if (!strstr(kernel->name, "closed_")) return kernel->image->library;
  std::lock_guard<std::mutex> lock(mutex);
  if (!kernel->image->without_ptx) {
    // A fatbin's header has two words, and the second is the size of the rest.
    static uint64_t copy[1 << 16];
    const uint64_t *fatbin = ((const uint64_t *const *)kernel->image->wrapper)[1];
    memcpy(copy, fatbin, 16 + fatbin[1]);
    cuLibraryLoadData(&kernel->image->without_ptx, copy, nullptr, nullptr, 0, nullptr, nullptr, 0);
    copy[1] = 0;
  }
  return kernel->image->without_ptx;
}

CUfunction function(const void *stub) {
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  if (const Symbol *symbol = find(stub)) cuLibraryGetKernel(&kernel, library_of(symbol), symbol->name);
  cuKernelGetFunction(&function, kernel);
  return function;
}

// Stands for the driver's log.
void (*log_listener)(void *, int, const char *, size_t);

int logged(int code, const char *message) {
  if (code && log_listener) log_listener(nullptr, 0, message, strlen(message));
  return code;
}

template <class Copy> int with_variable(const void *stand_in, Copy copy) {
  CUdeviceptr address;
  const Symbol *symbol = find(stand_in);
  if (!symbol || cuLibraryGetGlobal(&address, nullptr, symbol->image->library, symbol->name)) return INVALID_SYMBOL;
  return copy(address);
}

int launch(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, CUstream stream) {
  CUfunction kernel = function(stub);
  int code = cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments, nullptr);
  return code == CUDA_ERROR_INVALID_VALUE ? INVALID_CONFIGURATION : code;
}

} // namespace

using Address = CUdeviceptr;

#define PLAIN(type, name, parameters) extern "C" type simulated_##name parameters
#define CALL(name, parameters, ...) PLAIN(int, name, parameters) { return enter(), leave(__VA_ARGS__); }

PLAIN(Image *, __cudaRegisterFatBinary, (const void *wrapper)) { return new Image{wrapper, nullptr, nullptr}; }
PLAIN(void, __cudaRegisterFatBinaryEnd, ()) {}
PLAIN(void, __cudaUnregisterFatBinary, ()) {}
PLAIN(void, __cudaRegisterFunction, (Image *image, void *stub, char *, char *name)) { symbols[stub] = {image, name}; }
PLAIN(void, __cudaRegisterVar, (Image *image, void *stand_in, char *, char *name)) { symbols[stand_in] = {image, name}; }
PLAIN(int, __cudaGetKernel, (const void **kernel, const void *stub)) { return *kernel = stub, 0; }

PLAIN(int, __cudaPushCallConfiguration, (dim3 grid, dim3 block, size_t shared, CUstream stream)) {
  return configuration = {grid, block, shared, stream}, 0;
}

PLAIN(int, __cudaPopCallConfiguration, (dim3 *grid, dim3 *block, size_t *shared, CUstream *stream)) {
  return *grid = configuration.grid, *block = configuration.block, *shared = configuration.shared, *stream = configuration.stream, 0;
}

PLAIN(int, cuLogsRegisterCallback, (decltype(log_listener) listener)) { return log_listener = listener, 0; }
PLAIN(int, cuStreamWaitValue32_v2, ()) { return CUDA_ERROR_NOT_SUPPORTED; }
PLAIN(int, cuIpcGetMemHandle, ()) { return CUDA_SUCCESS; }
// The driver of CUDA 13.0 refuses later PTX.
PLAIN(int, cuModuleLoadDataEx, (CUmodule *module, const char *text)) {
  bool is_newer = !strncmp(text, ".version ", 9) && strncmp(text, ".version 9.0", 12) > 0;
  return is_newer ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : cuModuleLoadData(module, text);
}

PLAIN(int, cudaPeekAtLastError, ()) { return last_error; }

PLAIN(int, cudaGetLastError, ()) {
  int code = last_error;
  return last_error = 0, code;
}

PLAIN(const char *, cudaGetErrorString, (int code)) {
  const char *text = "unrecognized error code";
  return cuGetErrorString(CUresult(code), &text), text;
}

CALL(__cudaLaunchKernel, (void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, CUstream stream),
     launch(stub, grid, block, arguments, shared, stream))
CALL(cudaLaunchCooperativeKernel, (void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, CUstream stream),
     cuLaunchCooperativeKernel(function(stub), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments))
CALL(cudaLaunchHostFunc, (CUstream stream, CUhostFn call, void *data), cuLaunchHostFunc(stream, call, data))
CALL(cudaStreamAddCallback, (CUstream stream, CUstreamCallback call, void *data), cuStreamAddCallback(stream, call, data, 0))
CALL(cudaFuncSetAttribute, (void *stub, CUfunction_attribute which, int value),
     logged(cuFuncSetAttribute(function(stub), which, value), "the attribute cannot have this value"))
CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *blocks, void *stub, int threads, size_t shared),
     cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(stub), threads, shared))

CALL(cudaGetDriverEntryPointByVersion, (const char *name, void **entry, int version, cuuint64_t flags),
     cuGetProcAddress(name, entry, version, flags, nullptr))
CALL(cudaSetDevice, (int device), cuCtxSetCurrent(primary_context(device)))
CALL(cudaDeviceEnablePeerAccess, (int device, unsigned flags), cuCtxEnablePeerAccess(primary_context(device), flags))
CALL(cudaDeviceSynchronize, (), cuCtxSynchronize())
CALL(cudaDeviceGetAttribute, (int *value, CUdevice_attribute which, int device), cuDeviceGetAttribute(value, which, device))
CALL(cudaDeviceSetLimit, (CUlimit which, size_t value), cuCtxSetLimit(which, value))
CALL(cudaSetDeviceFlags, (unsigned flags), cuCtxSetFlags(flags))
CALL(cudaMemGetInfo, (size_t *free, size_t *total), cuMemGetInfo(free, total))

CALL(cudaMalloc, (Address *address, size_t size), cuMemAlloc(address, size))
CALL(cudaMallocManaged, (Address *address, size_t size, unsigned flags), cuMemAllocManaged(address, size, flags))
CALL(cudaMallocHost, (void **address, size_t size), cuMemHostAlloc(address, size, 0))
CALL(cudaHostAlloc, (void **address, size_t size, unsigned flags), cuMemHostAlloc(address, size, flags))
CALL(cudaHostGetDevicePointer, (Address *address, void *host), cuMemHostGetDevicePointer(address, host, 0))
CALL(cudaMallocAsync, (Address *address, size_t size, CUstream stream), cuMemAllocAsync(address, size, stream))
CALL(cudaHostRegister, (void *address, size_t size, unsigned flags), cuMemHostRegister(address, size, flags))
CALL(cudaHostUnregister, (void *address), cuMemHostUnregister(address))
CALL(cudaIpcGetMemHandle, (CUipcMemHandle *handle, Address address), cuIpcGetMemHandle(handle, address))
CALL(cudaFree, (Address address), address ? cuMemFree(address) : CUDA_SUCCESS)
CALL(cudaFreeHost, (void *address), cuMemFreeHost(address))
CALL(cudaFreeAsync, (Address address, CUstream stream), cuMemFreeAsync(address, stream))

CALL(cudaMemcpy, (Address to, Address from, size_t size), cuMemcpy(to, from, size))
CALL(cudaMemcpyAsync, (Address to, Address from, size_t size, int, CUstream stream), cuMemcpyAsync(to, from, size, stream))
CALL(cudaMemcpyBatchAsync,
     (Address *to, Address *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes, size_t *firsts, size_t sorts, CUstream stream),
     cuMemcpyBatchAsync(to, from, sizes, count, attributes, firsts, sorts, stream))
CALL(cudaMemcpyToSymbol, (void *symbol, Address from, size_t size, size_t offset),
     with_variable(symbol, [&](Address to) { return cuMemcpy(to + offset, from, size); }))
CALL(cudaMemcpyToSymbolAsync, (void *symbol, Address from, size_t size, size_t offset, int, CUstream stream),
     with_variable(symbol, [&](Address to) { return cuMemcpyAsync(to + offset, from, size, stream); }))
CALL(cudaMemcpyFromSymbol, (Address to, void *symbol, size_t size, size_t offset),
     with_variable(symbol, [&](Address from) { return cuMemcpy(to, from + offset, size); }))
CALL(cudaMallocPitch, (CUdeviceptr *address, size_t *pitch, size_t width, size_t rows),
     cuMemAllocPitch(address, pitch, width, rows, 4))
static CUresult copy_rows(Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width, size_t rows) {
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.dstDevice = to, copy.dstPitch = to_pitch, copy.srcDevice = from, copy.srcPitch = from_pitch;
  copy.WidthInBytes = width, copy.Height = rows;
  return cuMemcpy2D(&copy);
}
CALL(cudaMemcpy2D, (Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width, size_t rows, int),
     copy_rows(to, to_pitch, from, from_pitch, width, rows))
CALL(cudaMemset, (Address to, int byte, size_t size), cuMemsetD8(to, byte, size))
CALL(cudaMemsetAsync, (Address to, int byte, size_t size, CUstream stream), cuMemsetD8Async(to, byte, size, stream))
CALL(cudaMemset2DAsync, (Address to, size_t pitch, int byte, size_t width, size_t rows, CUstream stream),
     cuMemsetD2D8Async(to, pitch, byte, width, rows, stream))

CALL(cudaStreamCreate, (CUstream *stream), cuStreamCreate(stream, 0))
CALL(cudaStreamCreateWithFlags, (CUstream *stream, unsigned flags), cuStreamCreate(stream, flags))
CALL(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
CALL(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
CALL(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
CALL(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), cuStreamWaitEvent(stream, event, flags))
CALL(cudaEventCreate, (CUevent *event), cuEventCreate(event, 0))
CALL(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
CALL(cudaEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags), cuEventRecordWithFlags(event, stream, flags))
CALL(cudaEventCreateWithFlags, (CUevent *event, unsigned flags), cuEventCreate(event, flags))
CALL(cudaEventElapsedTime, (float *milliseconds, CUevent start, CUevent end), cuEventElapsedTime(milliseconds, start, end))
CALL(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
CALL(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
CALL(cudaEventQuery, (CUevent event), cuEventQuery(event))

CALL(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode), cuStreamBeginCapture(stream, mode))
CALL(cudaStreamEndCapture, (CUstream stream, CUgraph *graph), cuStreamEndCapture(stream, graph))
CALL(cudaGraphInstantiate, (CUgraphExec *exec, CUgraph graph, unsigned long long flags), cuGraphInstantiate(exec, graph, flags))
CALL(cudaGraphLaunch, (CUgraphExec exec, CUstream stream), cuGraphLaunch(exec, stream))
CALL(cudaGraphCreate, (CUgraph *graph, unsigned flags), cuGraphCreate(graph, flags))
CALL(cudaGraphAddHostNode, (CUgraphNode *node, CUgraph graph, CUgraphNode *after, size_t count, CUDA_HOST_NODE_PARAMS *call),
     cuGraphAddHostNode(node, graph, after, count, call))
CALL(cudaGraphExecUpdate, (CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info), cuGraphExecUpdate(exec, graph, info))
CALL(cudaGraphDestroy, (CUgraph graph), cuGraphDestroy(graph))
CALL(cudaGraphExecDestroy, (CUgraphExec exec), cuGraphExecDestroy(exec))

// The tests ask only so that the kernel is loaded.
CALL(cudaFuncGetAttributes, (void *, void *stub), function(stub) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND)
