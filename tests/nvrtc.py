"""Compiles CUDA source without a GPU, with the NVRTC of either CUDA version's wheel."""

import ctypes
from importlib import metadata

import pytest

from april_bp.backends.cuda.sources import OPTIONS

WHEELS = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}


def compiled(source, cuda, architecture):
    """Return the machine code. The compiler must not even warn."""
    try:
        files = {file.name: file for file in metadata.files(WHEELS[cuda])}
    except metadata.PackageNotFoundError:
        pytest.skip(f"needs {WHEELS[cuda]}")
    nvrtc, program = ctypes.CDLL(str(files[f"libnvrtc.so.{cuda}"].locate())), ctypes.c_void_p()

    def fetch(what):
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        nvrtc[f"nvrtcGet{what}"](program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    flags = (*OPTIONS, f"-arch=sm_{architecture}")
    options = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(flags), options)
    log = fetch("ProgramLog").decode().strip("\0 \n").splitlines()
    # NVRTC 12.8 and later remark on every architecture before Turing.
    assert (status, [line for line in log if "Architectures prior" not in line]) == (0, []), log
    return fetch("CUBIN")
