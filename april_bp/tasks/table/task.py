"""One way in for all data to train on: a built-in set's name, a file, a frame, or arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.core.files import PathLike
from april_bp.datasets import builtin
from april_bp.datasets.dataset import Dataset, Splits
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes, Values
from april_bp.nn.topology import parse_topology
from april_bp.tasks.table.options import TableOptions

STEPS, MIN_EPOCHS, MAX_EPOCHS = 20_000, 15, 200
FEW_ROWS = 1500


@dataclass(frozen=True)
class Prepared:
    splits: Splits
    defaults: Mapping[str, Any] = field(default_factory=dict)  # settings that suit the data
    preprocessing: Preprocessing | None = None
    notes: list[str] = field(default_factory=list)  # what was decided for the user


def prepare(
    data: Any, options: TableOptions | None = None, *, seed: int = 0, root: PathLike | None = None
) -> Prepared:
    options = options or TableOptions()
    if builtin.is_builtin(data) or isinstance(data, Splits | Dataset):
        for name in options.names():
            if getattr(options, name) is not None and getattr(options, name) != ():
                raise SettingError(f"{name} is for files and frames; this data is already prepared")
        if not isinstance(data, str):
            return Prepared(data if isinstance(data, Splits) else Splits(data))
        defaults = builtin.defaults(data)
        classes = Classes.numbered(max(2, parse_topology(defaults["topology"]).widths[-1]))
        return Prepared(builtin.load(data, root), defaults, Preprocessing(classes))
    from april_bp.tasks.table.fitting import from_table

    splits, preprocessing, notes = from_table(data, options, checks.seed_number(seed))
    return Prepared(splits, _table_defaults(splits.train, preprocessing), preprocessing, notes)


def _table_defaults(train: Dataset, preprocessing: Preprocessing) -> dict[str, Any]:
    """Settings for a table of this size. experiments/tables.py measures them."""
    rows, target = len(train), preprocessing.target
    bunch_size = 32 if rows < 20_000 else 128 if rows < 200_000 else 512
    # Few rows are soon learned by heart, so what prevents that fades as the rows grow.
    caution = min(1.0, FEW_ROWS / rows)
    defaults = {
        "optimizer": "adamw",
        "learning_rate": 0.005,
        "weight_decay": round(0.3 * caution, 3),
        "schedule": "cosine",
        "bunch_size": bunch_size,
        "epochs": min(MAX_EPOCHS, max(MIN_EPOCHS, STEPS * bunch_size // rows)),
    }
    if isinstance(target, Values):  # noise and dropout would blur a precise relation
        output = f"{len(target.scales)} linear"
    else:
        output = f"{len(target.labels)} {'softmax' if isinstance(target, Classes) else 'logistic'}"
        for name, most in (("dropout", 0.2), ("input_noise", 0.1), ("label_smoothing", 0.02)):
            defaults[name] = round(most * caution, 3)
    return {"topology": f"{train.x.shape[1]} inputs 128 silu 64 silu {output}", **defaults}
