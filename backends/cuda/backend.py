from ..errors import BackendError
from ..numpy_backend import NumpyBackend


class CupyBackend(NumpyBackend):
    @classmethod
    def check_usable(cls) -> None:
        raise BackendError("CuPy is not installed")
