// What every processor has: SSE2 on x86-64, and NEON on ARM.
#define APRIL_ISA baseline
#define APRIL_LANES 4
#include "kernels.h"
