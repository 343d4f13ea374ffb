"""Joins the commands, and turns a user's mistake into one message and an exit status."""

import gc
import sys
import warnings
from typing import Annotated

import typer

import april_bp
from april_bp.cli.doctor import doctor
from april_bp.cli.evaluate import evaluate
from april_bp.cli.export import export
from april_bp.cli.output import showing_codes_as_text
from april_bp.cli.predict import predict
from april_bp.cli.simulate import simulate
from april_bp.cli.sweep import sweep
from april_bp.cli.train import train
from april_bp.cli.ui import ui
from april_bp.core.terminal import tell
from april_bp.runs.journal import cause_of

# Every start imports all of these, so each imports what is heavy inside its function.
COMMANDS = (train, sweep, predict, evaluate, export, simulate, ui, doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"april-bp {april_bp.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Train multilayer perceptrons fast, on a CPU or a GPU."""


def _app(arguments: list[str]) -> typer.Typer:
    """Building a command's flags takes time, so only the one that is named gets them."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_options)
    for command in [each for each in COMMANDS if [each.__name__] == arguments[:1]] or COMMANDS:
        app.command()(showing_codes_as_text()(command))
    return app


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    tell(f"warning: {message}")


def _drop_unwritable_log() -> None:
    """Python would try those lines again as it exits, and turn any exit status into 120."""
    try:
        if sys.stderr is not None:
            sys.stderr.flush()
    except OSError:
        sys.stderr = None


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        gc.freeze()  # the imports last as long as the process, so no collection need visit them
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="april-bp")
        except (april_bp.AprilError, OSError, MemoryError) as error:
            tell(f"error: {cause_of(error)}")
            sys.exit(1)
        finally:
            _drop_unwritable_log()
