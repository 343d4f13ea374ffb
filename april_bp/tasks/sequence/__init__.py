"""Classifies recordings, or predicts a quantity of each. The readers are imported on first use."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.core.files import refuse_to_replace
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.answers import check_csv_name, write_csv
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.sequence.options import SequenceOptions


class SequenceTask(Task):
    names, options, options_title = ("sequence",), SequenceOptions, "Recordings (--task sequence)"
    unused_options = ("task", "numeric", "categorical", "missing", "weight", "start_from")
    own_flags = ("keep", "coverage")

    def recognizes(self, data: Any) -> bool:
        first = data[0] if isinstance(data, list) and data else data
        if not isinstance(first, str | os.PathLike) or not os.path.exists(first):
            return False
        from april_bp.tasks.sequence.reading import holds_recordings

        return holds_recordings(Path(first))

    def prepare(
        self, data: Any, options: SequenceOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.sequence.preparing import prepare

        return prepare(data, options, settings, recipe_version)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        from april_bp.tasks.sequence.model import SequenceModel

        return SequenceModel._restored(net, stored)

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.sequence.model import SequenceModel
        from april_bp.tasks.sequence.reading import items_of

        assert isinstance(model, SequenceModel)
        check_csv_name(output)
        if output and os.path.isfile(output):
            refuse_to_replace(output, *items_of([file, flags.get("labels") or file]))
        write_csv(*model._answer_columns(file, **flags), output)
