"""LIBSVM and SVMlight files, through scikit-learn: a target, then `index:value` for non-zeros."""

import io
import re
from functools import partial
from typing import Any

from april_bp.backends.memory import HostArray
from april_bp.core.errors import FormatError

from .file import DataFile
from .nonzeros import dense_table, sparse_table
from .table import Table, check_width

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
    table = sparse_table(str(file.path), x, {"target": y})
    table.widened = partial(_with_columns, file, x, y)
    return table


def _with_columns(file: DataFile, x: Any, y: HostArray) -> Table:
    known = [int(found[1]) for name in file.expected if (found := _NAME.fullmatch(name))]
    first, last = min([x.indices.min(initial=1), *known]), max([x.shape[1] - 1, *known])
    check_width(str(file.path), last + 1 - first)
    x.resize(len(y), last + 1)
    names = [f"feature {index}" for index in range(first, last + 1)]
    return dense_table(str(file.path), x, names, {"target": y})
