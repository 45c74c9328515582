// Calls a part of cuRAND that uses the GPU through the library's own runtime, as all of cuBLAS does.
#include <curand.h>

int main() {
  curandDiscreteDistribution_t distribution;
  return curandCreatePoissonDistribution(20, &distribution);
}
