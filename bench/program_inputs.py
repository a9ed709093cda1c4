"""The files that compare_kvikio_programs.py and compare_fits.py give their programs."""

import functools
import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rig import MIB, write_random_file

_FRAME_SHAPE = 4096, 4096
_FRAME_BYTES = 64 * MIB
_SMALL_ROWS = 100_000


class Input(NamedTuple):
    path: Path
    nbytes: int
    checksum: int | None = None
    """What a program must print. Without one, all must print the same."""


def _wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _checksum(arrays: Iterable[Any], at: int = 0) -> int:
    """The programs' sum of words, weighted by their places, for these arrays from word `at`."""
    total = 0
    for array in arrays:
        words = array.ravel().view("int64")
        total += int(words @ np.arange(2 * at + 1, 2 * (at + words.size), 2))
        at += words.size
    return _wrap(total)


def _frame_count(scale: float) -> int:
    return max(1, round(32 * scale))


def tables(folder: Path, scale: float) -> dict[str, Input]:
    """TPC-H's lineitem at scale factor 10 and two parts of it, as pyarrow writes by default."""
    from pyarrow import parquet

    import columnar_files

    table = columnar_files.lineitem(folder, 10 * scale)

    def write(name: str, rows: int) -> Input:
        path = folder / f"{name}.parquet"
        parquet.write_table(table.slice(0, rows), path)
        return Input(path, path.stat().st_size)

    rows = {"whole": table.num_rows, "tenth": table.num_rows // 10, "small": _SMALL_ROWS}
    with ThreadPoolExecutor() as pool:
        return dict(zip(rows, pool.map(write, rows, rows.values()), strict=True))


def _write_frame(folder: Path, compression: str | None, number: int) -> int:
    """Returns its part of the checksum."""
    from astropy.io import fits

    pixels = np.random.default_rng(number).integers(1024, 1280, _FRAME_SHAPE, "int32")
    image = (
        fits.CompImageHDU(pixels, compression_type=compression)
        if compression
        else fits.ImageHDU(pixels)
    )
    fits.HDUList([fits.PrimaryHDU(), image]).writeto(folder / f"{number:03}.fits")
    return _checksum([pixels], at=number * _FRAME_BYTES // 8)


def frames(folder: Path, count: int, compression: str | None) -> Input:
    """In processes, since astropy holds the GIL for much of each tile."""
    folder.mkdir()
    write = functools.partial(_write_frame, folder, compression)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return Input(folder, count * _FRAME_BYTES, _wrap(sum(pool.map(write, range(count)))))


def plain_frames(folder: Path, scale: float) -> dict[str, Input]:
    return {"plain": frames(folder / "plain", _frame_count(scale), None)}


def compressed_frames(folder: Path, scale: float) -> dict[str, Input]:
    """A tile is a row. The size is that of the pixels."""
    return {"gzip": frames(folder / "gzip", _frame_count(scale), "GZIP_2")}


def random_bytes(folder: Path, scale: float) -> dict[str, Input]:
    path, size = folder / "random.bin", _frame_count(scale) * _FRAME_BYTES
    write_random_file(path, size)
    pieces = (np.fromfile(path, "u1", 64 * MIB, offset=at) for at in range(0, size, 64 * MIB))
    return {"random": Input(path, size, _checksum(pieces))}
