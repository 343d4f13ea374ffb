"""Does all that a command does before it trains, and tells what it found. It runs in a helper."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from april_bp.backends import registry
from april_bp.cli import flags as shared
from april_bp.cli.simulate import open_network
from april_bp.cli.sweep import read_trials
from april_bp.core import checks
from april_bp.core.errors import AprilError
from april_bp.core.machine import usable_cores
from april_bp.datasets.builtin import is_builtin
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.table import counted
from april_bp.runs import settings
from april_bp.runs.journal import spelled_settings
from april_bp.runs.run import Run, completed
from april_bp.sweeps import grids
from april_bp.sweeps.api import shared_settings
from april_bp.sweeps.folder import Folder
from april_bp.sweeps.jobs import Job, make_jobs
from april_bp.sweeps.scheduling import Resources, Scheduler
from april_bp.tasks import OPTIONS, prepare
from april_bp.tasks.base import Prepared
from april_bp.tasks.table.inputs import verdict_lines
from april_bp.web import forms
from april_bp.web.forms import Arguments
from april_bp.web.helpers import overheard
from april_bp.web.orders import FieldError, Order, blaming, task_of
from april_bp.web.workspace import Workspace

SHOWN_ROWS, MOST_COLUMNS, MOST_LETTERS = 4, 2000, 80


@dataclass
class Preview:
    arguments: Arguments  # those of the form that apply to the task
    task: str = "table"
    problem: dict[str, str] | None = None
    columns: list[dict[str, Any]] = field(default_factory=list)
    more_columns: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)  # as the run would have them
    trials: int = 0
    cores: int = 1
    on_gpu: bool = False


def preview(workspace: Workspace, command: str, arguments: Arguments) -> dict[str, Any]:
    found = Preview(arguments)
    with overheard() as said:
        try:
            found.task = task_of(workspace, arguments)
            form = forms.form(command, found.task)
            # A form keeps what was typed for another task, in case the user goes back.
            stale = OPTIONS.keys() - form.keys()
            found.arguments = {name: arguments[name] for name in arguments if name not in stale}
            order = Order(command, {"out": "run"} | found.arguments, found.task)
            Order(command, found.arguments, found.task).check_paths(workspace)
            with order.blaming_fields(next(iter(form))):
                (_simulation if command == "simulate" else _training)(order, found)
        except FieldError as error:
            found.problem = {"message": str(error), "field": error.field}
    found.warnings += said["warnings"]
    found.notes = [note for note in found.notes if note not in found.warnings]
    return asdict(found)


def _training(order: Order, found: Preview) -> None:
    """The data is shown even where a setting or the grid is wrong."""
    names, flags = _first_rows(order, found), order.flags()
    given, points, problems = settings.Values(), [settings.Values()], list[FieldError]()
    for name in (name for name in settings.SETTINGS if flags[name] is not None):
        with _collected(name, problems):
            given[name] = settings.from_text(name, str(flags[name]))
    if is_sweep := order.command == "sweep":
        with _collected("configurations" if flags["configurations"] else "grid", problems):
            grid = read_trials(flags["grid"], flags["configurations"])
            points = grids.points(grid, flags["draws"], given.get("seed", 0))
    for_data = shared_settings(points, given, flags) if is_sweep else given
    # A task may try nets out as it prepares, and a helper would keep the GPU that it once took.
    on_cpu = for_data | {"backend": registry.fastest_cpu_backend(), "device": "auto"}
    prepared = prepare(flags["data"], shared.task_options(flags), on_cpu, flags["data_dir"])
    _describe(prepared, names, found)
    with blaming("out"):
        prepared.check_out(flags["out"])
    if problems:
        raise problems[0]
    if is_sweep:
        _plan_sweep(prepared, given, points, flags, found)
    else:
        _plan_run(prepared, given, found)


@contextmanager
def _collected(field: str, problems: list[FieldError]) -> Iterator[None]:
    try:
        yield
    except AprilError as error:
        problems.append(FieldError(str(error), field))


def _describe(prepared: Prepared, names: list[str], found: Preview) -> None:
    found.warnings = list(prepared.warnings)
    found.notes = list(prepared.notes)
    if names and prepared.verdicts:
        in_table = set(verdict_lines(names, dict(prepared.verdicts)))
        found.notes = [note for note in prepared.notes if note not in in_table]
        for column in found.columns:
            column["verdict"] = prepared.verdicts.get(column["name"], "number")
    if not prepared.notes:
        parts = vars(prepared.splits).items()
        found.notes = [f"{name}: {counted(len(rows), 'row')}" for name, rows in parts if rows]
    found.settings = spelled_settings(completed({}, prepared, {}))


def _plan_run(prepared: Prepared, given: settings.Values, found: Preview) -> None:
    values = completed(given, prepared, {})
    found.settings = spelled_settings(values)
    found.on_gpu = Job("", values, {}, 0).backend() == "cupy"
    if found.on_gpu:
        make_jobs([{}], given, prepared)  # which checks as much, and takes no GPU
    else:
        found.cores = Run(prepared, values).cores


def _plan_sweep(
    prepared: Prepared,
    given: settings.Values,
    points: list[settings.Values],
    flags: Mapping[str, Any],
    found: Preview,
) -> None:
    jobs = make_jobs(points, given, prepared)
    resources = Resources(flags["workers"], flags["max_gpus"], None, flags["checkpoint_interval"])
    scheduler = Scheduler(prepared, Folder(flags["out"]), resources)
    places = scheduler.divide(jobs)
    found.trials, found.cores, found.on_gpu = len(jobs), scheduler.cores(places), "gpu" in places


def _first_rows(order: Order, found: Preview) -> list[str]:
    """Show a table's first cells even where it cannot be trained on. Return all its columns."""
    if "numeric" not in order.form or found.task == "sequence":
        return []
    reading = {
        name: order.arguments[name] for name in ReadOptions.names() if name in order.arguments
    }
    flags = Order("predict", {"model": "-", "file": "-"} | reading).flags()
    data = order.arguments.get("data")
    with suppress(AprilError):  # which the reading of the whole file raises again
        if isinstance(data, str) and not is_builtin(data):
            options = ReadOptions(**{name: flags[name] for name in reading})
            table = open_table(data, options, forms.as_list(order.arguments.get("target", [])))
            found.columns = [{"name": name, "cells": []} for name in table.names[:MOST_COLUMNS]]
            found.more_columns = len(table.names) - len(found.columns)
            for batch in islice(table.batches(), 1):
                for column, cells in zip(found.columns, batch.columns, strict=False):
                    column["cells"] = [_cell(each) for each in cells[:SHOWN_ROWS].to_pylist()]
            return table.names
    return []


def _cell(value: object) -> str:
    return "" if value is None else str(value)[:MOST_LETTERS]


def _simulation(order: Order, found: Preview) -> None:
    flags = order.flags()
    checks.whole_number("steps", flags["steps"], 1, 2**53)
    options = ReadOptions(**{name: flags[name] for name in ReadOptions.names()})
    tables = flags["synapses"], flags["neurons"], flags["spikes"]
    network = open_network(*tables, options, backend="numpy", threads=flags["threads"])
    with blaming("watch"):
        network._recorder(flags["steps"], flags["record"], flags["watch"] or None)
    found.notes = [f"{counted(network._count, 'neuron')}, at step {network.step:,}"]
    found.cores = flags["threads"] or usable_cores()
    found.on_gpu = flags["backend"] == "cupy" or flags["device"] is not None
