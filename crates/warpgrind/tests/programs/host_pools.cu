// Uses pinned memory from a pool on the host. Usage: host_pools SCENARIO
#include <cstdio>
#include <cuda_runtime.h>
#include <string>

__global__ void twice(int *values) { values[threadIdx.x] *= 2; }

int main(int, char **argv) {
  std::string scenario = argv[1];
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
  properties.location.type = scenario == "node" ? cudaMemLocationTypeHostNuma : cudaMemLocationTypeHost;
  cudaMemPool_t pool;
  if (scenario == "default") cudaMemGetDefaultMemPool(&pool, &properties.location, cudaMemAllocationTypePinned);
  else cudaMemPoolCreate(&pool, &properties);
  cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
  cudaMemPoolSetAccess(pool, &access, 1);
  cudaStream_t stream, other;
  cudaStreamCreate(&stream), cudaStreamCreate(&other);

  int *values;
  cudaMallocFromPoolAsync(&values, 1024 * sizeof(int), pool, stream);
  cudaStreamSynchronize(stream);
  for (int index = 0; index < 1024; index++) values[index] = index;
  twice<<<1, 1024, 0, stream>>>(values + (scenario == "overrun"));
  if (scenario == "freed-elsewhere") return cudaFreeAsync(values, other), 0;
  if (scenario != "read-early") cudaStreamSynchronize(stream);
  bool is_right = values[21] == 42;

  unsigned long long used, left;
  cudaPointerAttributes attributes;
  cudaPointerGetAttributes(&attributes, values);
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
  if (scenario == "plain-free") cudaFree(values);
  else twice<<<1, 1024, 0, stream>>>(values), cudaFreeAsync(values, stream);
  cudaStreamSynchronize(stream);
  if (scenario == "stale") printf("%d\n", values[0]);
  if (scenario == "freed-twice") cudaFreeAsync(values, stream);
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &left);
  // Hardware need not have taken the memory back yet after a plain free.
  bool is_counted = used == 4096 && (left == 0 || scenario == "plain-free");
  puts(is_right && attributes.type == cudaMemoryTypeHost && is_counted ? "ok" : "wrong");
}
