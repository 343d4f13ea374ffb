"""The `native` backend: SIMD kernels and threads of our own, in C++."""
