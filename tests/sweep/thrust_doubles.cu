// Elements of eight bytes.
#include "sweep.h"
using Element = double;
#include "typed.h"
