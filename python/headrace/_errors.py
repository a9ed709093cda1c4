"""The exceptions, and their making from the C library's errors."""

import concurrent.futures
import errno
import importlib
import io

# The values of hr_error_kind.
_SYSTEM = 1
_ARGUMENT = 2
_FORMAT = 5


class Error(RuntimeError):
    """CUDA failed, or the settings demand a route that cannot be taken."""

    __module__ = "headrace"


class FormatError(ValueError):
    """A file is not what its format requires. The message names the file and the fault."""

    __module__ = "headrace"


class CancelledError(OSError, concurrent.futures.CancelledError):
    """The request was cancelled. Its errno is ECANCELED."""

    __module__ = "headrace"


class Declined(Exception):
    """The call is left to the stock library, and nothing has changed. The message says why."""


def join_stock_error() -> None:
    """Make FormatError a subclass of the safetensors package's exception, if that is installed.

    The base is added late, so that only the users of checkpoints pay for that import.
    """
    try:
        stock = importlib.import_module("safetensors").SafetensorError
    except (ImportError, AttributeError):
        return
    if not issubclass(FormatError, stock):
        FormatError.__bases__ += (stock,)


def from_native(
    kind: int, code: int, message: str, cause: str, operation: str, path: str | bytes | int | None
) -> Exception:
    if kind == _ARGUMENT:
        return ValueError(message)
    if kind == _FORMAT:
        return FormatError(message)
    if kind != _SYSTEM:
        return Error(message)
    exception: type[OSError] = OSError
    if code == errno.ECANCELED:
        exception = CancelledError
    elif code == errno.EBADF and operation != "open":
        exception = io.UnsupportedOperation
    return exception(code, f"cannot {operation}: {cause}", path)
