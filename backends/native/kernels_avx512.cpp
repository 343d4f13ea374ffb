#if defined(__x86_64__)
#define APRIL_ISA avx512
#define APRIL_LANES 16
#define APRIL_TARGET "avx512f,avx512dq,avx512vl,avx2,fma,bmi,bmi2,popcnt,prfchw"
#include "kernels.h"
#endif
