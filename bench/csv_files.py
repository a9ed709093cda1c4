"""The text that the CSV readers are timed on, and the checking of what they make of it."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_ROWS_A_PIECE = 1 << 16
_WORDS = 'the quick brown fox, jumps over "a" lazy dog while naïve parsers wait'


@dataclass
class CsvFile:
    path: Path
    delimiter: str
    has_header: bool


def generate_tpch(folder: Path, scale: float, tables: str, kind: str = "tbl") -> None:
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    generator = shutil.which("tpchgen-cli", path=search_path) or "tpchgen-cli"
    options = ["-s", str(scale), f"--tables={tables}", f"--output-dir={folder}"]
    subprocess.run([generator, kind, *options], check=True)


def lineitem(folder: Path, scale: float) -> CsvFile:
    generate_tpch(folder, scale, "lineitem")
    return CsvFile(folder / "lineitem.tbl", "|", has_header=False)


def _mixed_piece(rng: np.random.Generator, rows: int) -> Any:
    words = pa.array(_WORDS.split())
    phrases = [words.take(rng.integers(0, len(words), rows)) for _ in range(5)]
    seconds = rng.integers(1_500_000_000, 1_800_000_000, rows)
    return pa.table(
        {
            "id": rng.integers(0, 10**12, rows),
            "count": pa.array(rng.integers(-999, 999, rows), mask=rng.random(rows) < 0.05),
            "price": rng.integers(0, 10**6, rows) / 100,
            "score": rng.standard_normal(rows),
            "at": pa.array(seconds, pa.timestamp("s")),
            "word": phrases[0],
            "text": pc.binary_join_element_wise(*phrases, " "),
        }
    )


def _mixed_text(rows: int, has_header: bool) -> Any:
    text = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=has_header)
    pyarrow.csv.write_csv(_mixed_piece(np.random.default_rng(), rows), text, options)
    return text.getvalue()


def mixed(folder: Path, size: int) -> CsvFile:
    """Numbers and quoted text. It has no quoted newline, for which the peers would slow down."""
    path = folder / "mixed.csv"
    rows = min(_ROWS_A_PIECE, size // 5000)
    with path.open("wb") as file, ThreadPoolExecutor() as pool:
        file.write(_mixed_text(rows, has_header=True))
        while file.tell() < size:
            file.writelines(pool.map(_mixed_text, [rows] * 16, [False] * 16))
    return CsvFile(path, ",", has_header=True)


def start_of(file: CsvFile, size: int) -> CsvFile:
    """A file beside it, with the whole lines of its first bytes."""
    path = file.path.with_stem("start")
    with file.path.open("rb") as whole:
        path.write_bytes(whole.read(size) + whole.readline())
    return CsvFile(path, file.delimiter, file.has_header)


def check(table: Any, expected: Any, who: str) -> None:
    """Readers differ in their types, and in whether a trailing separator makes a column."""

    def is_right(position: int) -> bool:
        column = expected[position]
        is_empty = column.null_count == len(column)
        return bool(is_empty or table[position].cast(column.type).equals(column))

    with ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(is_right, range(expected.num_columns)))
    if not all(verdicts):
        raise SystemExit(f"{who} gave wrong values in column {verdicts.index(False)}")
