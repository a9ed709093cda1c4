"""cuDF's side of compare_columnar.py, through pylibcudf.

As a program it is cuDF with its defaults. It takes the files' folder, and answers each line, which
names a case, with the seconds and the rows.
"""

import ctypes
import functools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pylibcudf as plc
import rmm.mr

import headrace
from columnar_cases import CASES, Case, time_job
from rig import GIB, Device

_POOL_SIZE = 24 * GIB
_BATCH_SIZE = GIB


def use_pool() -> None:
    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), _POOL_SIZE)
    rmm.mr.set_current_device_resource(pool)


def _expressions(case: Case) -> list[Any]:
    """The last is the whole filter. It only refers to the others, which must be kept."""
    ast = plc.expressions
    operators = {">=": ast.ASTOperator.GREATER_EQUAL, "<": ast.ASTOperator.LESS}
    nodes: list[Any] = []
    for name, sign, day in case.filters or ():
        earlier = nodes[-1:]
        literal = ast.Literal(plc.Scalar.from_py(day, plc.DataType(plc.TypeId.TIMESTAMP_DAYS)))
        column = ast.ColumnNameReference(name)
        nodes += [literal, column, ast.Operation(operators[sign], column, literal)]
        if earlier:
            nodes.append(ast.Operation(ast.ASTOperator.LOGICAL_AND, earlier[0], nodes[-1]))
    return nodes


def _scan(options: Any) -> Iterator[Any]:
    reader = plc.io.parquet.ChunkedParquetReader(options, chunk_read_limit=_BATCH_SIZE)
    while reader.has_next():
        yield reader.read_chunk().tbl


def read(case: Case, folder: Path) -> Iterable[Any]:
    source = plc.io.SourceInfo([str(path) for path in case.paths(folder)])
    if case.is_orc:
        return [plc.io.orc.read_orc(plc.io.orc.OrcReaderOptions.builder(source).build()).tbl]
    options = plc.io.parquet.ParquetReaderOptions.builder(source).build()
    if case.columns:
        options.set_column_names(case.columns)
    if expressions := _expressions(case):
        options.set_filter(expressions[-1])
    return _scan(options) if case.is_scan else [plc.io.parquet.read_parquet(options).tbl]


def extra_memory(case: Case, folder: Path) -> int:
    """The peak of what it takes from RMM, less its largest table."""
    pool = rmm.mr.get_current_device_resource()
    counter = rmm.mr.StatisticsResourceAdaptor(pool)
    rmm.mr.set_current_device_resource(counter)
    try:
        largest = max(map(_size, read(case, folder)))
    finally:
        rmm.mr.set_current_device_resource(pool)
    return int(counter.allocation_counts.peak_bytes - largest)


def _size(table: Any) -> int:
    return sum(column.device_buffer_size() for column in table.columns())


class _ArrowArray(ctypes.Structure):
    """Its first members."""

    _fields_ = (
        ("counts", ctypes.c_int64 * 3),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


def _arrow_addresses(address: int) -> Iterator[int]:
    array = _ArrowArray.from_address(address)
    yield from (array.buffers[at] for at in range(array.n_buffers))
    for at in range(array.n_children):
        yield from _arrow_addresses(array.children[at])


def _cudf_addresses(columns: Iterable[Any]) -> Iterator[int]:
    for column in columns:
        views = column.data(), column.null_mask()
        yield from (view.ptr for view in views if view is not None and view.size)
        yield from _cudf_addresses(column.children())


def check_no_copy(table: headrace.Table) -> None:
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    _, capsule = table.__arrow_c_device_array__()
    address = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_device_array")
    taken = set(_cudf_addresses(plc.Table.from_arrow(table).columns()))
    if len(taken) < table.num_columns or not taken <= set(_arrow_addresses(address)):
        raise ValueError("some of cuDF's buffers are not Headrace's")


def _joined(columns: list[Any]) -> Any:
    return columns[0] if len(columns) == 1 else plc.concatenate.concatenate(columns)


def check_values(case: Case, folder: Path, tables: list[headrace.Table]) -> None:
    """cuDF reads decimals into narrower types, and ORC's dates as times, so those are cast."""
    sides = [plc.Table.from_arrow(table) for table in tables], list(read(case, folder))
    for at, name in enumerate(tables[0].column_names):
        ours, theirs = (_joined([table.columns()[at] for table in side]) for side in sides)
        if plc.traits.is_fixed_point(ours.type()) or plc.traits.is_timestamp(ours.type()):
            theirs = plc.unary.cast(theirs, ours.type())
        if not plc.table_equality.tables_equal(plc.Table([ours]), plc.Table([theirs])):
            raise ValueError(f"{name} differs: {ours.type().id()!r}, {theirs.type().id()!r}")


def main() -> None:
    folder, device = Path(sys.argv[1]), Device(on_gpu=True)
    for line in sys.stdin:
        job = functools.partial(read, CASES[line.strip()], folder)
        print(*time_job(job, device), flush=True)


if __name__ == "__main__":
    main()
