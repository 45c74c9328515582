// Makes the handles of libraries that cannot compute on the virtual GPU. With an argument, it computes all the same.
#include <cstdio>
#include <cusolverDn.h>
#include <cusparse.h>

int main(int count, char **) {
  cusparseHandle_t sparse;
  cusolverDnHandle_t solver;
  cusparseMatDescr_t description;
  printf("%d ", cusparseCreate(&sparse) | cusolverDnCreate(&solver) | cusparseCreateMatDescr(&description));
  cusparseSetMatIndexBase(description, CUSPARSE_INDEX_BASE_ONE);
  printf("%d ", cusparseGetMatIndexBase(description));
  if (count > 1) cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 1, nullptr, 1, nullptr, 1, nullptr);
  printf("%d\n", cusparseDestroyMatDescr(description) | cusolverDnDestroy(solver) | cusparseDestroy(sparse));
}
