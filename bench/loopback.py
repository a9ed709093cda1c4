"""Builds and runs the loopback server of server/, and checks what was uploaded to it."""

import base64
import contextlib
import hashlib
import itertools
import json
import math
import os
import resource
import subprocess
import urllib.request
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

BUCKET = "bench"
REGION = "us-east-1"
_AUTHORITY = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
_CHAIN = {
    "root": _AUTHORITY,
    "intermediate": _AUTHORITY,
    "leaf": ("basicConstraints=CA:FALSE", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
}


@dataclass(frozen=True)
class Link:
    """Rates are in MB/s, and 0 is no limit."""

    delay_ms: float = 0
    connection_rate: float = 0
    total_rate: float = 0
    delays_handshakes: bool = False

    def least_seconds(self, size: int, connections: int, request_size: int) -> float:
        """What the delay and the limit of each connection alone cost a read."""
        waiting = math.ceil(size / request_size) * self.delay_ms / 1e3
        sending = size / (self.connection_rate * 1e6) if self.connection_rate else 0
        return (waiting + sending) / connections

    def options(self) -> list[str]:
        limits = [f"-d{self.delay_ms}", f"-c{self.connection_rate}", f"-t{self.total_rate}"]
        return limits + ["-r"] * self.delays_handshakes


def make_certificates(folder: Path) -> None:
    """An RSA-2048 chain, as S3 has: server.pem for the server, and root.pem to be trusted."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")
    issuer: list[str] = []
    for name, extensions in _CHAIN.items():
        command = ["openssl", "req", "-x509", "-config", "empty.cnf", "-newkey", "rsa:2048"]
        command += ["-nodes", "-days", "365", "-subj", f"/CN=Headrace benchmark {name}", *issuer]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        issuer = ["-CA", f"{name}.pem", "-CAkey", f"{name}.key"]
    parts = ("leaf.key", "leaf.pem", "intermediate.pem")
    (folder / "server.pem").write_text("".join((folder / part).read_text() for part in parts))
    for name in _CHAIN:  # so that the root, which clients trust, can sign nothing more
        (folder / f"{name}.key").unlink()


def trust(root: Path, bundle: Path, folder: Path) -> None:
    """Makes this process and its children trust the bundle's certificates and the root."""
    trusted = folder.absolute() / "trusted.pem"
    trusted.write_bytes(bundle.read_bytes() + root.read_bytes())
    for name in ("AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        os.environ[name] = str(trusted)


def _checksum(header: str, pieces: Sequence[Any]) -> str:
    name = header.rpartition("-")[2]
    if name.startswith("crc"):
        update: Any = zlib.crc32
        if name != "crc32":
            from awscrt import checksums

            update = getattr(checksums, name)
        value = 0
        for piece in pieces:
            value = update(piece.data, value)
        digest = value.to_bytes(8 if "64" in name else 4, "big")
    else:
        (piece,) = pieces
        digest = hashlib.new(name, piece.data).digest()
    return base64.b64encode(digest).decode()


class Upload:
    """An object in the server's memory, until its key is written again or deleted."""

    def __init__(self, description: dict[str, Any]) -> None:
        memory = np.memmap(description["memory"], mode="r")
        parts = description["parts"]
        self.pieces = [memory[part["offset"] :][: part["size"]] for part in parts]
        self.checksums = [(description, self.pieces)] if description["header"] else []
        self.is_covered = bool(self.checksums) or all(part["header"] for part in parts)
        self.checksums += [
            (part, [piece])
            for part, piece in zip(parts, self.pieces, strict=True)
            if part["header"]
        ]

    def check(self, expected: Any, who: str, start: int = 0) -> str:
        """Checks the checksums, and the bytes from `start` on. Returns the checksums' names."""
        sizes = [len(piece) for piece in self.pieces]

        def has_right_bytes(piece: Any, at: int) -> bool:
            piece, at = piece[max(-at, 0) :], max(at, 0)
            return np.array_equal(piece, expected[at : at + len(piece)])

        def is_right(sent: dict[str, str], pieces: Sequence[Any]) -> bool:
            return _checksum(sent["header"], pieces) == sent["value"]

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            sums = [pool.submit(is_right, *checksum) for checksum in self.checksums]
            offsets = itertools.accumulate(sizes, initial=-start)
            is_whole = sum(sizes) == start + len(expected)
            if not is_whole or not all(pool.map(has_right_bytes, self.pieces, offsets)):
                raise SystemExit(f"{who} sent wrong bytes")
            if not self.is_covered or not all(check.result() for check in sums):
                raise SystemExit(f"{who} sent a wrong checksum, or none")
        names = {sent["header"].rpartition("-")[2].upper() for sent, _ in self.checksums}
        return ", ".join(sorted(names))


class Server:
    def __init__(self, process: subprocess.Popen[str], scheme: str) -> None:
        assert process.stdin
        assert process.stdout
        self._questions, self._answers = process.stdin, process.stdout
        port = self._answers.readline()
        if not port:
            raise SystemExit("the server did not start")
        self.endpoint = f"{scheme}://127.0.0.1:{int(port)}"

    def url(self, key: str) -> str:
        return f"{self.endpoint}/{BUCKET}/{key}"

    def aws_variables(self) -> dict[str, str]:
        """With these an S3 client talks to this server, and looks for keys nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "unchecked",
            "AWS_SECRET_ACCESS_KEY": "unchecked",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        }

    def _ask(self, question: str) -> Any:
        print(question, file=self._questions, flush=True)
        return json.loads(self._answers.readline())

    @contextlib.contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        """What it yields has, after the block: connections, resumed (TLS sessions), requests,
        sent and received (bytes of bodies), and cpu_seconds."""
        counts: Counter[str] = Counter()
        counts.subtract(self._ask(""))
        yield counts
        counts.update(self._ask(""))

    def delete(self, key: str) -> None:
        urllib.request.urlopen(urllib.request.Request(self.url(key), method="DELETE")).close()

    def upload(self, key: str) -> Upload:
        description = self._ask(key)
        if not description:
            raise SystemExit(f"{key} was not uploaded")
        return Upload(description)


class Servers:
    def __init__(self, folder: Path, program: Path | None = None) -> None:
        """Builds the program in the folder, unless it is given."""
        self.program = (program or folder / "server").absolute()
        if not program:
            sources = sorted(Path(__file__).with_name("server").glob("*.c"))
            flags = ["-std=c17", "-D_GNU_SOURCE", "-O2", "-pthread"]
            command: list[str | Path] = [
                "cc",
                *flags,
                *sources,
                "-o",
                self.program,
                "-lssl",
                "-lcrypto",
            ]
            subprocess.run(command, check=True)
        # The contestants' idle connections together can pass the usual limit of 1024.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"

    @contextlib.contextmanager
    def start(
        self, folder: Path, link: Link, *options: str, certificates: Path | None = None
    ) -> Iterator[Server]:
        """Serves the files that the folder has now. server/main.c lists the options."""
        tls = [f"-s{certificates / 'server.pem'}"] if certificates else []
        with subprocess.Popen(
            [self.program, *link.options(), *tls, *options, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield Server(process, "https" if tls else "http")

    @contextlib.contextmanager
    def serve(self, path: Path, link: Link) -> Iterator[str]:
        """Yields the URL."""
        with self.start(path.parent, link) as server:
            yield server.url(path.name)
