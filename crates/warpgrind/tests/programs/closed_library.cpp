// Calls a part of cuRAND that uses the GPU through the library's own runtime.
#include <curand.h>

int main() {
  curandDiscreteDistribution_t distribution;
  return curandCreatePoissonDistribution(20, &distribution);
}
