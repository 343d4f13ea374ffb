"""Order: a filled form that stays inside the workspace. FieldError: what is wrong with one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from april_bp import datasets
from april_bp.core.errors import AprilError
from april_bp.core.files import as_path
from april_bp.runs.journal import cause_of
from april_bp.tasks import task_for
from april_bp.web import forms
from april_bp.web.forms import Arguments, Field
from april_bp.web.workspace import Workspace


class FieldError(AprilError):
    """Its arguments are the command line's message, and the field to show that beside."""

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def field(self) -> str:
        return str(self.args[1])


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except FieldError:
        raise
    except (AprilError, OSError, MemoryError) as error:
        raise FieldError(cause_of(error), field) from None


@dataclass(frozen=True)
class Order:
    command: str
    arguments: Arguments
    task: str = "table"

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            if name not in self.form:
                what = f"the {self.task} task" if "task" in self.form else self.command
                raise FieldError(f"{name} is no option of {what}", name)
            if isinstance(value, list) and not self.form[name].is_list:
                raise FieldError(f"{name} takes one value", name)

    @property
    def form(self) -> dict[str, Field]:
        return forms.form(self.command, self.task)

    def check_paths(self, workspace: Workspace) -> None:
        for name, path in self._paths():
            with blaming(name):
                workspace.check_reach(path)

    def flags(self) -> dict[str, Any]:
        """Parse it as the command line does."""
        try:
            words = forms.words(self.command, self.arguments)
            parsed = forms.parser(self.command).make_context(self.command, words).params
        except typer.BadParameter as error:
            raise FieldError(error.format_message(), getattr(error.param, "name", "")) from None
        flags: dict[str, Any] = {
            name: None if value == () else value for name, value in parsed.items()
        }
        paths = {
            name: Path(flags[name]) for name, _ in self._paths() if name not in ("data", "target")
        }
        return flags | paths

    @contextmanager
    def blaming_fields(self, usual: str) -> Iterator[None]:
        """Find the field that an error's message speaks of."""
        try:
            with blaming(usual):
                yield
        except FieldError as error:
            named = self._named_in(str(error)) if error.field == usual else None
            raise FieldError(str(error), named or error.field) from None

    def _named_in(self, message: str) -> str | None:
        given = self.arguments
        if "grid" in given and message.startswith("with "):
            return "grid"
        first = re.sub("^(unknown|give|a width in) ", "", message).partition(" ")[0]
        by_length = sorted(self._paths(), key=lambda pair: -len(pair[1]))
        files = [
            name for name, path in by_length if path in message and name not in ("out", "output")
        ]
        if first in given or files:
            return first if first in given else files[0]
        flags = [flag.replace("-", "_") for flag in re.findall("--([a-z][a-z0-9-]*)", message)]
        return next((name for name in (first, *flags) if name in self.form), None)

    def _paths(self) -> Iterator[tuple[str, str]]:
        for name, value in self.arguments.items():
            if self.form[name].kind == "file":
                yield from ((name, path) for path in forms.as_list(value))


def task_of(workspace: Workspace, arguments: Arguments) -> str:
    """Return the task that a form names, or else that its data is for."""
    data, name = (forms.as_list(arguments.get(key))[-1] for key in ("data", "task"))
    with blaming("task" if name else "data"):
        if data and not name:
            workspace.check_reach(data)
            path = workspace.root / as_path(data)
            if path.is_file() or (path.is_dir() and data not in datasets.NAMES):
                data = os.path.relpath(path)  # which in a helper is what was typed
        return task_for(data, name) if data or name else "table"
