// Built against CUDA 11's headers and runtime, and uses what differs from 12's. It registers its kernel and references
// as nvcc 11.8's generated code does. With an argument, it binds more memory than there is.
#include <cstdio>
#include <cstring>
#include <cuda_runtime_api.h>

extern "C" {
void **__cudaRegisterFatBinary(const void *);
void __cudaRegisterFunction(void **, const void *, const char *, const char *);
void __cudaRegisterTexture(void **, const void *, const char *, const char *, int, int, int);
void __cudaRegisterSurface(void **, const void *, const char *, const char *, int, int);
}

static const char CODE[] = R"(.version 7.8
.target sm_52
.address_size 64
.global .texref line;
.global .texref image;
.global .surfref canvas;
.visible .entry paint() { sust.b.2d.b8.trap [canvas, {1, 0}], {102}; ret; }
.visible .entry fetch(.param .u64 out, .param .u32 index) {
  .reg .b64 %p, %image; .reg .b32 %i; .reg .f32 %f<4>;
  ld.param.u64 %p, [out]; ld.param.u32 %i, [index];
  tex.1d.v4.f32.s32 {%f0, %f1, %f2, %f3}, [line, {%i}]; st.f32 [%p], %f0;
  mov.u64 %image, image;
  tex.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%image, {0f3f800000, 0f3f000000}]; st.f32 [%p + 4], %f0;
  ret;
})";
static const struct { int magic = 0x466243b1, version = 1; const char *code = CODE, *objects = nullptr; } WRAPPER;
static textureReference line, image;
static surfaceReference canvas;
static char paint, fetch;

// Shows a call that writes past the end of its result.
template <typename T> struct Guarded {
  T value;
  char after[8];
  Guarded() { memset(this, 7, sizeof *this); }
  bool is_intact() const { return !memcmp(after, "\7\7\7\7\7\7\7\7", 8); }
};

static bool layouts_and_signatures() {
  int version;
  Guarded<cudaDeviceProp> device;
  Guarded<cudaFuncAttributes> kernel;
  bool ok = !cudaRuntimeGetVersion(&version) && version == 11080 && !cudaGetDeviceProperties(&device.value, 0);
  ok &= device.value.multiProcessorCount == 132 && device.value.reservedSharedMemPerBlock == 1024 && device.is_intact();
  ok &= !cudaFuncGetAttributes(&kernel.value, &fetch) && kernel.value.maxThreadsPerBlock == 1024 && kernel.is_intact();

  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaGraphNode_t node, failed;
  cudaGraphExecUpdateResult result = cudaGraphExecUpdateError;
  char log[8];
  void *function = nullptr;
  cudaGraphCreate(&graph, 0), cudaGraphAddEmptyNode(&node, graph, nullptr, 0);
  ok &= !cudaGraphInstantiate(&exec, graph, &failed, log, sizeof log);
  ok &= !cudaGraphExecUpdate(exec, graph, &failed, &result) && result == cudaGraphExecUpdateSuccess;
  return ok && !cudaGetDriverEntryPoint("cuMemAlloc", &function, 0) && function;
}

static bool references(bool overruns) {
  const cudaChannelFormatDesc FLOATS = {32, 0, 0, 0, cudaChannelFormatKindFloat};
  const cudaChannelFormatDesc BYTES = {8, 0, 0, 0, cudaChannelFormatKindUnsigned};
  float *numbers, *out;
  size_t offset = 0, again = 0;
  cudaArray_t array;
  cudaMallocManaged((void **)&numbers, 4 * sizeof(float)), cudaMallocManaged((void **)&out, 2 * sizeof(float));
  for (int i = 0; i < 4; i++) numbers[i] = 10 * i;
  cudaMallocArray(&array, &BYTES, 2, 1, cudaArraySurfaceLoadStore);
  cudaMemcpy2DToArray(array, 0, 0, "\0\0", 2, 2, 1, cudaMemcpyHostToDevice);
  bool ok = !cudaBindSurfaceToArray(&canvas, array, &BYTES) && !cudaLaunchKernel(&paint, 1, 1, nullptr, 0, nullptr);
  ok &= !cudaBindTexture(&offset, &line, numbers + 2, &FLOATS, overruns ? 64 : UINT_MAX) && offset == 8;
  ok &= !cudaGetTextureAlignmentOffset(&again, &line) && again == offset;
  ok &= !cudaBindTextureToArray(&image, array, &BYTES);

  int index = offset / sizeof(float) + 1;
  void *arguments[] = {&out, &index};
  auto run = [&] { return !cudaLaunchKernel(&fetch, 1, 1, arguments, 0, nullptr) && !cudaDeviceSynchronize(); };
  auto is_near = [](float value, float expected) { return value > expected - 0.001 && value < expected + 0.001; };
  ok = ok && run() && out[0] == 30 && is_near(out[1], 0.4);
  // The setting counts although the texture is bound already. The fetch past the end of the line gives zero.
  image.filterMode = cudaFilterModeLinear, index++;
  ok = ok && run() && out[0] == 0 && is_near(out[1], 0.2);
  return !cudaUnbindTexture(&line) & !cudaFree(numbers) & !cudaFree(out) & !cudaFreeArray(array) & ok;
}

int main(int count, char **) {
  void **code = __cudaRegisterFatBinary(&WRAPPER);
  __cudaRegisterFunction(code, &paint, "paint", "paint"), __cudaRegisterFunction(code, &fetch, "fetch", "fetch");
  __cudaRegisterTexture(code, &line, "line", "::line", 1, cudaReadModeElementType, 0);
  __cudaRegisterTexture(code, &image, "image", "::image", 2, cudaReadModeNormalizedFloat, 0);
  __cudaRegisterSurface(code, &canvas, "canvas", "::canvas", 2, 0);
  puts(layouts_and_signatures() && references(count > 1) ? "ok" : "wrong");
}
