"""Classification and regression on a table. What loads pyarrow is imported on first use."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from april_bp.core.errors import DataError
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.model import Model, check_ends, model_with
from april_bp.nn.network import MLP
from april_bp.nn.topology import Topology, parse_topology
from april_bp.tasks.answers import check_csv_name, write_csv
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.table.options import TARGET_KINDS, TableOptions
from april_bp.tasks.table.recipe import recipe

EARLIER_RECIPE = (
    "to suit the topology, the columns are read by earlier rules, without flags for missing values "
    "or the calendar; --hidden names the hidden layers alone"
)


class TableTask(Task):
    names, options, options_title = TARGET_KINDS, TableOptions, "Columns and split of a file"
    gives_intervals = True

    def prepare(
        self, data: Any, options: TableOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        """A net that is given whole gets the newest recipe that makes its inputs and outputs."""
        topology = parse_topology(settings["topology"]) if "topology" in settings else None
        read = partial(_prepare, data, options, settings, topology)
        try:
            return read(recipe_version)
        except DataError:
            for earlier in range(recipe_version - 1, 0, -1) if topology else ():
                with suppress(DataError):
                    prepared = read(earlier)
                    prepared.notes.append(EARLIER_RECIPE)
                    return prepared
            raise

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        is_bare = stored["preprocessing"] is None
        return model_with(net, None if is_bare else Preprocessing.from_json(stored))

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.table.predictions import prediction_columns

        check_csv_name(output)
        write_csv(*prediction_columns(model, file, **flags), output)


def _prepare(
    data: Any,
    options: TableOptions,
    settings: Mapping[str, Any],
    topology: Topology | None,
    recipe_version: int,
) -> Prepared:
    from april_bp.tasks.table.fitting import from_table
    from april_bp.tasks.table.losses import ValueLoss
    from april_bp.tasks.table.review import PreparedTable

    loss, seed = ValueLoss.of(settings), settings.get("seed", 0)
    id_count = topology.id_count if topology else 0
    prepared = from_table(data, loss.with_task(options), seed, id_count, recipe_version, loss)
    assert prepared.preprocessing is not None
    if topology:
        check_ends(topology, prepared.preprocessing)
    defaults = loss.suited(recipe(prepared.splits.train, prepared.preprocessing))
    return PreparedTable(**vars(replace(prepared, defaults=defaults)), threshold=options.threshold)
