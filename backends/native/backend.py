from ..errors import BackendError
from ..numpy_backend import NumpyBackend


class NativeBackend(NumpyBackend):
    @classmethod
    def check_usable(cls) -> None:
        raise BackendError("the native extension is not built")
