"""Simulators by their backend's name, and the rule behind `auto`."""

from april_bp.core.errors import BackendError

from .. import registry
from .job import Simulator
from .reference import Reference

NAMES = ("numpy", "native", "cupy", "auto")
GPU_MIN_SIZE = 200_000  # neurons and synapses; a smaller network rarely earns back starting CUDA


def resolve(name: str, size: int, device: int | str) -> str:
    """Return the backend that `name` stands for, or say why it cannot run here."""
    if name == "auto":
        is_large = size >= GPU_MIN_SIZE
        wants_gpu = device != "auto" or (is_large and registry.has_gpu())
        name = "cupy" if wants_gpu else registry.fastest_cpu_backend()
    registry.backend_class(name)
    if device != "auto" and name != "cupy":
        raise BackendError(f"device={device} names a GPU, but {name} runs on the CPU")
    return name


def open_simulator(name: str, neurons: int, threads: int | None, device: int | str) -> Simulator:
    if name == "cupy":
        from .cuda import CudaSimulator

        return CudaSimulator(neurons, device)
    if name == "native":
        from .native import NativeSimulator

        return NativeSimulator(neurons, threads)
    return Reference()
