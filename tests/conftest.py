"""Fixtures for the whole suite. Only tests that need a GPU or an optional library may skip."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.backend_params import BACKENDS, CPU_BACKENDS, require_backend

# The same examples in every run, no deadline on a busy machine, and no files left behind.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every collection of garbage would walk through all modules and tests


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        require_backend("cupy")


@pytest.fixture(params=BACKENDS, scope="session")
def backend(request):
    """The name of each backend in turn."""
    return require_backend(request.param)


@pytest.fixture(params=CPU_BACKENDS, scope="session")
def cpu_backend(request):
    """The name of each backend that runs on the CPU."""
    return require_backend(request.param)


@pytest.fixture(scope="session")
def data_root():
    """The folder of the data sets that are not shipped with the package."""
    folder = os.environ.get("APRIL_BP_DATA")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("APRIL_BP_DATA does not name a folder")
    return Path(folder)
