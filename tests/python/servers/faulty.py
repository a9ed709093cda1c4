"""An HTTP/1.1 server that goes wrong as a test tells it to."""

import itertools
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.client import responses

from .messages import Request
from .process import HOST
from .store import Store

LARGEST_PIECE = 256 << 10
PIECE_SECONDS = 0.002
IDLE_SECONDS = 0.05


class Pacer:
    def __init__(self):
        self.lock = threading.Lock()
        self.due = 0

    def book(self, size, rate):
        """The time at which `size` more bytes may go."""
        with self.lock:
            # A sender that woke late catches up, but a pause earns no burst.
            if time.monotonic() - self.due > IDLE_SECONDS:
                self.due = time.monotonic()
            self.due += size / rate
            return self.due


def read_head(stream, connection_number):
    """None if the client hangs up first."""
    lines = []
    while (line := stream.readline()) != b"\r\n":
        if not line:
            return None
        lines.append(line.decode(errors="surrogateescape"))
    method, target, _ = lines[0].split(" ")
    fields = (line.partition(":") for line in lines[1:])
    headers = {name.lower(): value.strip() for name, _, value in fields}
    return Request(method, target, headers, connection_number)


def format_head(reply):
    headers = dict(reply.headers)
    if reply.chunked:
        headers.pop("Content-Length", None)
        headers["Transfer-Encoding"] = "chunked"
    lines = [f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")


class Faulty:
    """Serves `objects`, whose paths begin with a slash, and records each request in `log`.

    `fault(request, reply)` may change a reply before it is sent. It runs on the connection's
    thread, and what it raises is raised again on exit. `total_rate` limits the bytes a second of
    all bodies together. With `certificates`, a folder from make_certificates, it speaks TLS.
    """

    def __init__(self, port=0, certificates=None):
        self.port = port
        self.tls = None
        if certificates:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        self.store = Store()
        self.objects = self.store.objects
        self.uploads = self.store.uploads
        self.log = []
        self.fault = None
        self.total_rate = None
        self.total_pacer = Pacer()
        self.stopping = threading.Event()
        self.threads = {}
        self.errors = []

    def __enter__(self):
        self.listener = socket.create_server((HOST, self.port), backlog=2048)
        self.address = f"{HOST}:{self.listener.getsockname()[1]}"
        self.url = self.store.url = f"{'https' if self.tls else 'http'}://{self.address}"
        self.acceptor = threading.Thread(target=self.accept, daemon=True)
        self.acceptor.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()
        for connection in self.threads:
            with suppress(OSError):
                # An SSLSocket's own method would drop the TLS state under the thread that uses it.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        # A fault function may be waiting for something that a failed test never did.
        deadline = time.monotonic() + 2
        for thread in self.threads.values():
            thread.join(deadline - time.monotonic())
        if self.errors:
            raise self.errors[0]

    def accept(self):
        for number in itertools.count(1):
            try:
                connection, _ = self.listener.accept()
            except OSError as error:
                if not self.stopping.is_set():
                    self.errors.append(error)
                return
            if self.tls:
                connection = self.tls.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            thread = threading.Thread(target=self.serve, args=(connection, number), daemon=True)
            self.threads[connection] = thread
            thread.start()

    def serve(self, connection, number):
        hang_ups = ConnectionError, ssl.SSLError
        try:
            with connection, connection.makefile("rb") as stream, suppress(*hang_ups):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while request := read_head(stream, number):
                    self.log.append(request)
                    if not self.exchange(connection, stream, request):
                        break
        except Exception as error:
            self.errors.append(error)

    def exchange(self, connection, stream, request):
        """Whether the connection can take another request."""
        assert "transfer-encoding" not in request.headers, "S3 needs a Content-Length"
        if request.headers.get("expect", "").lower() == "100-continue":
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        size = int(request.headers.get("content-length", 0))
        request.body = stream.read(size)
        if len(request.body) < size:
            return False
        reply = self.store.answer(request)
        if fault := self.fault:
            fault(request, reply)
        if reply.effect:
            reply.effect()
        if self.stopping.wait(reply.delay) or reply.hang_up:
            return False
        if reply.raw is not None:
            for piece in itertools.takewhile(lambda _: not self.stopping.is_set(), reply.raw):
                connection.sendall(piece)
            return False
        connection.sendall(format_head(reply))
        if request.method != "HEAD" and not self.send_body(connection, reply):
            return False
        has_known_end = reply.chunked or "Content-Length" in reply.headers
        closing = "close" in (request.headers.get("connection"), reply.headers.get("Connection"))
        return has_known_end and not closing

    def send_body(self, connection, reply):
        """Whether it came to a proper end."""
        ends = len(reply.body), reply.cut_after, reply.stall_after
        end = min(size for size in ends if size is not None)
        own_pacer = Pacer()
        sent = 0
        while sent < end:
            limits = (own_pacer, reply.rate), (self.total_pacer, self.total_rate)
            limits = [(pacer, rate) for pacer, rate in limits if rate]
            paced_sizes = (int(rate * PIECE_SECONDS) + 1 for _, rate in limits)
            size = min(end - sent, LARGEST_PIECE, *paced_sizes)
            due = max((pacer.book(size, rate) for pacer, rate in limits), default=0)
            if self.stopping.wait(due - time.monotonic()):
                return False
            piece = reply.body[sent : sent + size]
            connection.sendall(b"%x\r\n%b\r\n" % (size, piece) if reply.chunked else piece)
            sent += size
        if end == reply.stall_after:
            self.stopping.wait()
        if end in (reply.cut_after, reply.stall_after):
            return False
        if reply.chunked:
            connection.sendall(b"0\r\n\r\n")
        return True
