// Kernels whose forecasts rest on samples, on the bus, and on waits.
__global__ void gather(const float *values, float *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = values[(i * 2654435761u >> 3) % (1 << 25)];
}

__global__ void read_pinned(const float *values, float *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = values[i];
}

__global__ void wait_for_all_blocks(unsigned *arrived) {
  atomicAdd(arrived, 1);
  while (*(volatile unsigned *)arrived < gridDim.x) {}
}

__global__ void add_under_lock(int *lock, volatile int *sum) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  *sum = *sum + 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void nap() { __nanosleep(100000); }

// Each argument adds an allocation that nothing uses.
int main(int count, char **) {
  for (void *unused; --count;) cudaMalloc(&unused, 4096);
  float *values, *pinned, *out;
  unsigned *arrived;
  cudaMalloc(&values, 4 << 25);
  cudaMallocHost(&pinned, 4 << 20);
  cudaMalloc(&out, 4 << 20);
  cudaMalloc(&arrived, 12);
  cudaMemset(values, 0, 4 << 25);
  cudaMemset(arrived, 0, 12);
  gather<<<4096, 256>>>(values, out);
  read_pinned<<<4096, 256>>>(pinned, out);
  wait_for_all_blocks<<<64, 1>>>(arrived);
  add_under_lock<<<1000, 1>>>((int *)arrived + 1, (int *)arrived + 2);
  nap<<<1, 1>>>();
  return cudaDeviceSynchronize();
}
