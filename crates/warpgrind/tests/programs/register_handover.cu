// The consumers ask for more registers than the producer gives up, so one waits for ever. `-DFIXED` mends that.
#include <cuda_runtime.h>
#include <cstdio>
#include <vector>

static int failures = 0;
#define CK(call) do { cudaError_t e_ = (call); if (e_ != cudaSuccess && !failures++) printf("line %d: %s\n", __LINE__, cudaGetErrorString(e_)); } while (0)

// The block starts with 3 x 168 = 504 registers for each lane of a warpgroup.
#ifdef FIXED
const int PRODUCER = 56, CONSUMER = 224;
#else
const int PRODUCER = 56, CONSUMER = 240;
#endif

__global__ void __launch_bounds__(384, 1) roles(int *out) {
  __shared__ int feed[128];
  int t = threadIdx.x;
  if (t < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(PRODUCER));
    feed[t] = 2 * t;
    asm volatile("barrier.sync 1, 384;" ::: "memory");
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(CONSUMER));
    asm volatile("barrier.sync 1, 384;" ::: "memory");
    out[t - 128] = feed[t % 128];
  }
}

int main() {
  int *d_out;
  CK(cudaMalloc(&d_out, 256 * sizeof(int)));
  roles<<<1, 384>>>(d_out);
  std::vector<int> out(256);
  CK(cudaMemcpy(out.data(), d_out, 256 * sizeof(int), cudaMemcpyDeviceToHost));
  for (int i = 0; i < 256; i++) failures += out[i] != 2 * (i % 128);
  CK(cudaFree(d_out));
  puts(failures ? "FAILED" : "ok");
  return failures != 0;
}
