"""Declares the C++ extension, which setup.cfg cannot."""

import os
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

# Without a compiler the package installs all the same and runs on NumPy. With APRIL_BP_WERROR=1
# the extension must build, and without a warning.
strict = os.environ.get("APRIL_BP_WERROR") == "1"

# No -march and no -ffast-math: each instruction set is chosen at run time, and NaN stays NaN.
flags = ["-O2", "-ffp-contract=fast", "-fno-math-errno", "-pthread", "-Wall", "-Wextra"]

with ParallelCompile():
    setup(
        ext_modules=[
            Pybind11Extension(
                "april_bp.backends.native._kernels",
                sources=sorted(glob("backends/native/*.cpp")),
                depends=["backends/formulas.h", *sorted(glob("backends/native/*.h"))],
                cxx_std=17,
                extra_compile_args=flags + ["-Werror"] * strict,
                extra_link_args=["-pthread"],
                optional=not strict,
            )
        ]
    )
