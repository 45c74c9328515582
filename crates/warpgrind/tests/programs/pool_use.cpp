// Correct. A pool has in use what the program holds of it.
#include <cstdio>
#include <cuda.h>

int main() {
  CUcontext context;
  CUmemoryPool pool;
  CUdeviceptr kept, freed;
  cuuint64_t used = 0;
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuDeviceGetMemPool(&pool, 0);
  cuMemAllocAsync(&kept, 4096, nullptr), cuMemAllocAsync(&freed, 8192, nullptr), cuCtxSynchronize();
  cuMemFree(freed), cuCtxSynchronize();
  cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
  cuMemFreeAsync(kept, nullptr), cuCtxSynchronize();
  used == 4096 ? puts("ok") : printf("%llu are in use\n", (unsigned long long)used);
}
