"""Registering streams, which Headrace has no need of."""

from ._arguments import to_unsigned


def stream_register(raw_stream: int, flags: int) -> None:
    """Check the arguments, and do nothing else."""
    to_unsigned(raw_stream, "raw_stream")
    to_unsigned(flags, "flags", 32)


def stream_deregister(raw_stream: int) -> None:
    """Check the argument, and do nothing else."""
    to_unsigned(raw_stream, "raw_stream")
