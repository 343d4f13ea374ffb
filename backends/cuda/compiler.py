"""Finds out whether NVRTC can compile for a GPU, before a run counts on it. It takes no GPU."""

from functools import cache
from typing import Any

from .driver import (
    OLDEST_CAPABILITY,
    driver_cuda_version,
    explain_missing_cuda,
    explain_mixed_libraries,
)

PROBE = 'extern "C" __global__ void probe() {}'


@cache
def why_uncompilable(nvrtc: Any, capability: int) -> str | None:
    """`nvrtc` is CuPy's module, which loads the library on first use. 86 stands for 8.6."""
    shown = f"{capability // 10}.{capability % 10}"
    if capability < OLDEST_CAPABILITY:
        return f"its compute capability is {shown}, and april_bp needs 6.0 or more"
    try:
        major, supported = nvrtc.getVersion()[0], nvrtc.getSupportedArchs()
        if major > (driver := driver_cuda_version() or major):
            cause = f"NVRTC {major} is too new for the driver, which runs CUDA {driver}"
        elif capability < min(supported):
            cause = f"NVRTC {major} cannot compile for compute capability {shown}"
        else:
            # For a GPU that is newer than NVRTC, the driver compiles the newest code that there is.
            program = nvrtc.createProgram(PROBE, "probe.cu", [], [])
            nvrtc.compileProgram(program, [f"-arch=compute_{min(capability, max(supported))}"])
            nvrtc.destroyProgram(program)
            return None
    except (ImportError, OSError, RuntimeError) as error:
        return explain_missing_cuda(ImportError(error))
    advice = 'uninstall CuPy, and `pip install "april_bp[cuda12]"`'
    return f"{cause}: {explain_mixed_libraries(major) or advice}"
