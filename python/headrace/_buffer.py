"""Memory that Headrace allocates."""

from typing import Any

from headrace import _native
from headrace._memory import device_name
from headrace._report import Report

_DLPACK_CPU = 1
_DLPACK_CUDA = 2


class Buffer(_native.Allocation):
    """Bytes on the host or a GPU, which arrays can share without a copy.

    It offers DLPack, and the buffer protocol or the CUDA array interface. The memory is freed when
    the last array that uses it is gone.
    """

    report: Report
    """How it was filled."""

    @property
    def device(self) -> str:
        """Where it is: "cpu" or "cuda:N"."""
        return device_name(self._ordinal)

    def __len__(self) -> int:
        return self.nbytes

    def __repr__(self) -> str:
        return f"<headrace.Buffer of {self.nbytes} bytes on {self.device}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._ordinal < 0:
            raise AttributeError("a buffer on the host has no __cuda_array_interface__")
        return {
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (self.address if self.nbytes else 0, False),
            "strides": None,
            "stream": None,
            "version": 3,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._ordinal < 0 else (_DLPACK_CUDA, self._ordinal)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # A completed read is visible to every stream, so there is nothing to order.
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"the buffer can only be shared where it is, on {self.device}")
        return _native.export_dlpack(self, max_version is not None and max_version[0] >= 1)


class Chunk(Buffer):
    """A part of a file, from File.chunks."""

    offset: int
    """Where it starts in the file."""
