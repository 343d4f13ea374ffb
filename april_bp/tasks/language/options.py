"""What a user can say about a text."""

# ruff: noqa: RUF009  (`option` makes a dataclass field)

from dataclasses import dataclass
from typing import Any

from april_bp.core import checks
from april_bp.datasets.readers.options import option

ORDER, MAX_ORDER, MIN_COUNT, WIDTH = 5, 64, 3, 64


@dataclass(frozen=True, kw_only=True)
class LanguageOptions:
    order: int | None = option(f"The words of an n-gram, with the predicted one: {ORDER}.")
    min_count: int | None = option(f"A word that occurs less often is <unk>: {MIN_COUNT}.")
    embedding: int | None = option(f"The numbers that stand for a word: {WIDTH}.")
    validation: Any = option("A file of sentences that choose the best epoch.")
    test: Any = option("A file of sentences that measure the finished model.")
    encoding: str | None = option("The text's encoding.")

    def __post_init__(self) -> None:
        if self.order is not None:
            checks.whole_number("order", self.order, 2, MAX_ORDER)
        for name in ("min_count", "embedding"):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name), 1)
