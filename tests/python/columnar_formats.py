"""Writes and reads both columnar formats alike."""

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

import headrace
from tables import to_arrow


class Format:
    def __init__(self, name):
        self.name = name

    def __repr__(self):
        return self.name

    def write(self, path, table, group_rows=1 << 20):
        """`path` gets the format's suffix, and `table` may be a dict."""
        path = path.with_name(f"{path.name}.{self.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.name == "parquet":
            pq.write_table(pa.table(table), path, row_group_size=group_rows)
        else:
            pyarrow.orc.write_table(pa.table(table), path, batch_size=group_rows, stripe_size=1)
        return path

    def table(self, source, device="cpu", **options):
        return getattr(headrace, f"read_{self.name}")(source, device, **options)

    def read(self, source, device="cpu", **options):
        return to_arrow(self.table(source, device, **options))

    def scan(self, source, device="cpu", **options):
        return getattr(headrace, f"scan_{self.name}")(source, device, **options)


PARQUET, ORC = FORMATS = Format("parquet"), Format("orc")
