// Copies a box out of a volume with cuMemcpy3DBatchAsync. Usage: shaped_batch SCENARIO
#include <cstdio>
#include <cuda.h>
#include <string>

constexpr size_t WIDTH = 16, HEIGHT = 4, DEPTH = 3, BYTES = WIDTH * HEIGHT * DEPTH;
CUstream stream;

CUmemcpy3DOperand pointer(CUdeviceptr address, size_t row = 0, size_t height = 0) {
  CUmemcpy3DOperand operand = {CU_MEMCPY_OPERAND_TYPE_POINTER};
  operand.op.ptr = {address, row, height};
  return operand;
}

void copy(CUmemcpy3DOperand from, CUmemcpy3DOperand to, CUextent3D extent) {
  CUDA_MEMCPY3D_BATCH_OP operation = {from, to, extent, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  cuMemcpy3DBatchAsync(1, &operation, 0, stream);
}

int main(int, char **argv) {
  std::string scenario = argv[1];
  CUcontext context;
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  unsigned char volume[BYTES], box[2][2][8] = {};
  for (size_t i = 0; i < BYTES; i++) volume[i] = i;
  CUdeviceptr from, to;
  cuMemAlloc(&from, BYTES), cuMemAlloc(&to, sizeof box);
  cuMemcpyHtoD(from, volume, BYTES), cuCtxSynchronize();

  if (scenario == "through-array") {
    // An element has four bytes here.
    CUmemcpy3DOperand array = {CU_MEMCPY_OPERAND_TYPE_ARRAY};
    CUDA_ARRAY3D_DESCRIPTOR shape = {WIDTH / 4, HEIGHT, DEPTH, CU_AD_FORMAT_UNSIGNED_INT32, 1};
    cuArray3DCreate(&array.op.array.array, &shape);
    copy(pointer(from), array, {WIDTH / 4, HEIGHT, DEPTH});
    array.op.array.offset = {1, 0, 0};
    copy(array, pointer(to), {2, 2, 2});
    cuArrayDestroy(array.op.array.array);
  } else {
    copy(pointer(from + 4, WIDTH, HEIGHT), pointer(to), {8, 2, scenario == "too-deep" ? 3u : 2u});
  }
  if (scenario != "no-wait") cuStreamSynchronize(stream);
  cuMemcpyDtoH(box, to, sizeof box);
  cuMemFree(from), cuMemFree(to);

  bool is_right = true;
  for (int z = 0; z < 2; z++)
    for (int y = 0; y < 2; y++)
      for (int x = 0; x < 8; x++) is_right &= box[z][y][x] == volume[(z * HEIGHT + y) * WIDTH + 4 + x];
  puts(is_right ? "ok" : "wrong");
}
