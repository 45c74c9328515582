// cuBLAS's results, and its statuses under misuse.
#include "trials.h"
#include <cublas_v2.h>

static cublasHandle_t h;
static void prepare() { cublasCreate(&h); }

const cublasOperation_t N = CUBLAS_OP_N, TR = CUBLAS_OP_T, operations[] = {N, TR, CUBLAS_OP_C};
const cublasFillMode_t LOW = CUBLAS_FILL_MODE_LOWER, halves[] = {LOW, CUBLAS_FILL_MODE_UPPER};
const cublasSideMode_t LEFT = CUBLAS_SIDE_LEFT, sides[] = {LEFT, CUBLAS_SIDE_RIGHT};
const cublasDiagType_t FULL = CUBLAS_DIAG_NON_UNIT, diagonals[] = {FULL, CUBLAS_DIAG_UNIT};
const cublasGemmAlgo_t ANY = CUBLAS_GEMM_DEFAULT;

#define X1 array<T>(1)
#define X2 array<T>(2)
#define X3 array<T>(3)
#define ALPHA scalar<T>(4, 2, -1)
#define BETA scalar<T>(5, -1, 2)
#define REAL(seed, value) scalar<R>(seed, value)
#define CALL(name, ...) NAMED(#name, cublas##name(h, __VA_ARGS__))
#define EACH(name, values) for (auto name : values) if (variant = #name + std::to_string(name) + " "; true)

#define LEVEL_ONE(S, IS, SC) \
  for (int step : {2, -3}) { \
    variant = std::to_string(step) + " "; \
    CALL(S##axpy, 7, ALPHA, X1, step, X2, 1), CALL(S##copy, 7, X1, 1, X2, step), CALL(S##swap, 7, X1, step, X2, -2); \
    CALL(S##scal, 7, ALPHA, X1, step), CALL(S##rot, 7, X1, step, X2, 1, REAL(4, 0.5), BETA); \
    CALL(SC##asum, 7, X1, step, REAL(4, 9)), CALL(SC##nrm2, 7, X1, step, REAL(4, 9)); \
    CALL(IS##amax, 9, array<T>(1, 256, 1), step, scalar<int>(4, 99)), CALL(IS##amin, 9, X1, step, scalar<int>(4, 99)); \
  } \
  variant = ""; \
  CALL(S##rotg, ALPHA, BETA, REAL(6, 0), scalar<T>(7, 0)), CALL(S##rotg, scalar<T>(4, 1, 1), scalar<T>(5, -3), REAL(6, 0), scalar<T>(7, 0)); \
  CALL(S##rotg, scalar<T>(4, 0), BETA, REAL(6, 0), scalar<T>(7, 0)); \
  CALL(S##axpy_64, 7, ALPHA, X1, -1, X2, 1), CALL(IS##amax_64, 9, X1, 1, scalar<int64_t>(4, -1))

#define PRODUCTS(S) \
  EACH(op, operations) { \
    CALL(S##gemv, op, 5, 3, ALPHA, X1, 7, X2, 2, BETA, X3, -1), CALL(S##gbmv, op, 6, 5, 2, 1, ALPHA, X1, 7, X2, 1, BETA, X3, 2); \
    CALL(S##gemvBatched, op, 5, 3, ALPHA, batch<T>(1), 7, batch<T>(2), 2, BETA, batch<T>(3), 1, 3); \
    CALL(S##gemvStridedBatched, op, 5, 3, ALPHA, X1, 7, 30, X2, 2, 11, BETA, X3, 1, 9, 3); \
    for (auto other : operations) { \
      CALL(S##gemm, op, other, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
      CALL(S##geam, op, other, 5, 3, ALPHA, X1, 7, BETA, X2, 6, X3, 8); \
    } \
    CALL(S##gemm_64, op, N, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
    CALL(S##gemmBatched, op, TR, 5, 3, 4, ALPHA, batch<T>(1), 7, batch<T>(2), 6, BETA, batch<T>(3), 8, 3); \
    CALL(S##gemmStridedBatched, N, op, 5, 3, 4, ALPHA, X1, 7, 0, X2, 6, 31, BETA, X3, 8, 40, 3); \
    for (auto half : halves) for (auto diagonal : diagonals) { \
      CALL(S##trmv, half, op, diagonal, 4, X1, 7, X2, -2), CALL(S##trsv, half, op, diagonal, 4, X1, 7, X2, 2); \
      CALL(S##tbmv, half, op, diagonal, 4, 2, X1, 7, X2, 1), CALL(S##tbsv, half, op, diagonal, 4, 1, X1, 7, X2, 1); \
      CALL(S##tpmv, half, op, diagonal, 4, X1, X2, 1), CALL(S##tpsv, half, op, diagonal, 4, X1, X2, -1); \
      for (auto side : sides) { \
        CALL(S##trmm, side, half, op, diagonal, 4, 3, ALPHA, X1, 7, X2, 6, X3, 5); \
        CALL(S##trsm, side, half, op, diagonal, 4, 3, ALPHA, X1, 7, X2, 6); \
      } \
    } \
    CALL(S##trsmBatched, LEFT, LOW, op, FULL, 4, 3, ALPHA, batch<T>(1), 7, batch<T>(2), 6, 3); \
  } \
  EACH(half, halves) { \
    CALL(S##symv, half, 5, ALPHA, X1, 7, X2, 2, BETA, X3, 1), CALL(S##syr, half, 5, ALPHA, X1, 2, X2, 7); \
    CALL(S##syr2, half, 5, ALPHA, X1, 2, X2, -1, X3, 7); \
    for (auto side : sides) CALL(S##symm, side, half, 5, 3, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
    for (auto op : {N, TR}) { \
      CALL(S##syrk, half, op, 5, 3, ALPHA, X1, 7, BETA, X3, 8), CALL(S##syr2k, half, op, 5, 3, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
      CALL(S##syrkx, half, op, 5, 3, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
    } \
  } \
  EACH(side, sides) CALL(S##dgmm, side, 5, 3, X1, 7, X2, -2, X3, 6)

#define FACTORS(S) \
  variant = ""; \
  CALL(S##getrfBatched, 4, batch<T>(1, 1), 6, array<int>(2), array<int>(3), 3); \
  CALL(S##getrfBatched, 2, batch<T>(1, 0.5), 6, nullptr, array<int>(3), 3); \
  CALL(S##matinvBatched, 3, batch<T>(1, 1), 6, batch<T>(2), 5, array<int>(3), 3); \
  EACH(op, operations) { \
    T **factors = batch<T>(1, 1); \
    int *pivots = array<int>(2), *results = array<int>(3); \
    cublas##S##getrfBatched(h, 3, factors, 6, pivots, results, 3); \
    cublas##S##getriBatched(h, 3, factors, 6, pivots, batch<T>(4), 5, results, 3); \
    CALL(S##getrsBatched, op, 3, 2, factors, 6, pivots, batch<T>(5), 5, scalar<int>(6, 9), 3); \
  }

#define REAL_ONLY(S) \
  variant = ""; \
  CALL(S##dot, 7, X1, -2, X2, 3, ALPHA), CALL(S##ger, 5, 3, ALPHA, X1, 2, X2, -1, X3, 7); \
  for (T flag : {-2, -1, 0, 1}) { \
    T rotation[] = {flag, 2, 3, 4, 5}; \
    CALL(S##rotm, 7, X1, 1, X2, -2, rotation); \
  } \
  for (T first : {3.0, 0.25, -1.0, 1e9}) { \
    T rotation[5] = {}; \
    CALL(S##rotmg, scalar<T>(1, first), scalar<T>(2, 2), scalar<T>(3, 1.5), scalar<T>(4, 1), rotation); \
    printf("rotation -> %.3f %.3f %.3f %.3f %.3f\n", rotation[0], rotation[1], rotation[2], rotation[3], rotation[4]); \
  } \
  EACH(half, halves) { \
    CALL(S##sbmv, half, 5, 2, ALPHA, X1, 7, X2, 2, BETA, X3, 1), CALL(S##spmv, half, 5, ALPHA, X1, X2, 2, BETA, X3, 1); \
    CALL(S##spr, half, 5, ALPHA, X1, 2, X2), CALL(S##spr2, half, 5, ALPHA, X1, 2, X2, 1, X3); \
  }

#define COMPLEX_ONLY(S, SR) \
  variant = ""; \
  CALL(S##dotu, 7, X1, -2, X2, 3, ALPHA), CALL(S##dotc, 7, X1, 2, X2, 3, ALPHA); \
  CALL(S##geru, 5, 3, ALPHA, X1, 2, X2, -1, X3, 7), CALL(S##gerc, 5, 3, ALPHA, X1, 2, X2, -1, X3, 7); \
  CALL(SR##scal, 7, REAL(4, 3), X1, 2), CALL(SR##rot, 7, X1, 2, X2, 1, REAL(4, 0.5), REAL(5, 2)); \
  CALL(S##gemm3m, N, TR, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
  EACH(half, halves) { \
    CALL(S##hemv, half, 5, ALPHA, X1, 7, X2, 2, BETA, X3, 1), CALL(S##hbmv, half, 5, 2, ALPHA, X1, 7, X2, 2, BETA, X3, 1); \
    CALL(S##hpmv, half, 5, ALPHA, X1, X2, 2, BETA, X3, 1); \
    CALL(S##her, half, 5, REAL(4, 2), X1, 2, X2, 7), CALL(S##her2, half, 5, ALPHA, X1, 2, X2, -1, X3, 7); \
    CALL(S##hpr, half, 5, REAL(4, 2), X1, 2, X2), CALL(S##hpr2, half, 5, ALPHA, X1, 2, X2, 1, X3); \
    for (auto side : sides) CALL(S##hemm, side, half, 5, 3, ALPHA, X1, 7, X2, 6, BETA, X3, 8); \
    for (auto op : {N, CUBLAS_OP_C}) { \
      CALL(S##herk, half, op, 5, 3, REAL(4, 2), X1, 7, REAL(5, -1), X3, 8); \
      CALL(S##her2k, half, op, 5, 3, ALPHA, X1, 7, X2, 6, REAL(5, -1), X3, 8); \
      CALL(S##herkx, half, op, 5, 3, ALPHA, X1, 7, X2, 6, REAL(5, -1), X3, 8); \
    } \
  }

SCENARIO(single) {
  using T = float;
  using R = float;
  LEVEL_ONE(S, Is, S);
  PRODUCTS(S);
  FACTORS(S);
  REAL_ONLY(S);
}

SCENARIO(doubles) {
  using T = double;
  using R = double;
  LEVEL_ONE(D, Id, D);
  PRODUCTS(D);
  FACTORS(D);
  REAL_ONLY(D);
}

SCENARIO(complex_single) {
  using T = cuComplex;
  using R = float;
  LEVEL_ONE(C, Ic, Sc);
  PRODUCTS(C);
  FACTORS(C);
  COMPLEX_ONLY(C, Cs);
}

SCENARIO(complex_double) {
  using T = cuDoubleComplex;
  using R = double;
  LEVEL_ONE(Z, Iz, Dz);
  PRODUCTS(Z);
  FACTORS(Z);
  COMPLEX_ONLY(Z, Zd);
}

template <class In, class Out, class T> void mixed(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
  variant = std::to_string(in) + "," + std::to_string(out) + "," + std::to_string(compute) + " ";
  CALL(GemmEx, TR, N, 8, 4, 16, ALPHA, array<In>(1), in, 16, array<In>(2), in, 16, BETA, array<Out>(3), out, 8, compute, ANY);
  CALL(GemmStridedBatchedEx, TR, N, 4, 4, 8, ALPHA, array<In>(1), in, 8, 64, array<In>(2), in, 8, 32, BETA, array<Out>(3), out, 4, 16, 3, compute, ANY);
  CALL(GemmBatchedEx, TR, N, 4, 4, 8, ALPHA, (void **)batch<In>(1), in, 8, (void **)batch<In>(2), in, 8, BETA, (void **)batch<Out>(3), out, 4, 3, compute, ANY);
}

SCENARIO(mixed_types) {
  mixed<half, half, half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  mixed<half, half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
  mixed<half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  mixed<nv_bfloat16, nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  mixed<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
  mixed<int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
  mixed<int8_t, float, float>(CUDA_R_8I, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  mixed<cuComplex, cuComplex, cuComplex>(CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F);
  variant = "";
  {
    using T = half;
    CALL(Hgemm, N, TR, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8);
    CALL(HgemmStridedBatched, N, N, 5, 3, 4, ALPHA, X1, 7, 0, X2, 6, 31, BETA, X3, 8, 40, 3);
    CALL(HgemmBatched, N, TR, 5, 3, 4, ALPHA, batch<T>(1), 7, batch<T>(2), 6, BETA, batch<T>(3), 8, 3);
    using R = float;
    const cudaDataType F16 = CUDA_R_16F, F32 = CUDA_R_32F;
    CALL(SgemmEx, N, N, 5, 3, 4, REAL(4, 2), X1, F16, 7, X2, F16, 6, REAL(5, 1), array<float>(3), F32, 8);
    CALL(AxpyEx, 7, REAL(4, 2), F32, X1, F16, 1, X2, F16, 2, F32), CALL(ScalEx, 7, REAL(4, 2), F32, X1, F16, 1, F32);
    CALL(DotEx, 7, X1, F16, 1, X2, F16, 2, ALPHA, F16, F32), CALL(Nrm2Ex, 7, X1, F16, 1, ALPHA, F16, F32);
  }
}

// Which combinations of types there are.
SCENARIO(type_table) {
  const cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F, CUDA_R_8I, CUDA_R_32I, CUDA_C_32F, CUDA_C_64F, CUDA_R_8F_E4M3};
  double *memory, zeros[2] = {};
  cudaMalloc(&memory, 1 << 16), cudaMemset(memory, 0, 1 << 16);
  for (int compute : {64, 65, 68, 69, 74, 75, 77, 70, 71, 72, 73, 0, 1, 2, 4, 5, 10, 99}) for (auto in : types) {
    printf("%d %d ->", compute, in);
    for (auto out : types)
      printf(" %d", cublasGemmEx(h, TR, N, 16, 16, 16, zeros, memory, in, 16, memory, in, 16, zeros, memory + 4096, out, 16, cublasComputeType_t(compute), ANY));
    printf(" %d\n", cublasGemmEx(h, TR, N, 16, 16, 16, zeros, memory, in, 16, memory, CUDA_R_8U, 16, zeros, memory + 4096, in, 16, cublasComputeType_t(compute), ANY));
  }
}

SCENARIO(modes) {
  using T = float;
  int value = -1;
  cudaStream_t stream = cudaStream_t(8), made;
  auto got = [&](int status) { return printf("got -> %d %d\n", status, value); };
  got(cublasGetPointerMode(h, (cublasPointerMode_t *)&value)), got(cublasGetMathMode(h, (cublasMath_t *)&value));
  got(cublasGetAtomicsMode(h, (cublasAtomicsMode_t *)&value)), got(cublasGetSmCountTarget(h, &value));
  for (int mode : {0, 1, 2, 3, 4, 5, 16, 19, 99}) {
    variant = std::to_string(mode) + " ";
    CALL(SetMathMode, cublasMath_t(mode)), got(cublasGetMathMode(h, (cublasMath_t *)&value));
    CALL(SetAtomicsMode, cublasAtomicsMode_t(mode)), CALL(SetPointerMode, cublasPointerMode_t(mode));
  }
  variant = "";
  cublasSetMathMode(h, CUBLAS_DEFAULT_MATH);
  TRY(cublasGetStream(h, &stream) + (stream != nullptr) * 100);
  cudaStreamCreate(&made);
  CALL(SetStream, made), TRY(cublasGetStream(h, &stream) + (stream != made) * 100);
  CALL(SetPointerMode, CUBLAS_POINTER_MODE_DEVICE);
  CALL(Sgemm, N, N, 5, 3, 4, array<T>(4), X1, 7, X2, 6, array<T>(5), X3, 8), CALL(Sdot, 7, X1, 1, X2, 1, X3), CALL(Isamax, 7, X1, 1, array<int>(2));
  CALL(Srotg, X1, X2, X3, array<T>(4));
  CALL(SetPointerMode, CUBLAS_POINTER_MODE_HOST);
  char *workspace;
  cudaMalloc(&workspace, 1 << 22);
  CALL(SetWorkspace, workspace + 16, 1 << 20), CALL(SetWorkspace, nullptr, 0), CALL(SetWorkspace, workspace, 1 << 22);
  CALL(SetSmCountTarget, -1), CALL(SetSmCountTarget, 8);
  for (int status : {0, 1, 3, 7, 8, 11, 13, 14, 15, 16}) printf("%s -> %s\n", cublasGetStatusName(cublasStatus_t(status)), cublasGetStatusString(cublasStatus_t(status)));

  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  T *a = X1, *b = X2, *c = X3, *alpha = ALPHA;
  cudaStreamBeginCapture(made, cudaStreamCaptureModeGlobal);
  int status = cublasSgemm(h, N, N, 5, 3, 4, alpha, a, 7, b, 6, alpha, c, 8);
  *alpha = 100;
  cudaStreamEndCapture(made, &graph), cudaGraphInstantiate(&runnable, graph);
  cudaGraphLaunch(runnable, made), cudaGraphLaunch(runnable, made);
  NAMED("a graph, twice", status);
}

SCENARIO(transfers) {
  using T = float;
  T host[64];
  for (int i = 0; i < 64; i++) host[i] = i;
  auto seen = [&] {
    double sum = 0;
    for (int i = 0; i < 64; i++) sum += host[i] * (i % 5 + 1);
    printf("host -> %.3f\n", sum);
  };
  TRY(cublasSetVector(5, 4, host, 2, X1, 3)), TRY(cublasGetVector(5, 4, X1, 1, host, 3)), seen();
  TRY(cublasSetMatrix(3, 4, 4, host, 5, X1, 7)), TRY(cublasGetMatrix(3, 4, 4, X1, 7, host, 4)), seen();
  TRY(cublasSetVectorAsync(5, 4, host, 1, X1, 1, 0)), TRY(cublasGetMatrixAsync(3, 4, 4, X1, 3, host, 3, 0)), seen();
  TRY(cublasSetVector(0, 4, host, 1, X1, 1)), TRY(cublasSetVector(-1, 4, host, 1, X1, 1)), TRY(cublasSetVector(5, 0, host, 1, X1, 1));
  TRY(cublasSetVector(5, 4, host, 0, X1, 1)), TRY(cublasSetVector(5, 4, host, 1, X1, -1)), TRY(cublasSetVector(5, 4, host, 1, nullptr, 1));
  TRY(cublasSetMatrix(3, 4, 4, host, 2, X1, 7)), TRY(cublasSetMatrix(3, 4, 4, host, 0, X1, 7)), TRY(cublasSetMatrix(-1, 4, 4, host, 3, X1, 7));
  TRY(cublasSetMatrix(0, 4, 4, host, 3, X1, 7));
}

SCENARIO(misuse) {
  using T = float;
  const auto BAD = cublasOperation_t(9);
  TRY(cublasSgemm(nullptr, N, N, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8));
  TRY(cublasSgemm(h, BAD, N, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8));
  TRY(cublasSgemm(h, CUBLAS_OP_CONJG, N, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8));
  TRY(cublasSgemm(h, N, N, -1, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 8));
  TRY(cublasSgemm(h, N, N, 5, 3, 4, ALPHA, X1, 4, X2, 6, BETA, X3, 8));
  TRY(cublasSgemm(h, TR, N, 5, 3, 4, ALPHA, X1, 4, X2, 3, BETA, X3, 8));
  TRY(cublasSgemm(h, N, N, 5, 3, 4, ALPHA, X1, 7, X2, 6, BETA, X3, 4));
  TRY(cublasSgemm(h, N, N, 0, 3, 4, ALPHA, nullptr, 0, X2, 6, BETA, nullptr, 1));
  TRY(cublasSgemm(h, N, N, 0, 3, 4, ALPHA, nullptr, 1, X2, 6, BETA, nullptr, 1));
  TRY(cublasSgemmStridedBatched(h, N, N, 5, 3, 4, ALPHA, X1, 7, 0, X2, 6, 31, BETA, X3, 8, 40, -1));
  TRY(cublasSgemmStridedBatched(h, N, N, 5, 3, 4, ALPHA, X1, 7, 0, X2, 6, 31, BETA, X3, 8, 40, 0));
  TRY(cublasSgemv(h, N, 5, 3, ALPHA, X1, 7, X2, 0, BETA, X3, 1));
  TRY(cublasSgemv(h, TR, 5, 3, ALPHA, X1, 4, X2, 1, BETA, X3, 1));
  TRY(cublasSgemv(h, N, 5, 0, ALPHA, X1, 7, X2, 1, BETA, X3, 1));
  TRY(cublasSgbmv(h, N, 6, 5, 2, 1, ALPHA, X1, 3, X2, 1, BETA, X3, 2));
  TRY(cublasSger(h, 5, 3, ALPHA, X1, 0, X2, 1, X3, 7));
  TRY(cublasSsymv(h, cublasFillMode_t(7), 5, ALPHA, X1, 7, X2, 2, BETA, X3, 1));
  TRY(cublasSsymv(h, CUBLAS_FILL_MODE_FULL, 5, ALPHA, X1, 7, X2, 2, BETA, X3, 1));
  TRY(cublasSsyrk(h, LOW, CUBLAS_OP_C, 5, 3, ALPHA, X1, 7, BETA, X3, 8));
  TRY(cublasStrsm(h, cublasSideMode_t(7), LOW, N, FULL, 4, 3, ALPHA, X1, 7, X2, 6));
  TRY(cublasStrsm(h, LEFT, LOW, N, cublasDiagType_t(7), 4, 3, ALPHA, X1, 7, X2, 6));
  TRY(cublasSaxpy(h, -1, ALPHA, X1, 1, X2, 1)), TRY(cublasSaxpy(h, 5, ALPHA, X1, 0, X2, 1)), TRY(cublasScopy(h, 5, X1, 0, X2, 1));
  TRY(cublasSdot(h, 0, X1, 1, X2, 1, ALPHA)), TRY(cublasSdot(h, -1, X1, 1, X2, 1, ALPHA)), TRY(cublasSdot(h, 5, X1, 0, X2, 1, ALPHA));
  TRY(cublasSscal(h, 5, ALPHA, X1, 0)), TRY(cublasIsamax(h, 0, X1, 1, scalar<int>(4, 9))), TRY(cublasSnrm2(h, 5, X1, 0, ALPHA));
  TRY(cublasSgeam(h, N, N, 5, 3, ALPHA, X1, 4, BETA, X2, 6, X3, 8));
  T *same = X1;
  TRY(cublasSgeam(h, TR, N, 5, 5, ALPHA, same, 7, BETA, X2, 6, same, 7));
  same = X1;
  TRY(cublasSgeam(h, N, N, 5, 5, ALPHA, same, 7, BETA, X2, 6, same, 7));
  TRY(cublasSdgmm(h, LEFT, 5, 3, X1, 7, X2, 0, X3, 6));
  TRY(cublasSgetrfBatched(h, 4, batch<T>(1), 3, array<int>(2), array<int>(3), 3));
  TRY(cublasSmatinvBatched(h, 33, batch<T>(1), 33, batch<T>(2), 33, array<int>(3), 0));
  TRY(cublasSetStream(nullptr, 0)), TRY(cublasDestroy(nullptr));
  {
    using T = cuComplex;
    TRY(cublasCsyrk(h, LOW, CUBLAS_OP_C, 5, 3, ALPHA, X1, 7, BETA, X3, 8));
    TRY(cublasCherk(h, LOW, TR, 5, 3, scalar<float>(4, 1), X1, 7, scalar<float>(5, 1), X3, 8));
  }
}

SCENARIO(unread_arrays) {
  using T = float;
  TRY(cublasSgemm(h, N, N, 5, 3, 0, ALPHA, nullptr, 7, nullptr, 6, BETA, X3, 8));
  TRY(cublasSgeam(h, N, N, 5, 3, ALPHA, X1, 7, scalar<T>(5, 0), nullptr, 6, X3, 8));
  TRY(cublasSgemm(h, N, N, 5, 3, 4, scalar<T>(4, 0), nullptr, 7, nullptr, 6, BETA, X3, 8));
  TRY(cublasSgemmStridedBatched(h, N, N, 5, 3, 4, ALPHA, X1 + 99, 7, -30, X2, 6, 31, BETA, X3, 8, 40, 3));
}

SCENARIO(no_result) {
  using T = float;
  TRY(cublasSdot(h, 5, X1, 1, X2, 1, nullptr));
}

SCENARIO(no_factor) {
  using T = float;
  TRY(cublasSgemm(h, N, N, 5, 3, 4, nullptr, X1, 7, X2, 6, BETA, X3, 8));
}
