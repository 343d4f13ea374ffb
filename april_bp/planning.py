"""Turns a trainer's arguments into a checked plan and options. No backend is opened here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from april_bp import checks
from april_bp.backends import registry
from april_bp.backends.base import PRECISIONS, Options
from april_bp.backends.errors import SettingError
from april_bp.backends.formulas import LOSSES
from april_bp.backends.machine import usable_cores
from april_bp.backends.plan import Layers, Plan
from april_bp.optimizers import Optimizer

MAX_THREADS = 1024


@dataclass(frozen=True)
class Placement:
    """Where a run took place. The same bits come out only in the same place."""

    backend: str
    path: str
    fused: bool
    threads: int


def checked_plan(
    layers: Layers,
    optimizer: Optimizer,
    *,
    loss: str | None,
    bunch_size: int,
    dropout: float | Sequence[float],
    input_noise: float,
    label_smoothing: float,
) -> Plan:
    plan = Plan(
        layers,
        loss=_checked_loss(loss, layers),
        rule=optimizer._rule,
        bunch_size=checks.whole_number("bunch_size", bunch_size, minimum=1),
        dropout=_checked_dropout(dropout, layers),
        input_noise=checks.real_number("input_noise", input_noise),
        label_smoothing=checks.real_number("label_smoothing", label_smoothing, below=1),
    )
    if plan.label_smoothing and layers.activations[-1] not in ("softmax", "logistic"):
        raise SettingError(
            f"label_smoothing needs a softmax or logistic output, not {layers.activations[-1]}"
        )
    return plan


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


def placed_as_before(backend: str, options: Options, before: Placement) -> tuple[str, Options]:
    """Settle what the caller left open as an earlier run did, where this machine allows it."""
    is_open = backend == "auto" and options.precision == "float32" and options.device == "auto"
    if is_open and before.backend in registry.NAMES:
        backend = "auto" if registry.why_unavailable(before.backend) else before.backend
    if backend not in (before.backend, "auto") or (backend == "auto" and is_open):
        return backend, options
    threads = options.threads
    if threads is None and before.threads <= 2 * usable_cores():  # more would cost too much time
        threads = before.threads
    return backend, replace(options, threads=threads, fused=options.fused and before.fused)


def _checked_loss(loss: str | None, layers: Layers) -> str:
    output = layers.activations[-1]
    gives_probabilities = output in ("softmax", "logistic")
    if loss is None:
        return "cross_entropy" if gives_probabilities else "mse"
    loss = checks.choice("loss", loss, LOSSES)
    if loss == "cross_entropy" and not gives_probabilities:
        raise SettingError(f"cross_entropy needs a softmax or logistic output, not {output}")
    return loss


def _checked_dropout(dropout: float | Sequence[float], layers: Layers) -> tuple[float, ...]:
    hidden = len(layers.activations) - 1
    if not checks.is_list(dropout):
        return (checks.real_number("dropout", dropout, below=1),) * hidden
    if len(dropout) != hidden:
        raise SettingError(f"dropout lists {len(dropout)} rates for {hidden} hidden layers")
    return tuple(checks.real_number("dropout", rate, below=1) for rate in dropout)
