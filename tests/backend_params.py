"""The backends as pytest parameters, and what a test does when one cannot run here."""

import os

import pytest

from april_bp.backends import registry

CPU_BACKENDS = ["numpy", "scipy", "mkl", "native"]
BACKENDS = [*CPU_BACKENDS, pytest.param("cupy", marks=pytest.mark.gpu)]
OPTIONAL = ("mkl", "cupy")


def require_backend(name):
    """Return `name` if that backend can run. If not, skip for an optional one, and else fail.

    `APRIL_BP_TEST_REQUIRE=mkl,cupy` makes those a must too, so that a run cannot pass by skipping.
    """
    reason = registry.why_unavailable(name)
    if reason is None:
        return name
    if name in OPTIONAL and name not in os.environ.get("APRIL_BP_TEST_REQUIRE", "").split(","):
        pytest.skip(f"{name}: {reason}")
    pytest.fail(f"the {name} backend cannot run: {reason}", pytrace=False)
