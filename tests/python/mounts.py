"""Mounts tests/double/fuse, a file system with the delays and limits of remote ones."""

import subprocess
import time
from pathlib import Path

import driver

PROGRAM = driver.DOUBLE / "fuse_double"


class CannotMount(Exception):
    pass


class Mount:
    """Shows the folder `backing` at `path`, both new and inside `folder`.

    The options are those of `struct options` in fuse_double.h, such as `latency_us=2000`,
    `rename_errno=errno.ENOSYS` or `sequential=True, overwrite=True`.
    """

    def __init__(self, folder, program=PROGRAM, **options):
        if not Path(program).exists():
            raise CannotMount("fuse_double is not built: it needs libfuse 3.12")
        self.backing, self.path = folder.resolve() / "backing", folder.resolve() / "mounted"
        self.backing.mkdir(parents=True)
        self.path.mkdir()
        flags = [f"-o{name}={value:d}" for name, value in options.items()]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = subprocess.Popen(
            [program, self.backing, self.path, *flags], text=True, **pipes
        )
        if self._process.stdout.readline() != "mounted\n":
            errors = self._process.communicate()[1].strip()
            if self._process.returncode == 1:
                raise CannotMount(f"FUSE cannot be mounted here: {errors}")
            raise ValueError(errors)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=60)

    def _ask(self, command):
        print(command, file=self._process.stdin, flush=True)
        return [int(word) for word in self._process.stdout.readline().split()]

    def freeze(self):
        """Holds each read, write, fsync and fallocate until `thaw`."""
        self._ask("freeze")

    def thaw(self):
        self._ask("thaw")

    def await_held(self, count=1):
        """Returns once the freeze holds that many requests."""
        deadline = time.monotonic() + 30
        while (held := self._ask("held")[0]) < count:
            assert time.monotonic() < deadline, f"{held} of {count} requests arrived"
            time.sleep(0.002)

    def reads(self):
        """The size of each read request since the last call, rounded up to 4 KiB."""
        return self._ask("reads")

    def requests(self):
        """How many requests of any kind have had to wait for the mount since the last call."""
        return self._ask("requests")[0]

    def restarts(self):
        """How often since the last call the reads jumped too far for one download to go on."""
        return self._ask("restarts")[0]
