"""Writes the six columns that query 4 needs as .npy files, beside lineitem.tbl and orders.tbl.

Usage: python to_npy.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import headrace

# By position. Dates become days since 1970.
COLUMNS = {
    "lineitem": {0: ("l_orderkey", "i8"), 11: ("l_commitdate", "i4"), 12: ("l_receiptdate", "i4")},
    "orders": {0: ("o_orderkey", "i8"), 4: ("o_orderdate", "i4"), 5: ("o_orderpriority", "S15")},
}


def main(folder: Path) -> None:
    for relation, columns in COLUMNS.items():
        table = headrace.read_csv(folder / f"{relation}.tbl", "cpu", columns=list(columns))
        for column, (name, dtype) in zip(table.columns, columns.values(), strict=True):
            values = pa.array(column).to_numpy(zero_copy_only=False)
            np.save(folder / f"{name}.npy", values.astype(dtype))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
