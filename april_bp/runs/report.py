"""report.html of a run, for any task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

from april_bp.core import page
from april_bp.runs.setting_kinds import as_text

if TYPE_CHECKING:
    from april_bp.runs.run import Run


def report_page(title: str, run: Run, curves: bytes, pictures: Mapping[str, bytes]) -> bytes:
    return page.document(title, "\n".join(_sections(run, curves, pictures)))


def _sections(run: Run, curves: bytes, pictures: Mapping[str, bytes]) -> Iterator[str]:
    prepared, history, nets = run.prepared, run.history, len(run.trainers)
    summary = f"{run.net_description}; {len(history):,} epochs"
    yield page.aside(summary + f"; kept epoch {history.best_epoch}" * bool(history.best_epoch))
    if notices := [*prepared.warnings, *run.warnings]:
        yield page.section("Notices", page.warnings(notices))
    if run.report:
        yield page.section(prepared.report_title, run.report._html())
    yield from prepared.sections(run.model, run.held_out)
    for name, picture in pictures.items():
        yield page.picture(PurePath(name).stem.replace("_", " ").capitalize(), picture)
    if prepared.notes:
        yield page.section("The data", page.preformatted("\n".join(prepared.notes)))
    given = {name: value for name, value in run.settings.items() if value is not None}
    settings = ", ".join(f"{name}={as_text(value)}" for name, value in given.items())
    about = "The curves are means over the nets, and the best epoch is the median of theirs."
    body = page.picture("Learning curves", curves) + page.aside(about) * (nets > 1)
    yield page.section("Training", body + page.aside(settings))
