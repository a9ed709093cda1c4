"""The base class of codecs that run on a GPU. It needs the package numcodecs."""

import abc
from typing import Any

from numcodecs.abc import Codec  # type: ignore[import-untyped,import-not-found,unused-ignore]

BufferLike = Any


class CudaCodec(Codec):  # type: ignore[misc,unused-ignore]
    """A codec whose buffers may be on the host or a GPU."""

    @abc.abstractmethod
    def encode(self, buf: BufferLike) -> Any:
        """Return the encoded bytes as a CuPy array."""

    @abc.abstractmethod
    def decode(self, buf: BufferLike, out: BufferLike | None = None) -> BufferLike:
        """Return the decoded bytes: in `out`, or else in the kind of memory that `buf` is in."""
