// cuBLASLt's results, and its statuses under misuse.
#include "trials.h"
#include <cublasLt.h>

static cublasLtHandle_t handle;
static void *workspace;
const size_t WORKSPACE = 32 << 20;
static void prepare() { cublasLtCreate(&handle), cudaMalloc(&workspace, WORKSPACE); }

const int M = 32, N = 16, K = 48, ROOM = 8192;

// D = A' B + C, by default.
struct Product {
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c, d;

  Product(cudaDataType in, cudaDataType out, cublasComputeType_t compute = CUBLAS_COMPUTE_32F, cudaDataType scale = CUDA_R_32F, int addend = -1) {
    cublasLtMatmulDescCreate(&operation, compute, scale);
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    cublasLtMatrixLayoutCreate(&a, in, K, M, 64), cublasLtMatrixLayoutCreate(&b, in, K, N, 48);
    cublasLtMatrixLayoutCreate(&c, addend < 0 ? out : cudaDataType(addend), M, N, 48), cublasLtMatrixLayoutCreate(&d, out, M, N, 48);
  }
  template <class T> int set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value);
  }
  template <class T> static int set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
    return cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value);
  }
  int choose(cublasLtMatmulHeuristicResult_t *result) {
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &WORKSPACE, sizeof WORKSPACE);
    int count = 0, status = cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, d, preference, 1, result, &count);
    cublasLtMatmulPreferenceDestroy(preference);
    return status * 10 + count;
  }
  template <class In, class Out, class Scale = float, class Addend = Out> void run(const char *name, double alpha = 0.25, double beta = -1) {
    cublasLtMatmulHeuristicResult_t result;
    int chosen = choose(&result);
    printf("heuristic -> %d\n", chosen);
    NAMED(name, cublasLtMatmul(handle, operation, scalar<Scale>(4, alpha), array<In>(1, ROOM), a, array<In>(2, ROOM), b, scalar<Scale>(5, beta),
                               array<Addend>(3, ROOM), c, array<Out>(6, ROOM), d, chosen == 1 ? &result.algo : nullptr, workspace, WORKSPACE, 0));
  }
};

SCENARIO(types) {
  Product(CUDA_R_32F, CUDA_R_32F).run<float, float>("single");
  Product(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32).run<float, float>("tf32");
  Product(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F).run<double, double, double>("double");
  Product(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F, CUDA_R_16F).run<half, half, half>("half");
  Product(CUDA_R_16F, CUDA_R_32F).run<half, float>("half to single");
  Product(CUDA_R_16BF, CUDA_R_16BF).run<nv_bfloat16, nv_bfloat16>("bfloat16");
  Product(CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F, CUDA_C_32F).run<cuComplex, cuComplex, cuComplex>("complex");
  Product(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, CUDA_R_32I).run<int8_t, int, int>("int8", 1, 1);
  Product(CUDA_R_8I, CUDA_R_8I, CUBLAS_COMPUTE_32I, CUDA_R_32F).run<int8_t, int8_t>("int8 to int8", 4.5, 1);
  Product(CUDA_R_8F_E4M3, CUDA_R_16BF).run<__nv_fp8_e4m3, nv_bfloat16>("fp8");
  Product scaled(CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF);
  scaled.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, array<float>(7)), scaled.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, array<float>(8));
  scaled.set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, array<float>(9)), scaled.set(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, array<float>(10));
  scaled.run<__nv_fp8_e4m3, __nv_fp8_e4m3, float, nv_bfloat16>("scaled fp8", 4);
  Product rows(CUDA_R_8F_E4M3, CUDA_R_16BF);
  rows.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, array<float>(7)), rows.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, array<float>(8));
  for (auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) rows.set(mode, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  rows.run<__nv_fp8_e4m3, nv_bfloat16>("fp8 scaled by rows", 0.25, 0);
}

SCENARIO(layouts) {
  Product by_rows(CUDA_R_32F, CUDA_R_32F), batched(CUDA_R_32F, CUDA_R_32F), on_device(CUDA_R_32F, CUDA_R_32F);
  for (auto layout : {by_rows.a, by_rows.b, by_rows.c, by_rows.d}) Product::set(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  by_rows.run<float, float>("by rows");
  for (auto layout : {batched.a, batched.b, batched.c, batched.d}) {
    Product::set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 3);
    Product::set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(layout == batched.a ? 0 : 1024));
  }
  batched.run<float, float>("batched");
  Product integers(CUDA_R_8I, CUDA_R_8I, CUBLAS_COMPUTE_32I);
  for (int mode : {1, 2, 3, 4}) {
    variant = std::to_string(mode) + " ";
    Product &p = mode == 1 ? on_device : integers;
    auto matrix = [&](int seed) { return mode == 1 ? (void *)array<float>(seed, ROOM) : array<int8_t>(seed, ROOM); };
    p.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, mode);
    float *beta = mode == 4 ? scalar<float>(5, 2) : array<float>(5);
    NAMED("pointer mode", cublasLtMatmul(handle, p.operation, array<float>(4), matrix(1), p.a, matrix(2), p.b, beta,
                                         matrix(3), p.c, matrix(6), p.d, nullptr, workspace, WORKSPACE, 0));
  }
}

SCENARIO(epilogues) {
  for (int epilogue : {1, 2, 130, 4, 6, 134, 136, 152, 32, 160, 36, 164, 192, 208, 256, 512, 3}) {
    variant = std::to_string(epilogue) + " ";
    Product product(CUDA_R_32F, CUDA_R_32F);
    bool is_mask = epilogue == 130 || epilogue == 134 || epilogue == 136 || epilogue == 152;
    printf("set -> %d\n", product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    if (epilogue & (4 | 16 | 256 | 512) || epilogue == 1) product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, array<float>(7));
    if (epilogue & 128) {
      product.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, is_mask ? (void *)array<int8_t>(8, ROOM) : array<float>(8, ROOM));
      product.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(is_mask ? 128 : 40));
    }
    if (epilogue == 256 || epilogue == 512) {
      product.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N), product.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
      cublasLtMatrixLayoutCreate(&product.a, CUDA_R_32F, M, K, 64), cublasLtMatrixLayoutCreate(&product.b, CUDA_R_32F, N, K, 48);
    }
    product.run<float, float>("epilogue");
  }
}

SCENARIO(defaults) {
  Product product(CUDA_R_16F, CUDA_R_32F);
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulPreferenceCreate(&preference);
  auto list = [](const char *name, int count, auto get) {
    for (int attribute = 0; attribute < count; attribute++) {
      size_t size = 0;
      long long value = 0;
      int status = get(attribute, nullptr, 0, &size);
      if (!status && size <= sizeof value) get(attribute, &value, size, &size);
      printf("%s %d -> %d %zu %lld\n", name, attribute, status, size, value);
    }
  };
  list("operation", 40, [&](int n, auto... rest) { return cublasLtMatmulDescGetAttribute(product.operation, cublasLtMatmulDescAttributes_t(n), rest...); });
  list("layout", 10, [&](int n, auto... rest) { return cublasLtMatrixLayoutGetAttribute(product.a, cublasLtMatrixLayoutAttribute_t(n), rest...); });
  list("preference", 14, [&](int n, auto... rest) { return cublasLtMatmulPreferenceGetAttribute(preference, cublasLtMatmulPreferenceAttributes_t(n), rest...); });
}

SCENARIO(misuse) {
  auto single = [] { return Product(CUDA_R_32F, CUDA_R_32F); };
  TRY(single().set(CUBLASLT_MATMUL_DESC_TRANSA, int64_t(0))), TRY(single().set(cublasLtMatmulDescAttributes_t(999), 0));
  TRY(single().set(CUBLASLT_MATMUL_DESC_TRANSA, 9)), TRY(Product::set(single().a, CUBLASLT_MATRIX_LAYOUT_LD, 5));
  Product short_rows = single(), unequal = single(), no_bias = single(), counts = single(), plain(CUDA_R_8F_E4M3, CUDA_R_16BF);
  Product::set(short_rows.a, CUBLASLT_MATRIX_LAYOUT_LD, int64_t(8)), short_rows.run<float, float>("a short leading dimension");
  unequal.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N), unequal.run<float, float>("shapes that do not fit");
  Product::set(counts.a, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2), counts.run<float, float>("unequal batches");
  Product(CUDA_R_32F, CUDA_R_16F).run<float, half>("a narrower result");
  Product(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_64F).run<float, float, double>("a wider scale");
  plain.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N), cublasLtMatrixLayoutCreate(&plain.a, CUDA_R_8F_E4M3, M, K, 64);
  plain.run<__nv_fp8_e4m3, nv_bfloat16>("fp8 that is not transposed");
  no_bias.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS), no_bias.run<float, float>("no bias");
}
