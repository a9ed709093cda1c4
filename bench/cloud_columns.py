"""The bytes that four columns of a remote Parquet file move, by the server's count."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from loopback import Server

_CHOICES = {
    "neighbours": ["quantity", "price", "discount", "tax"],
    "scattered": ["order", "price", "shipped", "comment"],
    "every other": ["part", "line", "price", "tax"],
    "narrow": ["line", "quantity", "discount", "shipped"],
}
_WORDS = ["above", "bold", "deposits", "even", "final", "ideas", "packages", "quickly", "regular"]


def _table(rows: int) -> Any:
    """Random values in the types and ranges of TPC-H's lineitem."""
    rng = np.random.default_rng(1)

    def numbers(count: int, kind: str = "i8") -> Any:
        return rng.integers(0, count, rows).astype(kind)

    def texts(count: int, words: int) -> Any:
        choices = [" ".join(choice) for choice in rng.choice(_WORDS, (count, words))]
        return pa.array(choices).take(numbers(count))

    columns = {"order": numbers(8).cumsum(), "part": numbers(2_000_000)}
    columns |= {"supplier": numbers(100_000), "line": numbers(7, "i4")}
    columns |= {"quantity": numbers(50, "f8"), "price": numbers(10_000_000) / 100}
    columns |= {"discount": numbers(11) / 100, "tax": numbers(9) / 100}
    columns |= {"flag": texts(3, 1), "status": texts(2, 1)}
    columns |= {name: numbers(2500, "M8[D]") for name in ("shipped", "committed", "received")}
    columns |= {"instructions": texts(4, 3), "mode": texts(7, 1)}
    return pa.table(columns | {"comment": texts(min(rows, 100_000), 6)})


def write_files(folder: Path, rows: int) -> None:
    folder.mkdir()
    table = _table(rows)
    parquet.write_table(table, folder / "pyarrow.parquet")
    parquet.write_table(table, folder / "pyarrow-50000-rows.parquet", row_group_size=50_000)
    parquet.write_table(table, folder / "pyarrow-10000-rows.parquet", row_group_size=10_000)
    if importlib.util.find_spec("duckdb"):
        import duckdb

        with duckdb.connect() as connection:
            connection.from_arrow(table).write_parquet(str(folder / "duckdb.parquet"))


def _compressed_size(metadata: Any, names: list[str]) -> int:
    chunks = (
        metadata.row_group(group).column(metadata.schema.names.index(name))
        for group in range(metadata.num_row_groups)
        for name in names
    )
    return sum(chunk.total_compressed_size for chunk in chunks)


def measure(server: Server, folder: Path, device: str) -> Iterator[tuple[str, dict[str, int]]]:
    import headrace

    for path in sorted(folder.iterdir()):
        metadata = parquet.read_metadata(path)
        for choice, names in _CHOICES.items():
            with server.counting() as counts:
                table = headrace.read_parquet(server.url(path.name), device, names)
            if not pa.table(table.to_host()).equals(parquet.read_table(path, columns=names)):
                raise SystemExit(f"Headrace gave wrong values for {path.name}")
            figures = {"columns": _compressed_size(metadata, names), "moved": counts["sent"]}
            figures |= {"footer": metadata.serialized_size, "requests": counts["requests"]}
            yield f"{path.stem}, {choice}", figures
