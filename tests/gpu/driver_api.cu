// A program that is linked with the driver itself. `check` says what the marks mean.
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <initializer_list>

#define HEADER ".version 8.0 .target sm_90 .address_size 64\n"
static char kernel[] = HEADER R"(
.extern .func store(.param .u64 cell);
.visible .entry fill(.param .u64 out) {
  .reg .u64 cell;
  .reg .u32 thread;
  ld.param.u64 cell, [out];
  mov.u32 thread, %tid.x;
  mad.wide.u32 cell, thread, 4, cell;
  call store, (cell);
})";
static char helper[] = HEADER R"(
.global .u32 value = 7;
.visible .func store(.param .u64 address) {
  .reg .u64 cell;
  .reg .u32 number;
  ld.param.u64 cell, [address];
  ld.global.u32 number, [value];
  st.u32 [cell], number;
})";

// clean: linked
int main(int, char **arguments) {
  CUcontext context;
  CUlinkState linker;
  CUmodule module;
  CUfunction fill;
  CUdeviceptr out;
  void *cubin;
  size_t size = sizeof out;
  cuInit(0);
  cuCtxCreate(&context, nullptr, 0, 0);
  cuLinkCreate(0, nullptr, nullptr, &linker);
  for (char *text : {kernel, helper}) cuLinkAddData(linker, CU_JIT_INPUT_PTX, text, strlen(text) + 1, "", 0, 0, 0);
  cuLinkComplete(linker, &cubin, nullptr);
  cuModuleLoadData(&module, cubin);
  cuLinkDestroy(linker);
  cuModuleGetFunction(&fill, module, "fill");
  cuMemAlloc(&out, 400);
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &out, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  int overruns = !strcmp(arguments[1], "linked_overrun"), last = 0;
  cuLaunchKernel(fill, 1, 1, 1, 100 + overruns, 1, 1, 0, 0, nullptr, extra);  // linked_overrun: out-of-bounds
  CUresult status = cuMemcpyDtoH(&last, out + 396, 4);
  cuMemFree(out);
  cuCtxDestroy(context);
  puts((overruns ? status == CUDA_ERROR_ILLEGAL_ADDRESS : last == 7) ? "ok" : "wrong");
}
