"""What the servers that run as a child process share."""

import socket
import subprocess
import time
from contextlib import ExitStack

HOST = "127.0.0.1"
START_SECONDS = 90


class ProcessServer:
    """A subclass has `start`. What that acquires through the methods here is released on exit."""

    def __enter__(self):
        with ExitStack() as self.cleanup:
            self.start()
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def reserve_port(self):
        """Held bound but not listening, so the child can listen and nobody else is given it."""
        holder = self.cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return holder.getsockname()[1]

    def launch(self, command, folder, variables=None):
        self.output = folder / "output.log"
        with self.output.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        # None of them has children or anything to save.
        self.cleanup.callback(self.process.wait)
        self.cleanup.callback(self.process.kill)

    def wait_until_works(self, attempt):
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                return attempt()
            except OSError as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    output = self.output.read_text(errors="replace")[-4000:]
                    raise RuntimeError(f"{self.process.args} did not start:\n{output}") from error
                time.sleep(0.02)

    def wait_for_port(self, port):
        self.wait_until_works(lambda: socket.create_connection((HOST, port)).close())
