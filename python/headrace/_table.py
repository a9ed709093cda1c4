"""Columns in Arrow's layout, on the host or a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from headrace import _native
from headrace._memory import device_name
from headrace._report import Report
from headrace._sharing import cuda_array_interface, dlpack_device, wants_versioned_dlpack

# By DLPack's type code.
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f"}
# Up to here a double holds every integer.
_MAX_EXACT_INTEGER = 2**53


def warn_of(sentences: Iterable[str]) -> None:
    """On behalf of the caller's caller."""
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=3)


def refuse_unknown_options(options: dict[str, object]) -> None:
    """As Arrow's device protocol demands."""
    if unknown := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"unsupported keyword arguments: {unknown}")


def _is_too_long_for_floats(column: Any) -> bool:
    import pyarrow.compute

    if not column.null_count or not pyarrow.types.is_integer(column.type):
        return False
    extremes = pyarrow.compute.min_max(column).as_py().values()
    return any(abs(value or 0) > _MAX_EXACT_INTEGER for value in extremes)


def _frame_columns(table: Any, frame: Any) -> list[str]:
    """The names of those of a pyarrow table's columns that did not become the frame's index."""
    names: list[str] = table.column_names
    if len(names) == len(frame.columns):
        return names
    return [name for name in names if name not in table.schema.pandas_metadata["index_columns"]]


def _with_categories(table: Any) -> tuple[Any, list[str]]:
    """Encodes the text that pandas wrote as categories. Also names those that had an order."""
    import pyarrow.compute

    positions = {name: position for position, name in enumerate(table.column_names)}
    ordered = []
    for entry in (table.schema.pandas_metadata or {}).get("columns", []):
        name = entry.get("field_name")
        if entry["pandas_type"] != "categorical" or name not in positions:
            continue
        if (entry.get("metadata") or {}).get("ordered"):
            ordered.append(name)
        column = table.column(name)
        if column.type in (pyarrow.string(), pyarrow.large_string()):
            categories = column.unique().drop_null().sort()
            codes = pyarrow.compute.index_in(column, categories).combine_chunks()
            column = pyarrow.DictionaryArray.from_arrays(codes, categories)
            table = table.set_column(positions[name], name, column)
    return table, ordered


class _Data:
    """A table or a part of one. `path` has the index of a column, then of its child, and so on."""

    def __init__(
        self, handle: _native.TableHandle, path: tuple[int, ...], ordinal: int, rows: int
    ) -> None:
        self._handle = handle
        self._path = path
        self._ordinal = ordinal
        self._rows = rows

    @property
    def device(self) -> str:
        """Where it is: "cpu" or "cuda:N"."""
        return device_name(self._ordinal)

    def __len__(self) -> int:
        return self._rows


class _ArrowData(_Data):
    """Arrow's Python protocol. Those of its methods that imply the host refuse a GPU's data."""

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema(self._handle, self._path)

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **options: object
    ) -> tuple[object, object]:
        refuse_unknown_options(options)
        return self.__arrow_c_schema__(), _native.export_array(self._handle, self._path, True)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        self._require_host()
        return self.__arrow_c_schema__(), _native.export_array(self._handle, self._path, False)

    def _require_host(self) -> None:
        if self._ordinal >= 0:
            raise ValueError(f"the data is on {self.device}; call the table's to_host() first")


class _PlainArray(_Data):
    """DLPack and the CUDA array interface."""

    _code: int
    _width: int
    _address: int

    def _obstacle_to_plain_array(self) -> str | None:
        return None

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if obstacle := self._obstacle_to_plain_array():
            raise AttributeError(obstacle)
        typestr = f"<{_NUMPY_KINDS[self._code]}{self._width}"
        return cuda_array_interface(self._ordinal, self._address, len(self), typestr)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self._ordinal)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if obstacle := self._obstacle_to_plain_array():
            raise BufferError(obstacle)
        is_versioned = wants_versioned_dlpack(self._ordinal, max_version, dl_device, copy)
        return _native.export_column(self._handle, self._path, is_versioned)


class _Offsets(_PlainArray):
    def __init__(self, column: Column) -> None:
        super().__init__(column._handle, column._path, column._ordinal, len(column) + 1)
        self._code, self._width, self._address = column._code, column._width, column._address


class Column(_ArrowData, _PlainArray):
    """One column of a Table, or a child of one. Thread-safe.

    Integers and floats also offer DLPack and the CUDA array interface. There a missing float is
    NaN, and integers with nulls are refused.
    """

    children: list[Column]
    """A list's flat values, a map's entries, or the fields of a struct or a union."""

    def __init__(self, parent: _Data, index: int, fields: _native._ColumnFields) -> None:
        self.name, self.type, rows, self.null_count = fields[:4]
        self._code, self._width, self._address, self._is_list, children = fields[4:]
        super().__init__(parent._handle, (*parent._path, index), parent._ordinal, rows)
        # A field that cannot be null has no value where a struct around it is null.
        self._missing: int = self.null_count
        if isinstance(parent, Column) and not parent._is_list:
            self._missing = max(self._missing, parent._missing)
        self.children = [Column(self, *child) for child in enumerate(children)]

    @property
    def offsets(self) -> _PlainArray | None:
        """For a list or a map, where each row starts in its child, and where the last ends."""
        return _Offsets(self) if self._is_list else None

    def __repr__(self) -> str:
        return f"<headrace.Column {self.name!r}: {len(self)} of {self.type} on {self.device}>"

    def _obstacle_to_plain_array(self) -> str | None:
        if self.children:
            return f"column {self.name!r} is {self.type}; share it through Arrow, or its children"
        if self._code not in _NUMPY_KINDS:
            return f"column {self.name!r} is {self.type}, which only Arrow can share"
        if self._missing > self.null_count:
            return f"column {self.name!r} is in a struct that has nulls, which only Arrow can share"
        if self.null_count and _NUMPY_KINDS[self._code] != "f":
            return (
                f"column {self.name!r} has nulls; share it through Arrow, or if it is CSV, read it "
                "as float64 to get NaN for them"
            )
        return None


class Table(_ArrowData):
    """Named columns of one length, which other libraries take without a copy. Thread-safe.

    The columns share their memory, which is freed when the last array that uses any is gone.
    """

    report: Report | None
    """How its files were read. None for a scan's schema."""
    notes: list[str]
    """Sentences that say what was assumed about the file."""
    warnings: list[str]
    """Those that were also issued as warnings."""

    def __init__(self, handle: _native.TableHandle, report: Report | None) -> None:
        ordinal, rows, columns, notes, warnings = _native.describe_table(handle)
        super().__init__(handle, (), ordinal, rows)
        self.report = report
        self.notes = notes.split("\n")[:-1]
        self.warnings = warnings.split("\n")[:-1]
        self.columns = [Column(self, index, fields) for index, fields in enumerate(columns)]
        self._by_name = {column.name: column for column in self.columns}

    @property
    def num_rows(self) -> int:
        return self._rows

    @property
    def num_columns(self) -> int:
        return len(self.columns)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def dtypes(self) -> dict[str, str]:
        """Arrow's name for each column's type."""
        return {column.name: column.type for column in self.columns}

    def __getitem__(self, column: str | int) -> Column:
        """A column, by its name or its position."""
        return self._by_name[column] if isinstance(column, str) else self.columns[column]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __repr__(self) -> str:
        return f"<headrace.Table of {len(self)} rows on {self.device}: {self.dtypes}>"

    def to_host(self) -> Table:
        """The table in host memory, for pyarrow.table, polars.DataFrame and the like."""
        return (
            self if self._ordinal < 0 else Table(_native.table_to_host(self._handle), self.report)
        )

    def to_pandas(self, **options: Any) -> Any:
        """A pandas DataFrame. It needs pyarrow, whose to_pandas gets the options.

        It follows the metadata of a file that pandas wrote, though categories are those that occur,
        sorted and unordered. Otherwise integers with nulls become floats, or Int64 or UInt64 if
        floats would round any.
        """
        import pandas
        import pyarrow

        table = pyarrow.table(self.to_host())
        if not options.get("ignore_metadata"):
            table, ordered = _with_categories(table)
            warn_of([f"The order of the categories of {name!r} is lost." for name in ordered])
        columns = zip(table.column_names, table.columns, strict=True)
        long = {name: column for name, column in columns if _is_too_long_for_floats(column)}
        frame = table.to_pandas(**options)
        nullable = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
        for position, name in enumerate(_frame_columns(table, frame) if long else []):
            if name in long and frame.dtypes.iloc[position].kind == "f":
                frame.isetitem(position, long[name].to_pandas(types_mapper=nullable.get).array)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self._require_host()
        return _native.export_stream(self._handle, None, self._ordinal, False)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **options: object
    ) -> object:
        refuse_unknown_options(options)
        take = iter([self._handle, None]).__next__
        return _native.export_stream(self._handle, take, self._ordinal, True)
