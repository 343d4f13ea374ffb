#if defined(__x86_64__)
#define APRIL_ISA avx2
#define APRIL_LANES 8
#define APRIL_TARGET "avx2,fma,bmi,bmi2,popcnt"
#include "kernels.h"
#endif
