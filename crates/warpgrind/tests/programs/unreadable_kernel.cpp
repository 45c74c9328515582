// Launches a kernel from a module in which another kernel cannot be read. Usage: unreadable_kernel direct|indirect
#include <cstdio>
#include <cuda.h>

const char *PTX = R"(
.version 8.0
.target sm_80
.address_size 64
.func (.param .b32 result) seven() { st.param.b32 [result], 7; ret; }
.global .u64 table = seven;
.entry unreadable() { mov.b32 %undeclared, ; ret; }
.entry direct(.param .u64 out) {
  .reg .b64 address;
  ld.param.u64 address, [out];
  st.global.b32 [address], 7;
  ret;
}
.entry indirect(.param .u64 out) {
  .reg .b64 address, callee;
  .reg .b32 value;
  .param .b32 result;
  signature: .callprototype (.param .b32 _) _();
  ld.global.u64 callee, [table];
  call (result), callee, (), signature;
  ld.param.b32 value, [result];
  ld.param.u64 address, [out];
  st.global.b32 [address], value;
  ret;
})";

int main(int, char **argv) {
  CUcontext context;
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr out;
  int value = 0;
  void *arguments[] = {&out};
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
  cuModuleLoadData(&module, PTX), cuModuleGetFunction(&kernel, module, argv[1]), cuMemAlloc(&out, sizeof value);
  cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
  cuMemcpyDtoH(&value, out, sizeof value), cuMemFree(out);
  puts(value == 7 ? "ok" : "wrong");
}
