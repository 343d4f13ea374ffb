"""Flags that several commands share. Most are made from the tables that Python callers use."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import typer

from april_bp import datasets
from april_bp.core.files import PathLike
from april_bp.datasets.readers.options import ReadOptions
from april_bp.runs import setting_kinds, settings
from april_bp.tasks import OPTIONS, TASKS

Command = TypeVar("Command", bound=Callable[..., None])

# The type of an option's field -> that of its flag, and what stands for its value in --help.
OPTION_TYPES: dict[Any, tuple[Any, str | None]] = {
    str | None: (str, "TEXT"),
    bool | None: (bool, None),
    int | None: (int, "N"),
    float | None: (float, "X"),
    tuple[str, ...]: (list[str], "TEXT..."),
    PathLike | None: (Path, "FILE"),
    Any: (Path, "FILE"),  # data, which on the command line is a file
}
SHARED, READING = "The task and its data", "Reading a file"
TASK_HELP = (
    f"{', '.join(name for task in TASKS.values() for name in task.names)}; "
    "by default it suits the data."
)

Data: TypeAlias = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help=f"A file, a folder, or one of {', '.join(datasets.NAMES)}."
    ),
]
DataDir: TypeAlias = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Holds mnist/ and the like; by default APRIL_BP_DATA."),
]
Json: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Quiet: TypeAlias = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
CheckpointInterval: TypeAlias = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="The time between two checkpoints.")
]


def with_flags(*added: inspect.Parameter) -> Callable[[Command], Command]:
    """Show Typer these flags in the place of a command's `**flags`."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [*(each for each in own if each.kind != each.VAR_KEYWORD), *added]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def setting_flags() -> Iterator[inspect.Parameter]:
    for name, setting in settings.SETTINGS.items():
        value_type = bool if setting.kind is setting_kinds.FLAG else str
        yield _flag(name, value_type, setting.kind.placeholder, setting.help, setting.group)


def given_settings(flags: Mapping[str, Any]) -> settings.Values:
    """Return the settings that the user named, read and checked."""
    return {
        name: settings.from_text(name, str(flags[name]))
        for name in settings.SETTINGS
        if flags[name] is not None
    }


def reading_flags() -> Iterator[inspect.Parameter]:
    """Yield the flags that say how to read a file."""
    for option in fields(ReadOptions):
        yield _flag(option.name, *OPTION_TYPES[option.type], option.metadata["help"], READING)


def task_flags() -> Iterator[inspect.Parameter]:
    """Yield the flags that say how to train on a file, and how to read it.

    A flag of several tasks stands once, with each meaning that it has beyond a table's.
    """
    yield _flag("task", str, "NAME", TASK_HELP, SHARED)
    for name in (name for name in OPTIONS if name not in ("task", *ReadOptions.names())):
        owners = [task for task in TASKS.values() if name in task.keywords(training=True)]
        own = [task.options.__dataclass_fields__[name] for task in owners]
        meanings: dict[str, str] = {}
        for task, option in zip(owners, own, strict=True):
            is_plain = len(owners) == 1 or task is TASKS["table"]
            meanings.setdefault(option.metadata["help"], "" if is_plain else f"{task.names[0]}: ")
        text = "\n\n".join(prefix + meaning for meaning, prefix in meanings.items())
        panel = SHARED if owners[1:] else owners[0].options_title
        yield _flag(name, *OPTION_TYPES[own[0].type], text, panel)
    yield from reading_flags()


def task_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in OPTIONS}


def _flag(
    name: str, value_type: Any, placeholder: str | None, text: str, panel: str
) -> inspect.Parameter:
    option = typer.Option(
        metavar=placeholder or None, help=text, rich_help_panel=panel, show_default=False
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, option],
    )
