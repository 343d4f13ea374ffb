"""The tests, in folders that mirror the packages. What several folders share lies beside them."""

from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
DATA = CHECKOUT / "tests" / "data"
