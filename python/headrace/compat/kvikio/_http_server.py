"""The server behind LocalHttpServer."""

import contextlib
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class FileHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The base class prints each request."""


class RangeHandler(FileHandler):
    def do_GET(self) -> None:
        asked = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", self.headers.get("Range", ""))
        path = Path(self.translate_path(self.path))
        if asked is None or not path.is_file():
            super().do_GET()
            return
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            first, last, suffix = asked.groups()
            start = max(status.st_size - int(suffix), 0) if suffix else int(first)
            span = range(status.st_size)[start : int(last) + 1 if last else None]
            has_bytes = len(span) > 0
            self.send_response(
                HTTPStatus.PARTIAL_CONTENT
                if has_bytes
                else HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            )
            sent = f"{span[0]}-{span[-1]}" if has_bytes else "*"
            self.send_header("Content-Range", f"bytes {sent}/{status.st_size}")
            self.send_header("Content-Length", str(len(span)))
            self.send_header("Last-Modified", self.date_time_string(status.st_mtime))
            self.end_headers()
            if has_bytes:
                self.connection.sendfile(file, start, len(span))


class Server(ThreadingHTTPServer):
    """It serves from its making. A thread rather than a process, as a fork is unsafe under CUDA."""

    # A large read opens hundreds of connections at once.
    request_queue_size = 1024

    def __init__(self, handler: Callable[..., Any], lifetime: float) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self._deadline = time.monotonic() + lifetime
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._deadline = 0
        # This wakes the thread, unless it has closed the socket already.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client hangs up when it has had enough of a reply that ignores its range.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def _serve(self) -> None:
        with self:
            while (left := self._deadline - time.monotonic()) > 0:
                self.timeout = min(left, 3600)
                self.handle_request()
