"""LIBSVM and SVMlight files, through scikit-learn: a target, then `index:value` for non-zeros."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from april_bp.core.errors import FormatError

from .columnar import rows_per_batch
from .file import DataFile
from .table import Batch, Table, check_width

_LINE = re.compile(r"[-+.,\deE]++(?:\s++qid:\d++)?((?:\s++\d++:[-+.\w]++)*+)\s*+(?:#.*)?")
_NAME = re.compile("feature ([0-9]{1,9})")


def is_libsvm(file: DataFile) -> bool:
    lines = [_LINE.fullmatch(line) for line in file.first_lines(5, "#")]
    return not file.options.separator and all(lines) and any(line and line[1] for line in lines)


def read_libsvm(file: DataFile) -> Table:
    """Columns are named by their indices, so two files agree whichever features they mention."""
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError as error:
        raise FormatError(
            f"{file.path} is a LIBSVM file, which scikit-learn reads: pip install scikit-learn"
        ) from error
    with file.text() as text:
        content = io.BytesIO(text.read().encode())
    try:
        x, y = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        line = 1 + content.getvalue().count(b"\n", 0, content.tell() - 1)
        problem = f"expected one target and then rising index:value pairs ({str(error)[:100]})"
        raise file.error(line, problem) from error
    known = [int(found[1]) for name in file.expected if (found := _NAME.fullmatch(name))]
    first, last = min([x.indices.min(initial=1), *known]), max([x.shape[1] - 1, *known])
    check_width(str(file.path), last + 1 - first)
    x.resize(len(y), last + 1)
    names = [*(f"feature {index}" for index in range(first, last + 1)), "target"]

    def batches() -> Iterator[Batch]:
        for start in range(0, len(y), step := rows_per_batch(len(names))):
            rows = slice(start, min(start + step, len(y)))
            columns = [*x[rows].toarray(order="F").T[first:], y[rows]]
            yield Batch(list(map(pa.array, columns)), np.arange(rows.start, rows.stop) + 1)

    return Table(str(file.path), names, len(y), batches, targets=["target"])
