"""april-bp train"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp.cli import flags as shared
from april_bp.cli.output import print_facts, print_json
from april_bp.core.terminal import tell
from april_bp.datasets.builtin import is_builtin
from april_bp.runs.folder import MODEL
from april_bp.runs.run import Run, train_run
from april_bp.training.display import Display

STOP_REASONS = {"patience": "patience ran out", "time_budget": "the time budget ran out"}


@shared.with_flags(*shared.task_flags(), *shared.setting_flags())
def train(
    data: shared.Data,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Gets the model, a checkpoint, the history and a report."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint in --out, if there is one.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run that is in --out.")
    ] = False,
    checkpoint_interval: shared.CheckpointInterval = None,
    data_dir: shared.DataDir = None,
    json: shared.Json = False,
    quiet: shared.Quiet = False,
    **flags: Any,
) -> None:
    """Train a net. A setting that you leave out gets a default that suits the data."""
    run = train_run(
        data,
        shared.given_settings(flags) | shared.task_options(flags),
        [Display(shows_progress=not quiet)],
        out=out,
        resume=resume,
        overwrite=overwrite,
        checkpoint_interval=checkpoint_interval,
        data_dir=data_dir,
    )
    # A file's user wants the result in their own labels and units.
    report = None if is_builtin(data) else run.report
    if json:
        facts = asdict(run.trainer.execution) | run.measures() | {"settings": run.settings}
        print_json(facts | {"test_report": report and report.as_dict()})
        return
    print_facts(_facts(run, out))
    if report:
        print(f"\n{run.prepared.report_title}:\n{report}")
    if out is None and not quiet:
        tell("The model was not saved; --out DIR keeps it.")


def _facts(run: Run, out: Path | None) -> dict[str, object]:
    measures = run.measures()
    epochs = [f"{measures['epochs']} at {measures['seconds_per_epoch']:.3g} s each"]
    if run.history.best_epoch is not None:
        epochs.append(f"kept epoch {run.history.best_epoch}")
    if run.history.stop_reason in STOP_REASONS:
        epochs.append(STOP_REASONS[run.history.stop_reason])
    area = measures["validation_roc_auc"]
    return {
        "net": run.net_description,
        "backend": run.trainer.execution,
        "epochs": "; ".join(epochs),
        "training": _score(measures["train_loss"], None),
        "validation": _score(measures["validation_loss"], measures["validation_error"]),
        "ROC-AUC": None if area is None else f"{area:.4f} on the validation data",
        "test": _score(measures["test_loss"], measures["test_error"]),
        "saved": None if out is None else out / MODEL,
    }


def _score(loss: float | None, error: float | None) -> str | None:
    if loss is None:
        return None
    return f"loss {loss:.4g}" if error is None else f"{error:.2%} error, loss {loss:.4g}"
