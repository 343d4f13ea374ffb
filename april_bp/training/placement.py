"""Where a run is computed: what the caller asks for, what is used, and what a resumed run keeps."""

from dataclasses import dataclass, replace

from april_bp.backends import registry
from april_bp.backends.base import PRECISIONS, Options
from april_bp.backends.sharing import MAX_THREADS
from april_bp.core import checks
from april_bp.core.machine import usable_cores


@dataclass(frozen=True)
class Execution:
    """What a run really runs on."""

    backend: str
    path: str  # "fused": our own kernels; "blas": a call for each product; "graph": those, replayed
    library: str
    threads: int

    def __str__(self) -> str:
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{self.backend} ({self.path}, {self.library}{threads})"


@dataclass(frozen=True)
class Placement:
    """Where a run took place. The same bits come out only in the same place."""

    backend: str
    path: str
    fused: bool
    threads: int


def checked_options(
    *, precision: str, threads: int | None, fused: bool, device: int | str, wait_for_gpu: bool
) -> Options:
    if threads is not None:
        threads = checks.whole_number("threads", threads, 1, MAX_THREADS)
    return Options(
        precision=checks.choice("precision", precision, PRECISIONS),
        threads=threads,
        fused=checks.flag("fused", fused),
        device=checks.device("device", device),
        wait_for_gpu=checks.flag("wait_for_gpu", wait_for_gpu),
    )


def is_left_open(backend: str, options: Options) -> bool:
    return backend == "auto" and options.precision == "float32" and options.device == "auto"


def placed_as_before(
    backend: str, options: Options, before: Placement | None
) -> tuple[str, Options]:
    """Settle what the caller left open as an earlier run did, where this machine allows it."""
    if before is None:
        return backend, options
    is_open = is_left_open(backend, options)
    if is_open and before.backend in registry.NAMES:
        backend = "auto" if registry.why_unavailable(before.backend) else before.backend
    if backend not in (before.backend, "auto") or (backend == "auto" and is_open):
        return backend, options
    threads = options.threads
    if threads is None and before.threads <= 2 * usable_cores():  # more would cost too much time
        threads = before.threads
    return backend, replace(options, threads=threads, fused=options.fused and before.fused)
