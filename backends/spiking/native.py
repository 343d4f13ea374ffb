"""Runs the C++ kernel (simulate.h)."""

from april_bp.core.errors import BackendError
from april_bp.core.machine import usable_cores

from ..memory import HOST
from ..native.crowding import Crowding
from .job import Circuit, Stretch, pack

try:
    from . import _simulate
except ImportError as error:
    raise BackendError(
        f"the native simulator is not built ({error}); install april_bp again"
    ) from error

NEURONS_PER_THREAD = 4_000  # fewer would not pay for the barrier
MOST_THREADS = 8  # unless more are asked for: every thread looks at every spike


class NativeSimulator:
    def __init__(self, neurons: int, threads: int | None) -> None:
        usual = max(1, min(neurons // NEURONS_PER_THREAD, MOST_THREADS))
        self._crowding = Crowding(min(threads or usual, usable_cores()))

    def run(self, circuit: Circuit, stretch: Stretch) -> int:
        job = pack(circuit, stretch, HOST, lambda array: int(array.ctypes.data))
        self._crowding.start()
        taken = _simulate.run(job, self._crowding.threads)
        self._crowding.finish(taken)
        return taken
