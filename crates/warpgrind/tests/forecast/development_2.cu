// More kernels that were studied for mechanisms that the forecast lacked.
#include "harness.h"

#include "kernels/development_2/memory.cuh"
#include "kernels/development_2/arithmetic.cuh"
