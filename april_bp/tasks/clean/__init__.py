"""Cleans scanned pages. What loads Pillow is imported on first use."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.datasets.builtin import is_builtin
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.clean.options import IMAGE_SUFFIXES, CleanOptions


class CleanTask(Task):
    names, options, options_title = ("clean",), CleanOptions, "Pages (--task clean)"
    own_flags = ("black_and_white", "target")

    def recognizes(self, data: Any) -> bool:
        if not isinstance(data, str | os.PathLike) or is_builtin(data):
            return False
        files = Path(data).glob("*") if os.path.isdir(data) else [Path(data)]
        return any(file.suffix.lower() in IMAGE_SUFFIXES for file in files)

    def prepare(
        self, data: Any, options: CleanOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.clean.preparing import prepare_pages

        return prepare_pages(data, options, settings)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        from april_bp.tasks.clean.model import PageModel
        from april_bp.tasks.clean.view import View

        return PageModel(net, View(**stored["view"]))

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.clean.model import PageModel
        from april_bp.tasks.clean.writing import write_pages

        assert isinstance(model, PageModel)
        write_pages(model, file, output, **flags)
