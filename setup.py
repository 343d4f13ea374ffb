"""Declares the C++ extensions, which setup.cfg cannot."""

import os
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup

# Without a compiler the package installs all the same and runs on NumPy. With APRIL_BP_WERROR=1
# the extensions must build, and without a warning.
strict = os.environ.get("APRIL_BP_WERROR") == "1"

# No -march and no -ffast-math: each instruction set is chosen at run time, and NaN stays NaN.
flags = ["-fno-math-errno", "-pthread", "-Wall", "-Wextra", *["-Werror"] * strict]


def extension(folder: str, name: str, own_flags: list[str], headers: list[str]) -> Extension:
    return Pybind11Extension(
        f"april_bp.backends.{folder}.{name}",
        sources=sorted(glob(f"backends/{folder}/*.cpp")),
        depends=[f"backends/{each}" for each in headers] + sorted(glob(f"backends/{folder}/*.h")),
        cxx_std=17,
        extra_compile_args=own_flags + flags,
        extra_link_args=["-pthread"],
        optional=not strict,
    )


with ParallelCompile():
    setup(
        ext_modules=[
            extension(
                "native",
                "_kernels",
                ["-O2", "-ffp-contract=fast"],
                ["formulas.h", "cells.h", "distortion.h"],
            ),
            # Without contraction, each operation is rounded as NumPy and the GPU round it.
            extension(
                "spiking",
                "_simulate",
                ["-O3", "-ffp-contract=off", "-fno-trapping-math"],
                ["native/crew.h", "native/cores.h"],
            ),
        ]
    )
