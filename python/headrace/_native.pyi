from collections.abc import Callable
from typing import Any, NewType, Self, TypeAlias, TypeVar

FileHandle = NewType("FileHandle", object)
RequestHandle = NewType("RequestHandle", object)
RegistrationHandle = NewType("RegistrationHandle", object)
PinHandle = NewType("PinHandle", object)
LeaseHandle = NewType("LeaseHandle", object)
ChunksHandle = NewType("ChunksHandle", object)
CheckpointHandle = NewType("CheckpointHandle", object)
ScanHandle = NewType("ScanHandle", object)
TableHandle = NewType("TableHandle", object)
OverrideHandle = NewType("OverrideHandle", object)
RemoteHandle = NewType("RemoteHandle", object)

# The fields of Report, in order.
_ReportFields: TypeAlias = tuple[
    int,
    float,
    dict[str, int],
    list[str],
    int,
    int,
    dict[str, int] | None,
    int,
    int,
    tuple[int, ...],
    int,
]
# The fields of CuFileSplit, and those of Explanation with an ordinal for the device.
_SplitFields: TypeAlias = tuple[int, int, int, int, int, int, int, int, bool]
_PlanFields: TypeAlias = tuple[
    int, bool, int, dict[str, int], list[str], int, int, int, _SplitFields
]
# Device, is a write, route, operations, errors, bytes, nanoseconds, sizes, latencies.
_StatsRow: TypeAlias = tuple[int, int, str | None, int, int, int, int, list[int], list[int]]
# As headrace._ranges.Ranges.
_Ranges: TypeAlias = tuple[int, int, int, int, int, int, int, int, int]
# What keeps it alive, address, size, stream.
_Region: TypeAlias = tuple[object, int, int, int]
# What keeps it alive, address, size, is contiguous, is read-only, holds objects.
_Loan: TypeAlias = tuple[object, int, int, bool, bool, bool]
# The tensors' names, dtypes, shapes, sizes and flags.
_Columns: TypeAlias = tuple[list[str], list[str], list[tuple[int, ...]], list[int], list[int]]
# Index, address, capacity, stream, and for each dimension the fields of hr_selection.
_Read: TypeAlias = tuple[int, int, int, int, tuple[tuple[int, int, int, int], ...] | None]
# Name, dtype, shape, flags, descr and bytes.
_Tensor: TypeAlias = tuple[bytes, str, tuple[int, ...], int, str | None, _Region]
# Name, type, length and null count; DLPack's code for its values or -1, their width and their
# address; whether it is a list, and its children.
_ColumnFields: TypeAlias = tuple[str, str, int, int, int, int, int, bool, list[_ColumnFields]]

VERSION: str

class Allocation:
    def __new__(cls, nbytes: int, device: str | None = None) -> Self: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def address(self) -> int: ...
    @property
    def _ordinal(self) -> int: ...

_Allocated = TypeVar("_Allocated", bound=Allocation)

_Name = TypeVar("_Name", bound=str | bytes | int)

def is_url(path: str | bytes, /) -> bool: ...
def is_on_fuse(descriptor: int, /) -> bool: ...
def redact(path: _Name, /) -> _Name: ...
def extend_remote(
    parent: RemoteHandle | None,
    options: list[tuple[str, str | None]],
    headers: list[tuple[str, str | None]],
    callback: Callable[[], tuple[object, ...]] | None,
    token_sources: list[tuple[str, Callable[[], tuple[object, ...]]]],
    /,
) -> RemoteHandle: ...
def set_key_provider(
    provide: Callable[[str, bytes | None, bytes | None], tuple[object, ...]], /
) -> None: ...
def open_file(
    path: str | bytes | int,
    name: str | bytes | int,
    mode: str,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> FileHandle: ...
def open_replicas(
    places: tuple[bytes | _Region, ...],
    name: str,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> FileHandle: ...
def close_file(file: FileHandle, /) -> None: ...
def file_size(file: FileHandle, /) -> int: ...
def sync_file(file: FileHandle, /) -> None: ...
def transfer(
    file: FileHandle,
    is_write: bool,
    region: _Region,
    offset: int,
    ranges: _Ranges | None,
    override: OverrideHandle | None,
    /,
) -> _ReportFields: ...
def decompress(
    source: _Region, region: _Region, ranges: _Ranges, override: OverrideHandle | None, /
) -> _ReportFields: ...
def submit(
    file: FileHandle,
    is_write: bool,
    region: _Region,
    offset: int,
    ranges: _Ranges | None,
    override: OverrideHandle | None,
    stream_ordered: bool,
    /,
) -> RequestHandle: ...
def request_result(request: RequestHandle, timeout: float, /) -> _ReportFields: ...
def request_done(request: RequestHandle, /) -> bool: ...
def request_progress(request: RequestHandle, /) -> int: ...
def request_cancel(request: RequestHandle, /) -> bool: ...
def finish_writes() -> None: ...
def shut_down() -> None: ...
def borrow_buffer(buffer: object, /) -> _Loan | None: ...
def borrow_dlpack(capsule: object, /) -> _Loan: ...
def export_dlpack(buffer: Allocation, versioned: bool, /) -> object: ...
def get_settings(override: OverrideHandle | None, /) -> dict[str, str]: ...
def check_setting(name: str, value: str, /) -> None: ...
def configure(name: str, value: str, /) -> None: ...
def extend_override(parent: OverrideHandle | None, name: str, value: str, /) -> OverrideHandle: ...
def staging_in_use() -> int: ...
def explain(
    file: FileHandle,
    is_write: bool,
    region: _Region,
    offset: int,
    ranges: _Ranges | None,
    override: OverrideHandle | None,
    device: str | None,
    /,
) -> _PlanFields: ...
def register_memory(
    owner: object, address: int, nbytes: int, override: OverrideHandle | None, /
) -> RegistrationHandle | None: ...
def read_stats(pid: int, /) -> list[_StatsRow]: ...
def set_log_level(level: int, /) -> None: ...
def read_files(
    paths: tuple[str | bytes, ...],
    region: _Region,
    skip_missing: bool,
    offsets: int,
    sizes: int,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> _ReportFields: ...
def list_folder(
    folder: str | bytes,
    prefix: str,
    deep: bool,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> list[tuple[str, str, int, int, bool]]: ...
def find_files(
    path: str | bytes, override: OverrideHandle | None, remote: RemoteHandle | None, /
) -> list[tuple[str, str, int, int, bool]]: ...
def remove_file(
    path: str | bytes, override: OverrideHandle | None, remote: RemoteHandle | None, /
) -> None: ...
def pin_file(file: FileHandle, offset: int, size: int, /) -> PinHandle: ...
def pinned_size(pin: PinHandle, /) -> int: ...
def open_chunks(
    file: FileHandle,
    chunk_size: int,
    device: str | None,
    offset: int,
    size: int,
    override: OverrideHandle | None,
    /,
) -> tuple[ChunksHandle, int]: ...
def next_chunk(
    chunks: ChunksHandle, stream: int, kind: type[_Allocated], /
) -> tuple[_Allocated, _ReportFields] | None: ...
def add_waker(fd: int, /) -> None: ...
def remove_waker(fd: int, /) -> None: ...
def parse_size(text: str, /) -> int: ...
def parse_device(text: str | None, /) -> int: ...

# Also gives the metadata, and the first tensor's descr.
Opened: TypeAlias = tuple[
    CheckpointHandle, _Columns, dict[int, str], list[tuple[str, str]] | None, str | None
]

def open_checkpoint(
    path: str | bytes,
    format: int,
    archives: list[tuple[int, int]] | None,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> Opened: ...
def open_outline(
    path: str | bytes, override: OverrideHandle | None, remote: RemoteHandle | None, /
) -> Opened: ...
def open_shards(
    outline: CheckpointHandle,
    path: str | bytes,
    tensor: int,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    /,
) -> Opened: ...
def view_checkpoint(
    checkpoint: CheckpointHandle,
    path: str | bytes,
    views: list[tuple[str, str, tuple[int, ...], int]],
    /,
) -> Opened: ...

# These give the fields of a report, or a request if they have `memory` to keep or `is_submit`.
def read_tensors(
    checkpoint: CheckpointHandle,
    path: str | bytes,
    reads: list[_Read],
    flags: int,
    override: OverrideHandle | None,
    progress: Callable[[int], object] | None,
    memory: object,
    /,
) -> Any: ...
def save(
    path: str | bytes,
    format: int,
    tensors: tuple[_Tensor, ...],
    metadata: tuple[tuple[bytes, bytes], ...] | None,
    max_shard_size: int,
    flags: int,
    permissions_like: bytes | None,
    override: OverrideHandle | None,
    remote: RemoteHandle | None,
    progress: Callable[[int], object] | None,
    is_submit: bool,
    /,
) -> Any: ...
def take_lease(
    path: str,
    flags: int,
    override: OverrideHandle | None = None,
    remote: RemoteHandle | None = None,
    /,
) -> LeaseHandle: ...
def check_lease(lease: LeaseHandle, path: str, /) -> None: ...
def count_leases(
    path: str, override: OverrideHandle | None, remote: RemoteHandle | None, /
) -> int: ...
def abort_uploads(
    path: str, pattern: str, override: OverrideHandle | None, remote: RemoteHandle | None, /
) -> None: ...
def release_snapshot() -> None: ...
def snapshot_in_use() -> int: ...

# The inputs and the device.
_TableRequest: TypeAlias = tuple[
    tuple[tuple[bytes, object], ...], str | None, OverrideHandle | None, RemoteHandle | None
]

# `options` has the fields of the format's options in order, with None or a tuple for lists. They
# give a table and its report, or a scan with its schema and its device.
def start_csv(request: _TableRequest, options: tuple[object, ...], is_scan: bool, /) -> Any: ...
def start_parquet(request: _TableRequest, options: tuple[object, ...], is_scan: bool, /) -> Any: ...
def start_orc(request: _TableRequest, options: tuple[object, ...], is_scan: bool, /) -> Any: ...
def next_batch(scan: ScanHandle, /) -> tuple[TableHandle, _ReportFields] | None: ...

# The path and the other fields of each hr_part. The list is empty at the end.
def next_parts(scan: ScanHandle, /) -> list[tuple[bytes | None, tuple[bytes, int, int, int]]]: ...
def scan_layout(scan: ScanHandle, /) -> bytes: ...

# The fields of each hr_csv_file, and each column's hr_csv_reading.
def describe_csv(
    scan: ScanHandle, /
) -> tuple[list[tuple[str | None, int, bytes, bool]], list[str]]: ...
def probe_csv(
    scan: ScanHandle, start: int, end: int, /
) -> tuple[tuple[int, int], tuple[int, int]]: ...

# The device, the rows, the columns, the notes and the warnings.
def describe_table(table: TableHandle, /) -> tuple[int, int, list[_ColumnFields], str, str]: ...
def table_to_host(table: TableHandle, /) -> TableHandle: ...

# A path leads from the top to a column. An empty one is the whole table.
def export_schema(table: TableHandle, path: tuple[int, ...], /) -> object: ...
def export_array(table: TableHandle, path: tuple[int, ...], with_device: bool, /) -> object: ...

# Without `take`, which gives each batch and then None, it is a stream of the schema's own rows.
def export_stream(
    schema: TableHandle,
    take: Callable[[], TableHandle | None] | None,
    device: int,
    with_device: bool,
    /,
) -> object: ...
def export_column(table: TableHandle, path: tuple[int, ...], versioned: bool, /) -> object: ...
