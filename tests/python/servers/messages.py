"""The requests and replies of the faulty server, as a fault function sees them."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    connection: int
    body: bytes = field(default=b"", repr=False)

    def __post_init__(self):
        path, _, query = self.target.partition("?")
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.range = parse_range(self.headers.get("range", ""))


def parse_range(header):
    """The bounds of a slice: (start, end), or (start, None) and (-count, None) for open forms."""
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", header):
        return int(match[1]), int(match[2]) + 1 if match[2] else None
    if match := re.fullmatch(r"bytes=(-[1-9]\d*)", header):
        return int(match[1]), None
    return None


# With slots, a misspelt fault is an error instead of a test that passes.
@dataclass(slots=True)
class Reply:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)
    effect: object = None  # The function that carries out a write.
    delay: float = 0  # Seconds before the headers.
    cut_after: int | None = None  # Bytes of body before the connection closes.
    stall_after: int | None = None  # Bytes of body before it goes silent.
    rate: float | None = None  # Bytes a second.
    hang_up: bool = False
    chunked: bool = False
    raw: object = None  # Pieces of bytes to send in place of all that.

    def __post_init__(self):
        self.headers["Content-Length"] = str(len(self.body))

    def refuse(self, status, body=b"", **headers):
        """Answers this instead, and cancels a write. `Retry_After=1` gives `Retry-After: 1`."""
        self.status, self.body, self.effect = status, body, None
        self.headers = {"Content-Length": str(len(body))}
        self.headers |= {name.replace("_", "-"): str(value) for name, value in headers.items()}
