// Kernels that may be studied while working on the forecast.
#include "harness.h"

#include "development/memory.cuh"
#include "development/arithmetic.cuh"
