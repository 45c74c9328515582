// Prints what the Driver API answers, mostly to misuse. Usage: driver_codes SCENARIO
#include <cstdio>
#include <cstring>
#include <cuda.h>

#define SHOW(...) printf("%s -> %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))

static char caller[] = R"(.version 7.0
.target sm_52
.address_size 64
.extern .func (.param .b32 r) twice(.param .b32 x);
.visible .global .u32 bias = 5;
.visible .entry store(.param .u64 out, .param .u32 value) {
  .reg .b32 %r<4>; .reg .b64 %p;
  ld.param.u64 %p, [out]; ld.param.u32 %r0, [value]; ld.global.u32 %r1, [bias];
  { .param .b32 x; .param .b32 r; st.param.b32 [x], %r0; call (r), twice, (x); ld.param.b32 %r2, [r]; }
  add.u32 %r3, %r2, %r1; st.u32 [%p], %r3; ret;
})";
static char callee[] = R"(.version 7.0
.target sm_52
.address_size 64
.visible .func (.param .b32 r) twice(.param .b32 x) {
  .reg .b32 %r; ld.param.b32 %r, [x]; add.u32 %r, %r, %r; st.param.b32 [r], %r; ret;
})";

static CUcontext context, current;
static CUdeviceptr memory, base;
static CUdevice device;
static size_t size;
static unsigned word;
static int number;

static void start() { cuInit(0), cuCtxCreate(&context, nullptr, 0, 0), cuMemAlloc(&memory, 1000); }

static void contexts() {
  SHOW(cuDriverGetVersion(&number)); SHOW(cuDeviceGetCount(&number)); SHOW(cuMemAlloc(&memory, 4));
  SHOW(cuCtxGetCurrent(&current)); SHOW(cuInit(1)); SHOW(cuInit(0)); SHOW(cuDeviceGet(&device, 1));
  SHOW(cuMemAlloc(&memory, 4)); SHOW(cuCtxGetCurrent(&current)); VALUE(!current); SHOW(cuCtxGetDevice(&device));
  SHOW(cuCtxPopCurrent(&current)); SHOW(cuCtxSynchronize()); SHOW(cuDevicePrimaryCtxRelease(0));
  SHOW(cuDevicePrimaryCtxGetState(0, &word, &number)); VALUE(number);
  SHOW(cuDevicePrimaryCtxRetain(&context, 0)); SHOW(cuDevicePrimaryCtxGetState(0, &word, &number)); VALUE(number);
  cuCtxGetCurrent(&current); VALUE(!current); SHOW(cuCtxPushCurrent(context)); SHOW(cuCtxGetApiVersion(context, &word));
  VALUE(word); SHOW(cuDevicePrimaryCtxRelease(0)); SHOW(cuMemAlloc(&memory, 4));
  SHOW(cuCtxCreate(&current, nullptr, 0, 0)); SHOW(cuCtxDestroy(current)); cuCtxGetCurrent(&current);
  VALUE(current == context);
  void *function;
  CUdriverProcAddressQueryResult found;
  SHOW(cuGetProcAddress("cuNoSuchThing", &function, 13000, 0, &found)); VALUE(found);
  SHOW(cuGetProcAddress("cuMemAlloc", &function, 13000, 0, &found)); VALUE(found);
}

static void memory_calls() {
  start();
  SHOW(cuMemAlloc(&base, 0)); SHOW(cuMemFree(0)); SHOW(cuMemFree(memory + 4)); SHOW(cuMemsetD32(memory + 2, 0, 1));
  SHOW(cuMemsetD16(memory, 0x1234, 500)); SHOW(cuMemsetD32(memory, 0, 251)); SHOW(cuMemcpyDtoH(&word, memory + 996, 4));
  VALUE(word); SHOW(cuMemGetAddressRange(&base, &size, memory + 10)); VALUE(base == memory); VALUE(size);
  SHOW(cuMemGetAddressRange(&base, &size, (CUdeviceptr)&word));
  SHOW(cuPointerGetAttribute(&word, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory)); VALUE(word);
  SHOW(cuPointerGetAttribute(&word, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)&word));
  SHOW(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_HOST_POINTER, memory));
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle low, high;
  SHOW(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM)); VALUE(size);
  SHOW(cuMemCreate(&low, 1000, &properties, 0)); SHOW(cuMemCreate(&low, size, &properties, 0));
  SHOW(cuMemCreate(&high, size, &properties, 0)); SHOW(cuMemAddressReserve(&base, 2 * size, 0, 0, 0));
  SHOW(cuMemMap(base, size, 0, low, 0)); SHOW(cuMemMap(base, size, 0, high, 0)); SHOW(cuMemMap(base + size, size, 0, high, 0));
  SHOW(cuMemSetAccess(base, 2 * size, &access, 1)); SHOW(cuMemsetD32(base + size - 4, 77, 2));
  SHOW(cuMemUnmap(base, 2 * size)); SHOW(cuMemMap(base, size, 0, high, 0)); SHOW(cuMemSetAccess(base, size, &access, 1));
  SHOW(cuMemcpyDtoH(&word, base, 4)); VALUE(word); SHOW(cuMemUnmap(base, size));
  SHOW(cuMemRelease(low)); SHOW(cuMemRelease(high)); SHOW(cuMemAddressFree(base, 2 * size)); SHOW(cuMemFree(memory));
}

static void modules() {
  start();
  CUmodule module;
  CUfunction function;
  CUlinkState link;
  void *image;
  SHOW(cuModuleLoadData(&module, "this is no code")); SHOW(cuModuleLoad(&module, "/no/such/file"));
  SHOW(cuLinkCreate(0, nullptr, nullptr, &link));
  SHOW(cuLinkAddData(link, CU_JIT_INPUT_PTX, caller, sizeof caller, "caller", 0, nullptr, nullptr));
  SHOW(cuLinkAddData(link, CU_JIT_INPUT_PTX, callee, sizeof callee, "callee", 0, nullptr, nullptr));
  SHOW(cuLinkComplete(link, &image, &size)); SHOW(cuModuleLoadData(&module, image));
  CUlibrary library;
  CUkernel kernel;
  SHOW(cuLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0)); SHOW(cuLinkDestroy(link));
  SHOW(cuModuleGetFunction(&function, module, "absent")); SHOW(cuModuleGetGlobal(&base, &size, module, "absent"));
  SHOW(cuModuleGetFunction(&function, module, "store")); SHOW(cuModuleGetGlobal(&base, &size, module, "bias")); VALUE(size);
  unsigned value = 20;
  void *arguments[] = {&memory, &value};
  SHOW(cuLaunchKernel(function, 1, 1, 1, 1025, 1, 1, 0, 0, arguments, nullptr));
  SHOW(cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr));
  SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
  SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr));
  SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr)); cuMemcpyDtoH(&word, memory, 4); VALUE(word);
  struct { CUdeviceptr out; unsigned value; } packed = {memory, 100};
  size = 12;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  SHOW(cuLibraryGetKernel(&kernel, library, "store"));
  SHOW(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, extra)); cuMemcpyDtoH(&word, memory, 4); VALUE(word);
  SHOW(cuLibraryUnload(library)); SHOW(cuModuleUnload(module)); SHOW(cuMemFree(memory));
}

static void messages() {
  const char *name, *text;
  for (int code = 0; code < 1000; code++)
    if (!cuGetErrorName((CUresult)code, &name) && !cuGetErrorString((CUresult)code, &text))
      printf("%d\t%s\t%s\n", code, name, text);
}

int main(int argc, char **argv) {
#define SCENARIO(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0;
  SCENARIO(contexts) SCENARIO(memory_calls) SCENARIO(modules) SCENARIO(messages)
  return 2;
}
