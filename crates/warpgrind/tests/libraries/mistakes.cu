// Mistakes in calls of cuBLAS and cuFFT, one for each argument of the program. Those named `right` are none.
#include <cstdio>
#include <cublas_v2.h>
#include <cufft.h>
#include <string>
#include <vector>

const int M = 16, N = 8, K = 48;

__global__ void fill(float *values, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = 1;
}

int main(int, char **arguments) {
  std::string mistake = arguments[1];
  std::vector<float> result(M * K);
  float *a, *b, *c, *pinned, one = 1, zero = 0;
  cudaStream_t stream;
  cublasHandle_t blas;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cublasCreate(&blas);
  cudaMalloc(&a, M * K * 4), cudaMalloc(&b, K * N * 4), cudaMalloc(&c, (mistake == "short" ? N * N : M * N) * 4);
  cudaMallocHost(&pinned, 4);
  if (mistake != "stream") cublasSetStream(blas, stream);
  fill<<<1, 64, 0, stream>>>(a, M * K);
  fill<<<1, 64, 0, stream>>>(b, mistake == "undefined" ? K : K * N);
  if (mistake == "freed") cudaFree(b);

  float *left = mistake == "host" ? result.data() : a, *beta = mistake == "beta" ? &one : &zero;
  int lda = mistake == "large" ? K : mistake == "small" ? N : M;
  if (mistake == "right-captured") cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, M, N, K, &one, left, lda, b, K, beta, c, M);
  if (mistake == "right-captured") {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamEndCapture(stream, &graph);
    one = 5; // The graph keeps what the factor was at the call.
    cudaGraphInstantiate(&executable, graph, 0), cudaGraphLaunch(executable, stream);
    cudaGraphExecDestroy(executable), cudaGraphDestroy(graph);
  }
  if (mistake == "right-pinned") {
    cublasSdot(blas, K, a, 1, b, 1, pinned);
    printf("%g ", *pinned);
  }
  if (mistake == "in-place") cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, M, N, N, &one, c, M, b, K, &zero, c, M);
  if (mistake == "misaligned") cublasSscal(blas, N, &one, (float *)((char *)c + 1), 1);
  if (mistake == "count") {
    cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, 4, b, 2, 4, &zero, c, 2, 4, 1 << 30);
  }
  if (mistake == "moved" || mistake == "right-moved") {
    // Only the first of these is defined, and it is a signalling NaN.
    float *few;
    unsigned bits = 0x7f800001;
    cudaMalloc(&few, 8), cudaMemcpyAsync(few, &bits, 4, cudaMemcpyHostToDevice, stream);
    cublasScopy(blas, 2, few, 1, c, -1);
    if (mistake == "moved") cublasSscal(blas, 1, &one, c, 1);
    cudaMemcpyAsync(&bits, c + 1, 4, cudaMemcpyDeviceToHost, stream), cudaFree(few);
    printf("%x ", bits);
  }
  if (mistake == "right-destroyed") {
    // Destroying a handle waits for the device. The triangle's absent half makes no NaN of the infinity.
    float *vector;
    cudaMallocManaged(&vector, 8);
    vector[0] = 1, vector[1] = INFINITY;
    cublasStrmv(blas, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, 2, a, M, vector, 1);
    cublasDestroy(blas);
    printf("%g %g ", vector[0], vector[1]);
    cudaFree(vector), cublasCreate(&blas);
  }
  if (mistake == "spectrum") {
    // The spectrum of 128 real numbers has 65 complex ones.
    cufftHandle plan;
    cufftPlan1d(&plan, M * N, CUFFT_R2C, 1), cufftSetStream(plan, stream);
    cufftExecR2C(plan, a, (cufftComplex *)c);
  }
  cudaDeviceSynchronize();
  if (mistake.rfind("right", 0) == 0) {
    cudaMemcpy(result.data(), c, M * N * 4, cudaMemcpyDeviceToHost);
    printf("%g\n", result[M * N - 1]);
  }
  cublasDestroy(blas), cudaStreamDestroy(stream);
  cudaFree(a), cudaFree(c), cudaFreeHost(pinned);
  if (mistake != "freed") cudaFree(b);
}
