// Elements of one byte.
#include "sweep.h"
using Element = unsigned char;
#include "typed.h"
