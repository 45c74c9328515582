// Kernels that judge the forecast. Do not study their errors to tune it: a set that was used so measures nothing.
#include "harness.h"

#include "kernels/held_out/memory.cuh"
#include "kernels/held_out/arithmetic.cuh"
