"""A command's flags as the fields of a form, and a filled form as a command line."""

import inspect
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, get_args

import typer

from april_bp.backends import registry
from april_bp.cli.flags import OPTION_TYPES, READING
from april_bp.cli.predict import predict
from april_bp.cli.simulate import simulate
from april_bp.cli.sweep import sweep
from april_bp.cli.train import train
from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.runs.settings import SETTINGS
from april_bp.tasks import OPTIONS, TASKS

Arguments: TypeAlias = dict[str, Any]  # by a field's name: a text, or a list of texts

COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (train, sweep, simulate, predict)
}
# These are for a terminal, replace files, or reach other machines.
NOT_OFFERED = ("json", "quiet", "overwrite", "resume", "scheduler")


@dataclass(frozen=True)
class Field:
    name: str
    flag: str  # empty for an argument that stands alone
    help: str
    group: str
    kind: str  # text, file or switch
    is_list: bool
    is_setting: bool
    choices: tuple[str, ...]


@cache
def parser(command: str) -> Any:
    """Return the command line's own parser."""
    app = typer.Typer(add_completion=False)
    app.command()(COMMANDS[checks.choice("command", command, COMMANDS)])
    return typer.main.get_command(app)


@cache
def form(command: str, task: str = "table") -> dict[str, Field]:
    """Of the tasks' options it has those of one task, in that task's words."""
    flags = {each.name: each for each in parser(command).params}
    found = {
        name: _field(flags[name], get_args(parameter.annotation)[0])
        for name, parameter in inspect.signature(COMMANDS[command]).parameters.items()
        if name not in NOT_OFFERED
    }
    if "task" not in found:
        return found
    chosen = TASKS[checks.choice("task", task, TASKS)]
    own = chosen.keywords(training=True)
    for option in (option for option in fields(chosen.options) if option.name in own):
        typed = _field(flags[option.name], OPTION_TYPES[option.type][0])
        group = READING if typed.group == READING else "Data"
        found[option.name] = replace(typed, help=option.metadata["help"], group=group)
    return {name: found[name] for name in found if name in ("task", *own) or name not in OPTIONS}


def _field(flag: Any, annotation: Any) -> Field:
    types = {annotation, *get_args(annotation)}
    is_file = Path in types or flag.name == "data"
    choices = SETTINGS[flag.name].kind.choices if flag.name in SETTINGS else ()
    return Field(
        flag.name,
        flag.opts[0] if flag.opts[0].startswith("--") else "",
        flag.help,
        flag.rich_help_panel or "",
        "file" if is_file else "switch" if bool in types else "text",
        is_list=bool(types & {list[str], list[int]}),
        is_setting=flag.name in SETTINGS,
        choices=tuple(registry.NAMES if flag.name == "backend" else choices),
    )


def filled(arguments: object) -> Arguments:
    """Check the shape of what a browser sent, and drop what is empty."""
    if not isinstance(arguments, Mapping):
        raise SettingError("the arguments must be an object")
    for name, value in arguments.items():
        if not all(isinstance(text, str) and "\0" not in text for text in as_list(value)):
            raise SettingError(f"{name} must be a text or a list of texts")
    texts = {name: list(filter(None, as_list(value))) for name, value in arguments.items()}
    return {name: each if each[1:] else each[0] for name, each in texts.items() if each}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def words(command: str, arguments: Arguments) -> list[str]:
    """Return what follows the command's name. No value can be taken for a flag."""
    alone, flagged, out = list[str](), list[str](), list[str]()
    for flag in parser(command).params:
        name = flag.opts[0]
        for text in as_list(arguments.get(flag.name, [])):
            if not name.startswith("--"):
                alone.append(f"./{text}" if text.startswith("-") else text)
            elif flag.is_flag:
                flagged += [name] if text.lower() == "true" else flag.secondary_opts
            else:
                pair = [f"{name}={text}"] if text.startswith("-") else [name, text]
                (out if flag.name in ("out", "output") else flagged).extend(pair)
    return [*alone, *flagged, *out]


def command_line(command: str, arguments: Arguments) -> str:
    return shlex.join(["april-bp", command, *words(command, arguments)])
