"""What the calls that do not wait return."""

import ctypes
import functools

from ._order import order
from ._transfer import Transfer

_CUDA_ERROR_INVALID_CONTEXT = 201


class IOFuture:
    """A pending transfer. It keeps the buffer and the file alive, and goes on if it is dropped."""

    __slots__ = ("_handle", "_number")

    def __init__(self, handle: tuple[Transfer | int, int]) -> None:
        # The transfer, or its count if it is over, and its number in the order, or 0.
        self._handle, self._number = handle

    def get(self) -> int:
        """Wait, and return the bytes moved or raise the transfer's error."""
        if isinstance(self._handle, int):
            return self._handle
        order.wait_through(self._number)
        return self._handle.count()

    def done(self) -> bool:
        """Return whether `get` would return at once."""
        if isinstance(self._handle, int):
            return True
        return self._handle.request.done() and order.has_ended_through(self._number)


class IOFutureStream:
    """A transfer in a stream's order. Dropping it unchecked waits for the transfer."""

    __slots__ = ("_handle", "_unchecked_stream")

    def __init__(self, handle: tuple[Transfer, int]) -> None:
        self._unchecked_stream: int | None
        self._handle, self._unchecked_stream = handle

    def check_bytes_done(self) -> int:
        """Wait for the stream, and return the bytes moved or raise the transfer's error."""
        stream, self._unchecked_stream = self._unchecked_stream, None
        count = self._handle.count()
        if stream is not None:
            _synchronize(stream)
        return count

    def __del__(self) -> None:
        # Programs that drop the future rely on KvikIO's waiting here. Python prints a failure.
        if self._unchecked_stream is not None:
            self._handle.count()


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _synchronize(stream: int) -> None:
    """KvikIO's callers may count on the end of the work that they queued after the transfer."""
    status = _driver().cuStreamSynchronize(ctypes.c_void_p(stream))
    # A thread with no context has no default stream to wait for.
    if status not in (0, _CUDA_ERROR_INVALID_CONTEXT):
        raise RuntimeError(f"cannot synchronize the stream {stream:#x}: CUDA error {status}")
