"""The contestants that upload a file's bytes, and the checking of what the server got."""

import io
import json
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cloud_trials import Space
from loopback import BUCKET, REGION, Server
from rig import MIB

Send = Callable[[], object]

_KEY = "upload.safetensors"
_URL = f"s3://{BUCKET}/{_KEY}"
_TENSORS = 64


def _read(source: Path, device: str) -> torch.Tensor:
    return torch.from_numpy(np.fromfile(source, "u1")).to(device)


def headrace_write(source: Path, device: str, checksum: str | None = None) -> Send:
    """By default it sends an MD5 to this server, though a CRC32 to AWS's own hosts."""
    import headrace

    data = _read(source, device)
    headers = {"x-amz-checksum-algorithm": checksum} if checksum else None

    def send() -> None:
        with headrace.open(_URL, "w", headers=headers) as file:
            file.write(data, 0)

    return send


def headrace_save_file(source: Path, device: str) -> Send:
    from headrace import safetensors

    pieces = _read(source, device).chunk(_TENSORS)
    tensors = {f"{number:02}": piece.clone() for number, piece in enumerate(pieces)}
    return lambda: safetensors.save_file(tensors, _URL)


def crt_upload(source: Path, from_memory: bool) -> Send:
    """The transfer manager that boto3 makes for preferred_transfer_client="crt".

    boto3 itself gives it no certificates to trust and no throughput to aim at, and may ask a
    metadata service which machine it is on. The defaults here are what it then uses.
    """
    import botocore.session
    from boto3.s3.transfer import TransferConfig
    from s3transfer import crt

    session = botocore.session.Session()
    keys = crt.BotocoreCRTCredentialsWrapper(session.get_credentials())
    client = crt.create_s3_crt_client(
        REGION,
        keys.to_crt_credentials_provider(),
        target_throughput=float(os.environ.get("CRT_GBPS", "10")) * 1e9 / 8,
        verify=os.environ["AWS_CA_BUNDLE"],
    )
    place = {"region_name": REGION, "endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    part_mib = os.environ.get("CRT_PART_MIB")
    config = TransferConfig(**({"multipart_chunksize": int(part_mib) * MIB} if part_mib else {}))
    manager = crt.CRTTransferManager(
        client, crt.BotocoreCRTRequestSerializer(session, place), config=config
    )
    data = source.read_bytes() if from_memory else b""

    def send() -> None:
        extra = {"ChecksumAlgorithm": os.environ.get("CRT_CHECKSUM", "CRC32")}
        manager.upload(
            io.BytesIO(data) if from_memory else str(source), BUCKET, _KEY, extra
        ).result()

    return send


def _crt(gbps: int, part_mib: int) -> dict[str, object]:
    return {
        "CRT_GBPS": gbps,
        "CRT_PART_MIB": part_mib,
        "CRT_CHECKSUM": "CRC32",
        "AWS_CRT_S3_MAX_PARTS_PENDING_READ": 16,
    }


CRT_SPACE = Space(
    starts=[{}, _crt(50, 16), _crt(100, 8)],
    steps={
        "CRT_GBPS": (10, 25, 50, 100, 200),
        "CRT_PART_MIB": (5, 8, 16, 32, 64),
        "CRT_CHECKSUM": ("CRC32", "CRC64NVME"),
        "AWS_CRT_S3_MAX_PARTS_PENDING_READ": (5, 16, 64),
    },
)


def _header_size(first_piece: Any, data_size: int) -> int:
    """Checks that the tensors of headrace_save_file lie in their order."""
    (length,) = struct.unpack("<Q", first_piece[:8])
    entries = json.loads(first_piece[8 : 8 + length].tobytes())
    step = data_size // _TENSORS
    for number in range(_TENSORS):
        offsets = [number * step, (number + 1) * step]
        if entries[f"{number:02}"] != {"dtype": "U8", "shape": [step], "data_offsets": offsets}:
            raise SystemExit("save_file wrote a wrong header")
    return int(8 + length)


def check_and_delete(server: Server, expected: Any, who: str, has_header: bool) -> str:
    """Returns the names of the checksums."""
    upload = server.upload(_KEY)
    start = _header_size(upload.pieces[0], len(expected)) if has_header else 0
    checksums = upload.check(expected, who, start)
    server.delete(_KEY)
    return checksums
