// cuFFT's results, and its statuses under misuse.
#include "trials.h"
#include <cufftXt.h>

static void prepare() { cudaFree(nullptr); }

const int ROOM = 1024;

// Real results of unsymmetric input are not defined, so the inverse transforms get the forward ones' results. The
// arrays between are not summed, since a transform may destroy its input.
template <class Real, class Complex, class Plan> void transforms(bool is_double, Plan make) {
  cufftHandle plan, back;
  auto run = [](cufftHandle plan, void *in, void *out, int direction) { return cufftXtExec(plan, in, out, direction); };
  TRY(make(&plan, is_double ? CUFFT_Z2Z : CUFFT_C2C, false));
  NAMED("forward", run(plan, array<Complex>(1, ROOM), array<Complex>(2, ROOM), CUFFT_FORWARD));
  NAMED("inverse", run(plan, array<Complex>(1, ROOM), array<Complex>(2, ROOM), CUFFT_INVERSE));
  cufftDestroy(plan);
  make(&plan, is_double ? CUFFT_D2Z : CUFFT_R2C, false), make(&back, is_double ? CUFFT_Z2D : CUFFT_C2R, true);
  NAMED("from real", run(plan, array<Real>(1, ROOM), array<Complex>(2, ROOM), CUFFT_FORWARD));
  Complex *between;
  cudaMalloc(&between, ROOM * sizeof(Complex));
  run(plan, array<Real>(1, ROOM), between, CUFFT_FORWARD);
  NAMED("to real", run(back, between, array<Real>(2, ROOM), CUFFT_INVERSE));
  cudaFree(between), cufftDestroy(plan), cufftDestroy(back);
}

template <class Plan> void both(const char *name, Plan make) {
  variant = std::string(name) + " ";
  transforms<float, cuComplex>(false, make), transforms<double, cuDoubleComplex>(true, make);
}

SCENARIO(plans) {
  both("1d", [](cufftHandle *plan, cufftType type, bool) { return cufftPlan1d(plan, 12, type, 3); });
  both("prime", [](cufftHandle *plan, cufftType type, bool) { return cufftPlan1d(plan, 13, type, 2); });
  both("2d", [](cufftHandle *plan, cufftType type, bool) { return cufftPlan2d(plan, 5, 6, type); });
  both("3d", [](cufftHandle *plan, cufftType type, bool) { return cufftPlan3d(plan, 3, 4, 5, type); });
  both("many", [](cufftHandle *plan, cufftType type, bool) {
    int n[] = {3, 4};
    return cufftPlanMany(plan, 2, n, nullptr, 9, 9, nullptr, 9, 9, type, 2);
  });
  both("embedded", [](cufftHandle *plan, cufftType type, bool is_back) {
    int n[] = {3, 4}, wide[] = {3, 6}, narrow[] = {4, 5};
    return is_back ? cufftPlanMany(plan, 2, n, narrow, 1, 30, wide, 2, 50, type, 2) : cufftPlanMany(plan, 2, n, wide, 2, 50, narrow, 1, 30, type, 2);
  });
  both("columns", [](cufftHandle *plan, cufftType type, bool) {
    long long n[] = {6};
    size_t size;
    cufftCreate(plan);
    return cufftMakePlanMany64(*plan, 1, n, n, 4, 1, n, 4, 1, type, 4, &size);
  });
}

SCENARIO(in_place) {
  cufftHandle plan, back;
  cufftPlan2d(&plan, 5, 6, CUFFT_C2C);
  cuComplex *values = array<cuComplex>(1);
  TRY(cufftExecC2C(plan, values, values, CUFFT_FORWARD));
  for (int rank : {1, 2}) {
    int n[] = {4, 6};
    cufftPlanMany(&plan, rank, n, nullptr, 1, 0, nullptr, 1, 0, CUFFT_R2C, 3), cufftPlanMany(&back, rank, n, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2R, 3);
    float *real = array<float>(1);
    TRY(cufftExecR2C(plan, real, (cuComplex *)real));
    real = array<float>(1);
    cufftExecR2C(plan, real, (cuComplex *)real);
    int status = cufftExecC2R(back, (cuComplex *)real, real), width = n[rank - 1];
    // The padding of each row is not defined.
    cudaMemset2D(real + width, (width + 2) * 4, 0, 8, rank == 1 ? 3 : 12);
    NAMED("there and back", status);
  }
}

SCENARIO(misuse) {
  cufftHandle plan, empty;
  int n[] = {4, 4, 4, 4}, small[] = {2, 2};
  size_t size;
  TRY(cufftPlan1d(&plan, 0, CUFFT_C2C, 1)), TRY(cufftPlan1d(&plan, -4, CUFFT_C2C, 1)), TRY(cufftPlan1d(&plan, 4, CUFFT_C2C, 0));
  TRY(cufftPlan1d(&plan, 4, cufftType(3), 1)), TRY(cufftPlan1d(nullptr, 4, CUFFT_C2C, 1));
  TRY(cufftPlanMany(&plan, 4, n, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, 1)), TRY(cufftPlanMany(&plan, 0, n, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, 1));
  TRY(cufftPlanMany(&plan, 2, nullptr, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, 1));
  TRY(cufftPlanMany(&plan, 2, n, small, 1, 16, n, 1, 16, CUFFT_C2C, 1)), TRY(cufftPlanMany(&plan, 2, n, n, 0, 16, n, 1, 16, CUFFT_C2C, 1));
  TRY(cufftPlanMany(&plan, 2, n, n, 1, 0, n, 1, 16, CUFFT_C2C, 2));
  TRY(cufftDestroy(12345)), TRY(cufftSetStream(12345, 0)), TRY(cufftExecC2C(12345, array<cuComplex>(1), array<cuComplex>(2), CUFFT_FORWARD));
  cufftCreate(&empty);
  TRY(cufftExecC2C(empty, array<cuComplex>(1), array<cuComplex>(2), CUFFT_FORWARD)), TRY(cufftSetStream(empty, 0)), TRY(cufftGetSize(empty, &size));
  TRY(cufftPlan1d(&plan, 8, CUFFT_C2C, 1)), TRY(cufftMakePlan1d(plan, 8, CUFFT_C2C, 1, &size));
  TRY(cufftExecC2C(plan, array<cuComplex>(1), array<cuComplex>(2), 0));
  TRY(cufftExecR2C(plan, array<float>(1), array<cuComplex>(2)));
  TRY(cufftExecZ2Z(plan, array<cuDoubleComplex>(1), array<cuDoubleComplex>(2), CUFFT_FORWARD));
  TRY(cufftExecC2C(plan, (cuComplex *)(array<float>(1) + 1), array<cuComplex>(2), CUFFT_FORWARD));
  TRY(cufftDestroy(plan)), TRY(cufftDestroy(plan));
}
