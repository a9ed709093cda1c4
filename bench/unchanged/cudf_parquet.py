"""A cuDF program. For each line of input it reads or writes Parquet, as kvikio_read.py reads."""

import argparse
import io
import os
import sys
import time
from pathlib import Path
from typing import Any

import cupy
import pylibcudf as plc
import rmm.mr

PIECE = 1 << 25  # words that are summed at a time, so that the check needs little memory


def read(source: object) -> Any:
    options = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([source])).build()
    return plc.io.parquet.read_parquet(options).tbl


def write(table: Any, path: Path) -> None:
    options = plc.io.parquet.ParquetWriterOptions.builder(plc.io.SinkInfo([str(path)]), table)
    plc.io.parquet.write_parquet(options.build())


def bytes_of(column: Any) -> list[Any]:
    """The values of a column that has no nulls, without the padding of their buffers."""
    data = cupy.asarray(column.data()).view("uint8")
    if column.type().id() != plc.TypeId.STRING:
        return [data[: column.size() * plc.types.size_of(column.type())]]
    (offsets,) = bytes_of(column.child(0))
    end = offsets[-plc.types.size_of(column.child(0).type()) :].get().tobytes()
    return [offsets, data[: int.from_bytes(end, sys.byteorder)]]


def checksum(table: Any) -> int:
    sums = [table.num_rows()]
    for column in table.columns():
        for data in bytes_of(column):
            whole = data.size // 8 * 8
            for at in range(0, whole, 8 * PIECE):
                words = data[at : min(at + 8 * PIECE, whole)].view("int64")
                sums.append(int((words * cupy.arange(1, 2 * words.size, 2)).sum()))
            sums += data[whole:].tolist()
    return hash(tuple(sums))


def time_read(source: object) -> tuple[float, int]:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    table = read(source)
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start, checksum(table)


def time_write(table: Any) -> tuple[float, int]:
    path = Path(f"written-{os.getpid()}.parquet")
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    write(table, path)
    seconds = time.perf_counter() - start
    written = read(io.BytesIO(path.read_bytes()))
    cupy.cuda.Device().synchronize()
    path.unlink()
    return seconds, checksum(written)


parser = argparse.ArgumentParser()
parser.add_argument("path", type=Path)
parser.add_argument("--pool", type=int, help="the first size of an RMM pool, in GiB")
parser.add_argument("--write", action="store_true", help="time writing the file's table")
parser.add_argument("--resident", action="store_true", help="copy the file to the GPU beforehand")
arguments = parser.parse_args()
if arguments.pool:
    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), arguments.pool << 30)
    rmm.mr.set_current_device_resource(pool)
source = read(arguments.path) if arguments.write else arguments.path
if arguments.resident:
    source = rmm.DeviceBuffer.to_device(arguments.path.read_bytes())
for _ in sys.stdin:
    print(*(time_write(source) if arguments.write else time_read(source)), flush=True)
