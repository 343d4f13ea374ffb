import pytest

from tests.backend_params import require_backend


@pytest.fixture(params=["numpy", "native", pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request):
    """Each backend that can simulate."""
    return require_backend(request.param)


@pytest.fixture(params=["native", pytest.param("cupy", marks=pytest.mark.gpu)])
def kernel(request):
    """Each of them but the reference."""
    return require_backend(request.param)
