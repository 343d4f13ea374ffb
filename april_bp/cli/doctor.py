"""april-bp doctor"""

import platform
from typing import Any

import numpy as np

import april_bp
from april_bp.backends import registry
from april_bp.cli import flags as shared
from april_bp.cli.output import print_facts, print_json, print_table
from april_bp.core import machine
from april_bp.core.errors import AprilError

TRIAL_NET = "8 inputs 16 tanh 2 softmax"


def doctor(json: shared.Json = False) -> None:
    """Show the backends, the libraries they really load, the GPUs, and how to mend each gap."""
    from april_bp.backends.cuda.choice import gpu_states

    gpus = [str(state) for state in gpu_states()]  # before this process takes one
    backends = {name: _try_backend(name) for name in registry.NAMES if name != "auto"}
    report: dict[str, Any] = {
        "version": april_bp.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cores": machine.usable_cores(),
        "memory": machine.memory_limit(),
        "instruction_sets": _instruction_sets(),
        "gpus": gpus,
        "backends": backends,
    }
    if json:
        print_json(report)
        return
    print_facts(
        {
            "april_bp": "{version}, on Python {python} with NumPy {numpy}".format(**report),
            "machine": "{system}, {cores} usable cores, ".format(**report)
            + machine.format_bytes(report["memory"]),
            "SIMD": ", ".join(report["instruction_sets"]) or None,
            **{f"GPU {number}": state for number, state in enumerate(gpus)},
        }
    )
    print()
    print_table(
        ("backend", "works", "library, or what is missing"),
        (
            (name, "yes" if state["available"] else "no", state["library"] or state["problem"])
            for name, state in backends.items()
        ),
    )


def _try_backend(name: str) -> dict[str, Any]:
    """Train a few steps, since a library can load and still fail at its first call."""
    problem = registry.why_unavailable(name)
    if problem is None:
        try:
            trainer = april_bp.Trainer(april_bp.MLP(TRIAL_NET), backend=name, bunch_size=4)
            trainer.train_epoch(april_bp.Dataset(np.eye(8), np.arange(8) % 2))
            return {"available": True, "library": trainer.execution.library, "problem": None}
        except AprilError as error:
            problem = str(error)
        except Exception as error:  # a broken driver or library raises errors of its own
            problem = f"{type(error).__name__}: {error}"
    return {"available": False, "library": None, "problem": problem}


def _instruction_sets() -> list[str]:
    if registry.why_unavailable("native") is not None:
        return []
    from april_bp.backends.native.backend import instruction_sets

    return list(instruction_sets())
