"""One way in for all data to train on: a built-in set's name, a file, a frame, or arrays."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from april_bp import checks
from april_bp.backends.errors import SettingError, StorageError
from april_bp.topology import parse_topology

from . import builtin
from .dataset import Dataset, Splits
from .files import PathLike, as_path
from .options import TableOptions
from .preprocessing import Preprocessing
from .targets import Classes, Values

__all__ = ["Prepared", "TableOptions", "is_builtin", "prepare"]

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
    if is_builtin(data) or isinstance(data, Splits | Dataset):
        for name in options.names():
            if getattr(options, name) is not None and getattr(options, name) != ():
                raise SettingError(f"{name} is for files and frames; this data is already prepared")
        if not isinstance(data, str):
            return Prepared(data if isinstance(data, Splits) else Splits(data))
        defaults = builtin.defaults(data)
        classes = Classes.numbered(max(2, parse_topology(defaults["topology"]).widths[-1]))
        return Prepared(builtin.load(data, root), defaults, Preprocessing(classes))
    from .from_table import from_table

    splits, preprocessing, notes = from_table(data, options, checks.seed_number(seed))
    return Prepared(splits, _table_defaults(splits.train, preprocessing), preprocessing, notes)


def is_builtin(data: object) -> bool:
    """Whether `data` names a built-in set. A file of that name comes first."""
    if not isinstance(data, str) or os.path.isfile(as_path(data)):
        return False
    if data not in builtin.NAMES and not os.path.lexists(as_path(data)):
        similar = get_close_matches(data.lower(), builtin.NAMES, n=1)
        hint = f" (did you mean {similar[0]!r}?)" if similar else ""
        raise StorageError(
            f"there is no file or data set {data!r}{hint}; "
            f"the data sets are {', '.join(builtin.NAMES)}"
        )
    return data in builtin.NAMES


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
