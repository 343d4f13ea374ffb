"""Backends by name, and the fixed rule behind `auto`."""

import warnings
from functools import cache
from importlib import import_module

from april_bp.core.errors import BackendError, SettingError

from .base import Backend, Options, UnusableGpuError
from .plan import Net

# Each module is imported when its backend is first asked for.
_CLASSES = {
    "numpy": ("numpy_backend", "NumpyBackend"),
    "scipy": ("scipy_backend", "ScipyBackend"),
    "mkl": ("scipy_backend", "MklBackend"),
    "native": ("native.backend", "NativeBackend"),
    "cupy": ("cuda.backend", "CupyBackend"),
}
NAMES = (*_CLASSES, "auto")

# Starting CUDA and compiling take seconds. From this size on, a GPU earns them back in a few
# dozen epochs of 60,000 rows at bunch 32; the benchmark's suite "choice" has the figures.
GPU_MIN_WEIGHTS = 50_000


def backend_class(name: str) -> type[Backend]:
    """Return a backend's class, or raise an error that says what this machine lacks."""
    if name not in _CLASSES:
        raise SettingError(f"unknown backend {name!r}; choose from {', '.join(NAMES)}")
    module, class_name = _CLASSES[name]
    found: type[Backend] = getattr(import_module(f".{module}", __package__), class_name)
    found.check_usable()
    return found


@cache
def why_unavailable(name: str) -> str | None:
    """Say why a backend cannot run here and how to mend that, or return None if it can."""
    try:
        backend_class(name)
    except BackendError as error:
        return str(error)
    return None


def available() -> list[str]:
    """Return the names of the backends that can run on this machine."""
    return [name for name in _CLASSES if why_unavailable(name) is None]


@cache
def fastest_cpu_backend() -> str:
    if why_unavailable("native") is None:
        return "native"
    warnings.warn(f"running on NumPy, which is slower: {why_unavailable('native')}", stacklevel=2)
    return "numpy"


@cache
def has_gpu() -> bool:
    try:
        backend_class("cupy")
    except BackendError as error:
        if isinstance(error, UnusableGpuError):
            warnings.warn(f"running on the CPU, since {error}", stacklevel=2)
        return False
    return True


def resolve(name: str, net: Net, bunch_size: int, options: Options) -> str:
    """Return the backend that `name` stands for. Only "auto" stands for another."""
    if name != "auto":
        return name
    if options.precision == "float64":
        return "numpy"
    if options.precision != "float32" or options.device != "auto":
        return "cupy"
    if net.weight_count >= GPU_MIN_WEIGHTS and has_gpu():
        return "cupy"
    return fastest_cpu_backend()


def open_backend(name: str, net: Net, bunch_size: int, options: Options) -> Backend:
    """Set a backend up for this work. One that is asked for by name never falls back."""
    chosen = backend_class(resolve(name, net, bunch_size, options))
    if options.precision not in chosen.precisions:
        raise BackendError(
            f"the {chosen.name} backend cannot run precision={options.precision!r}: "
            "float64 needs numpy, and bf16 or tf32 needs cupy"
        )
    if options.device != "auto" and chosen.name != "cupy":
        raise BackendError(
            f"device={options.device} names a GPU, but {chosen.name} runs on the CPU"
        )
    return chosen(net, bunch_size, options)
