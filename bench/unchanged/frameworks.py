"""A PyTorch program. Each line of its input names a call and files, and it prints how that went."""

import gc
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
import transformers

DEVICE = sys.argv[1]
ON_GPU = DEVICE != "cpu"
_PIECE = 1 << 25


def from_pretrained(path: str, dtype: Any = "auto") -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=dtype, device_map=DEVICE)


def with_diffusers(path: str) -> Any:
    import diffusers

    kind: Any = diffusers.FluxTransformer2DModel
    return kind.from_pretrained(path, torch_dtype=torch.bfloat16, device_map=DEVICE)


def get_each(path: str) -> dict[str, torch.Tensor]:
    with safetensors.safe_open(path, "pt", DEVICE) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


LOADS: dict[str, Callable[[str], Any]] = {
    "from_pretrained": from_pretrained,
    "from_pretrained with a cast": lambda path: from_pretrained(path, torch.float16),
    "diffusers": with_diffusers,
    "torch.load": lambda path: torch.load(path, map_location=DEVICE),
    "load_file": lambda path: safetensors.torch.load_file(path, DEVICE),
    "get_tensor": get_each,
}
SAVES: dict[str, Callable[[Any, str], object]] = {
    "torch.save": lambda model, path: torch.save(model.state_dict(), path),
    "save_pretrained": lambda model, path: model.save_pretrained(path),
}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    finish: Callable[[], None] = torch.cuda.synchronize if ON_GPU else lambda: None
    finish()
    start = time.perf_counter()
    result = work()
    finish()
    return result, time.perf_counter() - start


def checksum_and_spoil(tensors: dict[str, torch.Tensor]) -> int:
    """Spoiling keeps the next load from finding the right bytes in reused memory."""
    factors = torch.arange(1, 2 * _PIECE, 2, device=DEVICE)
    total = torch.zeros((), dtype=torch.int64, device=DEVICE)
    for name in sorted(tensors):
        for piece in tensors[name].view(-1).view(torch.int16).split(_PIECE):  # type: ignore[no-untyped-call]
            total = 31 * total + (piece * factors[: len(piece)]).sum()
    for tensor in tensors.values():
        tensor.zero_()
    return int(total)


def answer(call: str, source: str, target: str) -> dict[str, float]:
    if call in SAVES:
        model = from_pretrained(source)
        return {"seconds": timed(lambda: SAVES[call](model, target))[1]}
    loaded, seconds = timed(lambda: LOADS[call](source))
    peak = torch.cuda.max_memory_reserved() if ON_GPU else 0
    tensors = loaded if isinstance(loaded, dict) else loaded.state_dict()
    return {"seconds": seconds, "peak": peak, "checksum": checksum_and_spoil(tensors)}


torch.zeros(1, device=DEVICE)
for line in sys.stdin:
    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    print(json.dumps(answer(*json.loads(line))), flush=True)
