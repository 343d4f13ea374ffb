"""Classification and regression on a table. What loads pyarrow is imported on first use."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.core.errors import SettingError
from april_bp.core.files import replacing
from april_bp.core.terminal import tell
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.model import Model, model_with
from april_bp.nn.network import MLP
from april_bp.nn.topology import parse_topology
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.table.options import TASKS, TableOptions
from april_bp.tasks.table.recipe import recipe

OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".json", ".npy", ".npz", ".tsv", ".gz"}


class TableTask(Task):
    names, options, options_title = TASKS, TableOptions, "Columns and split of a file"

    def prepare(self, data: Any, options: TableOptions, settings: Mapping[str, Any]) -> Prepared:
        from april_bp.tasks.table.fitting import from_table

        ids = parse_topology(settings["topology"]).id_count if "topology" in settings else 0
        splits, preprocessing, notes = from_table(data, options, settings.get("seed", 0), ids)
        return Prepared(splits, recipe(splits.train, preprocessing), preprocessing, notes)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        described = stored["preprocessing"]
        return model_with(net, None if described is None else Preprocessing.from_json(described))

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.table.predictions import prediction_csv

        if output and output.suffix.lower() in OTHER_FORMATS:
            raise SettingError(f"predictions are written as CSV; name {output.with_suffix('.csv')}")
        parts, notes = prediction_csv(model, file, **flags)
        for line in notes:
            tell(line)
        if output is None:
            sys.stdout.buffer.writelines(parts)
            sys.stdout.buffer.flush()
        else:
            with replacing(output) as written:
                written.writelines(parts)
