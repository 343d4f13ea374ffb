"""Writers of the small files that the readers' tests start from."""

import csv
import io

import numpy as np

IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def idx_bytes(array):
    header = bytes([0, 0, IDX_TYPES[array.dtype.str[1:]], array.ndim])
    values = array.astype(array.dtype.newbyteorder(">"))
    return header + np.array(array.shape, ">u4").tobytes() + values.tobytes()


NAMES = ["id", "age", "monthly spend", "city", "signup", "churned"]
CITIES = ["Zürich", "São Paulo", "Paris", "Washington, D.C."]


def customers(rows=60):
    """Return rows of text under NAMES. Older customers churn, and every 17th age is missing."""
    random = np.random.RandomState(0)
    ages = random.randint(18, 80, rows)
    return [
        [
            f"{row + 1:03d}",
            "" if row % 17 == 3 else str(age),
            f"{random.lognormal(6, 1):.2f}",
            CITIES[row % 4],
            f"2023-{random.randint(1, 13):02d}-{random.randint(1, 29):02d}",
            "yes" if age > 50 else "no",
        ]
        for row, age in enumerate(ages)
    ]


def csv_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write(folder, content, name="table.csv"):
    """Write bytes, text or rows, and return the path."""
    content = csv_text(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
