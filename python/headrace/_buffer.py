"""Memory that Headrace allocates."""

from typing import Any

from headrace import _native
from headrace._memory import device_name
from headrace._report import Report
from headrace._sharing import cuda_array_interface, dlpack_device, wants_versioned_dlpack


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
        return cuda_array_interface(self._ordinal, self.address, self.nbytes, "|u1")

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
        is_versioned = wants_versioned_dlpack(self._ordinal, max_version, dl_device, copy)
        return _native.export_dlpack(self, is_versioned)


class Chunk(Buffer):
    """A part of a file, from File.chunks."""

    offset: int
    """Where it starts in the file."""
