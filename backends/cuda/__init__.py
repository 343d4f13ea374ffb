"""The `cupy` backend: cuBLAS, and kernels that NVRTC compiles for the GPU that is present."""
