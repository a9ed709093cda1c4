"""Models with random bf16 weights, as the stock libraries save them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers


def _llama(shrink: int, layers: int, words: int) -> Any:
    return transformers.LlamaConfig(
        vocab_size=words // shrink,
        hidden_size=4096 // shrink,
        intermediate_size=14336 // shrink,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )


def _experts(shrink: int) -> Any:
    """Six layers of Qwen3-30B-A3B."""
    return transformers.Qwen3MoeConfig(
        vocab_size=32000 // shrink,
        hidden_size=2048 // shrink,
        moe_intermediate_size=768 // shrink,
        num_hidden_layers=6,
        num_experts=128,
    )


def _make(config: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _flux(shrink: int) -> Any:
    """A quarter of FLUX.1's blocks."""
    import diffusers

    kind: Any = diffusers.FluxTransformer2DModel
    model = kind(num_layers=5, num_single_layers=10, num_attention_heads=max(24 // shrink, 1))
    return torch.nn.Module.to(model, torch.bfloat16)


_WRITERS: dict[str, Callable[[Path, int], object]] = {
    # Llama-3-8B, in shards as it is published.
    "dense": lambda path, shrink: _make(_llama(shrink, 32, 128256)).save_pretrained(
        path, max_shard_size=5 * 10**9 // shrink**2
    ),
    "experts": lambda path, shrink: _make(_experts(shrink)).save_pretrained(path),
    "flux": lambda path, shrink: _flux(shrink).save_pretrained(path),
    "layers": lambda path, shrink: _make(_llama(shrink, 10, 2048)).save_pretrained(path),
    "layers.pt": lambda path, shrink: torch.save(
        _make(_llama(shrink, 10, 2048)).state_dict(), path
    ),
}


def files_of(path: Path) -> list[Path]:
    return sorted(path.glob("*.safetensors")) if path.is_dir() else [path]


def write(path: Path, device: str, shrink: int) -> None:
    """The model that the path's last part names. It is synced, so no writing slows a load."""
    torch.manual_seed(0)
    with torch.device(device):
        _WRITERS[path.name](path, shrink)
    for file in files_of(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
