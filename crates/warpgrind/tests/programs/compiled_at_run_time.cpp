// Compiles a kernel to a cubin with NVRTC and launches it through the Driver API. Usage: PROGRAM THREADS
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <nvrtc.h>
#include <vector>

int main(int, char **argv) {
  const char *source = "extern \"C\" __global__ void squares(int *out) {\n"
                       "  out[threadIdx.x] = threadIdx.x * threadIdx.x;\n"
                       "}\n";
  const char *options[] = {"-arch=sm_90"};
  nvrtcProgram program;
  size_t size;
  nvrtcCreateProgram(&program, source, "squares.cu", 0, nullptr, nullptr);
  nvrtcCompileProgram(program, 1, options), nvrtcGetCUBINSize(program, &size);
  std::vector<char> cubin(size);
  nvrtcGetCUBIN(program, cubin.data());

  CUcontext context;
  CUmodule module;
  CUfunction function;
  CUdeviceptr out;
  int host[8] = {};
  void *arguments[] = {&out};
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuMemAlloc(&out, sizeof host);
  cuModuleLoadData(&module, cubin.data()), cuModuleGetFunction(&function, module, "squares");
  cuLaunchKernel(function, 1, 1, 1, atoi(argv[1]), 1, 1, 0, 0, arguments, nullptr);
  cuMemcpyDtoH(host, out, sizeof host), cuMemFree(out);
  puts(host[7] == 49 ? "ok" : "wrong");
}
