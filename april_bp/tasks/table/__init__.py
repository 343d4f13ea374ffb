"""Classification and regression on a table. What loads pyarrow is imported on first use."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from april_bp.core.errors import DataError
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.model import Model, model_with
from april_bp.nn.network import MLP
from april_bp.tasks.answers import check_csv_name, write_csv
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.table.options import TARGET_KINDS, TableOptions

EARLIER_RECIPE = (
    "to suit the topology, the columns are read by earlier rules, without flags for missing values "
    "or the calendar; --hidden names the hidden layers alone"
)


class TableTask(Task):
    names, options, options_title = TARGET_KINDS, TableOptions, "Tables"
    unused_options, own_flags = ("axes", "rate"), ("keep", "coverage", "importance")

    def prepare(
        self, data: Any, options: TableOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.table.review import PreparedTable

        read = _fresh
        if options.start_from is not None:
            from april_bp.tasks.table.continuing import continued as read
        prepared = read(data, options, settings, recipe_version)
        return PreparedTable(**vars(prepared), threshold=options.threshold)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        is_bare = stored["preprocessing"] is None
        return model_with(net, None if is_bare else Preprocessing.from_json(stored))

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.table.predictions import prediction_columns

        check_csv_name(output)
        write_csv(*prediction_columns(model, file, **flags), output)


def _fresh(
    data: Any, options: TableOptions, settings: Mapping[str, Any], recipe_version: int
) -> Prepared:
    """A net that is given whole gets the newest recipe that makes its inputs and outputs."""
    from april_bp.tasks.table.fitting import from_table

    if settings.keys() & {"topology", "hidden", "recipe"}:  # then `model.net` is that very net
        settings = {"folds": 1, **settings}
    try:
        return from_table(data, options, settings, recipe_version)
    except DataError:
        for earlier in range(recipe_version - 1, 0, -1) if "topology" in settings else ():
            with suppress(DataError):
                prepared = from_table(data, options, settings, earlier)
                prepared.notes.append(EARLIER_RECIPE)
                return prepared
        raise
