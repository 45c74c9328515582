// One small bug for each wording that no case in ../cases shows. The first argument picks one.
#include <cstdio>
#include <cstdlib>
#include <string>

struct Node { Node *next; int value; };
__device__ int table[8];

__global__ void difference(const float *in, float *out) {
  int i = threadIdx.x;
  out[i] = in[i] - in[i - 1];
}
__global__ void clear(double *out) {
  out[threadIdx.x] = 0;
}
__global__ void follow(const Node *node, int *out) {
  *out = node->next->value;
}
__global__ void pick(int *out, int last) {
  int squares[8];
  for (int k = 0; k < 8; k++) squares[k] = k * k + out[0];
  out[0] = squares[last];
}
__global__ void half_filled(int *out) {
  __shared__ int tile[64];
  if (threadIdx.x < 32) tile[threadIdx.x] = 1;
  __syncthreads();
  int seen = tile[63 - threadIdx.x];
  if (seen > 0) out[threadIdx.x] = 1;
}
__global__ void flag_all(int *found) {
  *found = 1;
}
__global__ void publish(volatile int *flag, int *data, int *out) {
  if (blockIdx.x == 0) {
    *data = 42;
    atomicExch((int *)flag, 1);
  } else {
    while (atomicAdd((int *)flag, 0) == 0) {}
    __threadfence();
    *out = *data;
  }
}
__global__ void narrow(int *total) {
  atomicAdd_block(total, 1);
}
__global__ void wrong_mask(int *out) {
  out[threadIdx.x] = __shfl_sync(0xffff, threadIdx.x, 0);
}
__global__ void wait_for(volatile int *flag) {
  while (*flag == 0) {}
}
__global__ void free_twice() {
  void *volatile block = malloc(16);
  free(block);
  free(block);
}
__global__ void give_up() {
  __trap();
}

int main(int, char **argv) {
  std::string bug = argv[1];
  int host[64] = {}, *ints, *bytes, *pinned;
  cudaMalloc(&ints, 64 * sizeof(int));
  cudaMalloc(&bytes, 64);
  cudaMallocHost(&pinned, sizeof host);
  cudaMemset(ints, 0, 64 * sizeof(int));
  cudaStream_t first, second;
  cudaStreamCreate(&first);
  cudaStreamCreate(&second);

  if (bug == "before-start") difference<<<1, 8>>>((float *)ints, (float *)bytes);
  if (bug == "no-sizeof") clear<<<1, 64>>>((double *)bytes);
  if (bug == "local-array") pick<<<1, 1>>>(ints, 8);
  if (bug == "null-argument") clear<<<1, 4>>>(nullptr);
  if (bug == "null-member") follow<<<1, 1>>>((Node *)ints, bytes);
  if (bug == "long-copy") cudaMemcpy(bytes, host, sizeof host, cudaMemcpyHostToDevice);
  if (bug == "swapped-copy") cudaMemcpy(host, ints, sizeof host, cudaMemcpyHostToDevice);
  if (bug == "copy-to-variable") cudaMemcpy(table, host, sizeof table, cudaMemcpyHostToDevice);
  if (bug == "interior-free") cudaFree(ints + 1);
  if (bug == "wrong-free") cudaFree(pinned);
  if (bug == "host-free") cudaFree(host);
  if (bug == "device-free") free_twice<<<1, 1>>>();
  if (bug == "undefined-shared") half_filled<<<1, 64>>>(ints);
  if (bug == "same-value") flag_all<<<2, 32>>>(ints);
  if (bug == "no-fence") publish<<<2, 1>>>(ints, ints + 1, ints + 2);
  if (bug == "narrow-scope") narrow<<<2, 32>>>(ints);
  if (bug == "wrong-mask") wrong_mask<<<1, 32>>>(ints);
  if (bug == "deadlock") wait_for<<<1, 32>>>(ints);
  if (bug == "trap") give_up<<<1, 1>>>();
  if (bug == "empty-grid") give_up<<<100 / 256, 256>>>();
  if (bug == "swapped-launch") give_up<<<256, 4096>>>();
  if (bug == "shared-limit") give_up<<<1, 32, 64 * 1024>>>();
  if (bug == "two-streams") {
    clear<<<1, 32, 0, first>>>((double *)ints);
    cudaMemcpyAsync(pinned, ints, sizeof host, cudaMemcpyDeviceToHost, second);
  }
  if (bug == "dead-stream") {
    cudaStreamDestroy(first);
    cudaMemsetAsync(ints, 0, 4, first);
  }
  if (bug == "failed-allocation") {
    double *huge = nullptr;
    cudaMalloc(&huge, size_t(1) << 50);
    clear<<<1, 4>>>(huge);
  }
  cudaDeviceSynchronize();
  if (bug == "held") return 0;
  cudaFree(ints);
  if (bug == "freed-copy") cudaMemcpy(host, ints, sizeof host, cudaMemcpyDeviceToHost);
  cudaFree(bytes);
  cudaFreeHost(pinned);
}
