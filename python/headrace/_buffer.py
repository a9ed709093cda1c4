"""Loading a file into new memory."""

import errno
from typing import Any

from headrace import _native
from headrace._errors import Error
from headrace._file import File, Report, Source
from headrace._memory import device_name

_DLPACK_CPU = 1
_DLPACK_CUDA = 2


class Buffer(_native.Allocation):
    """Bytes on the host or a GPU, which arrays can share without a copy.

    It offers DLPack, and the buffer protocol or the CUDA array interface. The memory is freed when
    the last array that uses it is gone.
    """

    report: Report
    """How `load` filled it."""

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


def load(source: Source, device: object = None) -> Buffer:
    """Read a whole file into a new buffer, which the caller owns.

    `device` is "cuda", "cuda:N" or "cpu", or a torch.device. Left out, it is the current GPU, or
    the host where there is none. Thread-safe. Raises what File.read_into does.
    """
    with File(source) as file:
        size = file.size
        try:
            buffer = Buffer(size, None if device is None else str(device))
        except (Error, ValueError) as error:
            raise type(error)(f"cannot load {file.name!r}: {error}") from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, file.name) from None
        buffer.report = file.read_into(buffer)
        if buffer.report.nbytes != size:
            raise OSError(errno.ENODATA, "cannot load: the file was shortened", file.name)
        return buffer
