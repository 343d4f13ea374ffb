"""The CUDA kernel's text. It needs no CuPy, so that it can be compiled without a GPU."""

from ..cuda.sources import _read, hardware_source


def cuda_source() -> str:
    return hardware_source() + _read("spiking/job.h", "spiking/simulate.cu")
