"""What a user can say about how to train on recordings."""

from dataclasses import dataclass

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.options import option
from april_bp.tasks.table.options import TableOptions


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(TableOptions):
    """`target` and `group` name facts of a recording, and `ignore` channels or annotations."""

    seconds: float | None = option("The length of a recording that is cut from an EDF file.")
    pool: int | None = option("The steps that are averaged into one for a recurrent net.")

    def __post_init__(self) -> None:
        group = self.group
        has_values = hasattr(group, "__len__")  # in Python, also one for each recording
        vars(self)["group"] = None if has_values else group
        super().__post_init__()
        if has_values:
            vars(self)["group"] = group
        if len(self.target) > 1:
            raise SettingError("a recording has one target; train a model for each")
        if self.seconds is not None:
            vars(self)["seconds"] = checks.real_number(
                "seconds", self.seconds, positive=True, below=1e9
            )
        if self.pool is not None:
            vars(self)["pool"] = checks.whole_number("pool", self.pool, minimum=1)
