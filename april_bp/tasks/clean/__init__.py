"""Cleans scanned pages. What loads Pillow is imported on first use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.clean.options import CleanOptions


class CleanTask(Task):
    names, options, options_title = ("clean",), CleanOptions, "Pages (--task clean)"

    def prepare(
        self, data: Any, options: CleanOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.clean.preparing import prepare_pages

        return prepare_pages(data, options, settings.get("seed", 0))

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        from april_bp.tasks.clean.model import PageModel
        from april_bp.tasks.clean.view import View

        return PageModel(net, View(**stored["view"]))

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.clean.model import PageModel
        from april_bp.tasks.clean.writing import write_pages

        assert isinstance(model, PageModel)
        write_pages(model, file, output, **flags)
