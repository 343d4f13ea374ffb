"""The CUDA kernel's text. It needs no CuPy, so that it can be compiled without a GPU."""

from ..cuda.sources import hardware_source, joined


def cuda_source() -> str:
    return hardware_source() + joined("spiking/job.h", "spiking/simulate.cu")
