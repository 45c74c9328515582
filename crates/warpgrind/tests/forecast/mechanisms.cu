// Kernels whose forecasts rest on samples, on the bus, and on a wait.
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

int main() {
  float *values, *pinned, *out;
  unsigned *arrived;
  cudaMalloc(&values, 4 << 25);
  cudaMallocHost(&pinned, 4 << 20);
  cudaMalloc(&out, 4 << 20);
  cudaMalloc(&arrived, 4);
  cudaMemset(values, 0, 4 << 25);
  cudaMemset(arrived, 0, 4);
  gather<<<4096, 256>>>(values, out);
  read_pinned<<<4096, 256>>>(pinned, out);
  wait_for_all_blocks<<<64, 1>>>(arrived);
  return cudaDeviceSynchronize();
}
