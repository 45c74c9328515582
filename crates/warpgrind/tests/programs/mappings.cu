// Uses memory from cuMemMap, with and without the access that it needs. Usage: mappings SCENARIO
#include <cstdio>
#include <cuda.h>
#include <string>

constexpr size_t UNIT = 2 << 20;

__global__ void store(char *bytes, size_t index) { bytes[index] = 7; }
__global__ void increment(char *bytes, size_t index) { bytes[index]++; }

CUmemGenericAllocationHandle create() {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle memory;
  cuMemCreate(&memory, UNIT, &properties, 0);
  return memory;
}

void map(CUdeviceptr address) {
  CUmemGenericAllocationHandle memory = create();
  cuMemMap(address, UNIT, 0, memory, 0);
  cuMemRelease(memory);
}

void grant(CUdeviceptr address, int device, CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  cuMemSetAccess(address, UNIT, &access, 1);
}

bool was_stored(char *byte) {
  char value = 0;
  return cudaMemcpy(&value, byte, 1, cudaMemcpyDeviceToHost) == cudaSuccess && value == 7;
}

__global__ void await(volatile int *flag) { while (!*flag) {} }

// The reservation's first unit is mapped. On an H200 none of these calls waits for a running kernel.
bool while_kernels_run(const std::string &scenario, CUdeviceptr address) {
  char *bytes = (char *)address;
  cudaStream_t one, two;
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  int *flag;
  cudaMallocHost(&flag, sizeof *flag), *flag = 0;
  store<<<1, 1, 0, one>>>(bytes, 0);
  if (scenario == "busy-polling") await<<<1, 1, 0, one>>>(flag);
  map(address + UNIT), grant(address + UNIT, 0);
  *(volatile int *)flag = 1;
  store<<<1, 1, 0, two>>>(bytes, scenario == "busy-racing" ? 0 : UNIT);
  if (scenario != "busy-unmapped") cudaStreamSynchronize(two);
  cuMemUnmap(address + UNIT, UNIT);
  cudaDeviceSynchronize(), cudaFreeHost(flag);
  return was_stored(bytes);
}

// One pointer reaches all that is mapped in its reservation, and memory keeps its contents from mapping to mapping.
bool sparse(const std::string &scenario, CUdeviceptr address) {
  char *bytes = (char *)address;
  CUmemGenericAllocationHandle memory = create();
  cuMemMap(address + 2 * UNIT, UNIT, 0, memory, 0), grant(address + 2 * UNIT, 0);
  store<<<1, 1>>>(bytes, scenario == "sparse-hole" ? UNIT : 2 * UNIT);
  cudaDeviceSynchronize(), cuMemUnmap(address, UNIT);
  store<<<1, 1>>>(bytes, scenario == "sparse-stale" ? 1 : 2 * UNIT + 1);
  cudaDeviceSynchronize(), cuMemUnmap(address + 2 * UNIT, UNIT);
  cuMemMap(address, UNIT, 0, memory, 0), grant(address, 0), cuMemRelease(memory);
  map(address + 2 * UNIT), grant(address + 2 * UNIT, 0);
  increment<<<1, 1>>>(bytes, scenario == "sparse-fresh" ? 2 * UNIT : 1);
  return was_stored(bytes);
}

// A ring buffer, whose second unit is its first again. It may lie in two reservations.
bool ring(const std::string &scenario, CUdeviceptr neighbour) {
  CUdeviceptr first = neighbour + UNIT, second = first + UNIT;
  if (scenario == "ring-apart") cuMemAddressReserve(&second, UNIT, 0, 0, 0);
  char *one = (char *)first, *other = (char *)second;
  CUmemGenericAllocationHandle memory = create();
  cuMemMap(first, UNIT, 0, memory, 0), grant(first, 0);
  store<<<1, 1>>>(one, 0);
  cuMemMap(second, UNIT, 0, memory, 0), grant(second, 0), cuMemRelease(memory);
  cudaMemset(one + 1, 5, 1);
  increment<<<1, 1>>>(other, 1), increment<<<1, 1>>>(one, 1), store<<<1, 1>>>((char *)neighbour, 0);
  if (scenario == "ring-overrun") store<<<1, 1>>>(one, 2 * UNIT);
  bool is_shared = was_stored(other) && was_stored(one + 1);
  cuMemUnmap(first, UNIT), map(first), grant(first, 0), cudaMemset(one, 0, 1);
  bool has_outlived = was_stored(other);
  cuMemUnmap(second, UNIT);
  increment<<<1, 1>>>((char *)neighbour, 0);
  return is_shared && has_outlived;
}

int main(int, char **argv) {
  std::string scenario = argv[1];
  cudaFree(nullptr);
  CUdeviceptr address;
  cuMemAddressReserve(&address, 3 * UNIT, 0, 0, 0);
  char *bytes = (char *)address;
  map(address);
  if (scenario == "fill-without-access") return cudaMemset(bytes, 0, 1), 0;
  if (scenario == "copy-without-access") return was_stored(bytes), 0;
  if (scenario != "no-access") grant(address, 0);
  if (!scenario.find("busy")) return puts(while_kernels_run(scenario, address) ? "ok" : "wrong"), 0;
  if (!scenario.find("sparse")) return puts(sparse(scenario, address) ? "ok" : "wrong"), 0;
  if (!scenario.find("ring")) return puts(ring(scenario, address) ? "ok" : "wrong"), 0;
  if (scenario == "revoked") grant(address, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  if (scenario == "remapped") cuMemUnmap(address, UNIT), map(address);
  if (scenario == "both-devices") grant(address, 1);
  if (scenario == "both-devices" || scenario == "other-device") cudaSetDevice(1);
  store<<<1, 1>>>(bytes, 0);
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;

  // The buffer grows, and keeps its contents.
  cudaSetDevice(0);
  map(address + UNIT);
  if (scenario != "grown-without-access") grant(address + UNIT, 0);
  store<<<1, 1>>>(bytes, UNIT);
  puts(was_stored(bytes) && was_stored(bytes + UNIT) ? "ok" : "wrong");
}
