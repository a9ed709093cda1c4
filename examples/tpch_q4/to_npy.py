"""Writes the six columns that query 4 needs as .npy files, beside lineitem.tbl and orders.tbl.

Usage: python to_npy.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import headrace

# By position. Dates become days since 1970.
COLUMNS = {
    "lineitem": {0: ("l_orderkey", "i8"), 11: ("l_commitdate", "i4"), 12: ("l_receiptdate", "i4")},
    "orders": {0: ("o_orderkey", "i8"), 4: ("o_orderdate", "i4"), 5: ("o_orderpriority", "S15")},
}


def to_numpy(values: Any, dtype: str) -> Any:
    if dtype.startswith("S"):
        # Each distinct string is then converted only once.
        coded = values.dictionary_encode()
        return np.array(coded.dictionary.to_pylist(), dtype)[coded.indices.to_numpy()]
    return values.to_numpy(zero_copy_only=False).astype(dtype)


def main(folder: Path) -> None:
    for relation, columns in COLUMNS.items():
        table = headrace.read_csv(folder / f"{relation}.tbl", "cpu", columns=list(columns))
        for column, (name, dtype) in zip(table.columns, columns.values(), strict=True):
            np.save(folder / f"{name}.npy", to_numpy(pa.array(column), dtype))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
