// A library that a script calls with the addresses of its tensors.

__global__ void twice(const float *in, float *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[min(i, n - 1)];
}

extern "C" void run(const float *in, float *out, int n) { twice<<<(n + 63) / 64, 64>>>(in, out, n); }
