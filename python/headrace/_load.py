"""Loading a file into new memory."""

import errno

from headrace._buffer import Buffer
from headrace._errors import Error
from headrace._file import File, Source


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
