// Kernels that may be studied while working on the forecast.
#include "harness.h"

#include "kernels/development/memory.cuh"
#include "kernels/development/arithmetic.cuh"
