// Kernels that judge the forecast. Do not study their errors to tune it: a set that was used so measures nothing.
#include "harness.h"

#include "held_out_2/memory.cuh"
#include "held_out_2/arithmetic.cuh"
