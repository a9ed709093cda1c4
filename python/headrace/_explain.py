"""The plan that a read would follow."""

from dataclasses import dataclass

from headrace import _native
from headrace._file import File, Source
from headrace._memory import device_name, locate
from headrace._settings import current_override

_LARGEST_OFFSET = 2**63 - 1


@dataclass(slots=True)
class CuFileSplit:
    """How cuFile would divide a read, as its execution.* settings predict."""

    tasks: int
    """Headrace's calls to cuFile."""
    task_size: int
    """The size of the largest."""
    pieces: int
    """The pieces into which cuFile divides that one."""
    piece_size: int
    operations: int
    """The pieces of all tasks: what cuFile's counter n should rise by."""
    parallelism: int
    """The most pieces that the settings allow."""
    threshold: int
    """execution.min_io_threshold_size_kb, in bytes."""
    slice_size: int
    """The most that one I/O moves, in place or through cuFile's own GPU buffer."""
    registered: bool
    """Whether all of the buffer is registered. If not, DMA is staged through cuFile's own."""


@dataclass(slots=True)
class Explanation:
    """What a read would do, and why."""

    device: str
    refused: bool
    """Whether the settings demand a route that cannot be had. The reason then says which."""
    nbytes: int
    routes: dict[str, int]
    """The bytes by the route expected. Only a transfer's report confirms one."""
    reasons: list[str]
    tasks: int
    task_size: int
    """The size of the largest."""
    threads: int
    cufile: CuFileSplit
    """Given also where the read takes other routes."""


def explain(
    source: Source | File,
    device: object = None,
    *,
    buf: object = None,
    offset: int = 0,
    size: int | None = None,
) -> Explanation:
    """Plan a read under the settings in force here, without running it.

    The read is into `buf`, or else into a new buffer on `device`, which is as for `load`. It ends
    with the file, the buffer or `size`, whichever comes first. Like a read, it may probe cuFile.
    Thread-safe. Raises what File.read_into would see in advance, apart from a refused route.
    """
    if not isinstance(source, File):
        with File(source) as file:
            return explain(file, device, buf=buf, offset=offset, size=size)
    if size is not None and size < 0:
        raise ValueError(f"cannot explain {source.name!r}: the size is negative")
    owner, address, nbytes, stream = None, 0, max(_LARGEST_OFFSET - max(offset, 0), 0), 0
    if buf is not None:
        owner, address, nbytes, stream = locate(buf, False, None, source.name)
        device = "cpu"  # the buffer says where it is
    region = (owner, address, nbytes if size is None else min(nbytes, size), stream)
    plan = _native.explain(
        source._handle,
        False,
        region,
        offset,
        None,
        current_override.get(),
        None if device is None else str(device),
    )
    return Explanation(device_name(plan[0]), *plan[1:-1], CuFileSplit(*plan[-1]))
