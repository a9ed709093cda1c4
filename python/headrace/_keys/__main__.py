"""Answers one request for the `headrace` command. cli/keys.c has the other end.

The arguments are the service, the name and the region, of which the last two may be empty. It
writes to descriptor 3, a socket: an empty field at once, and then those of an Answer. Each field
ends in a zero.
"""

import os
import sys
import threading
from pathlib import Path

_CHANNEL = 3


def _end_with_the_command() -> None:
    try:
        os.read(_CHANNEL, 1)
    finally:
        os._exit(1)


def main() -> None:
    # `pip install --target` puts the package and botocore where no Python looks by itself.
    sys.path.append(str(Path(__file__).parents[2]))
    from headrace import _keys

    os.set_inheritable(_CHANNEL, False)
    os.write(_CHANNEL, b"\0")
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    service, name, region = sys.argv[1:]
    answer = _keys.provide(service, os.fsencode(name) or None, os.fsencode(region) or None)
    with open(_CHANNEL, "wb", closefd=False) as channel:
        for field in answer:
            channel.write(b"%d\0" % field if isinstance(field, int) else field + b"\0")
    # The command waits, and there is nothing to tidy up.
    os._exit(0)


if __name__ == "__main__":
    main()
