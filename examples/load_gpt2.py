"""Loads GPT-2 into a transformers model, and checks its logits against the stock loader's.

Usage: load_gpt2.py [--random]. It takes openai-community/gpt2 from the Hugging Face cache, and
downloads it if need be. With --random it makes a randomly initialised copy instead.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import GPT2Config, GPT2LMHeadModel

from headrace import safetensors

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GPT2: Any = GPT2LMHeadModel


def load_with_headrace(folder: Path) -> Any:
    with torch.device("meta"):
        model = GPT2(GPT2Config.from_pretrained(folder))
    # The published file has the names of the inner model, and old buffers that it no longer uses.
    with safetensors.safe_open(folder, "torch") as file:
        is_whole_model = "transformer.wte.weight" in file.offset_keys()
    target = model if is_whole_model else model.transformer
    # This gives the model its memory. to_empty() would leave buffers that no file holds unset.
    result = safetensors.load_into(target, folder, strict=False, progress=True, device=DEVICE)
    if result.missing_keys:
        sys.exit(f"the checkpoint lacks {result.missing_keys}")
    model.tie_weights()  # the head is outside the inner model
    report = result.report
    print(f"{report.nbytes / 1e6:.0f} MB to {DEVICE} in {report.seconds:.3f} s: {report.routes}")
    return model.eval()


def compare(folder: Path) -> None:
    ours = load_with_headrace(folder)
    theirs = GPT2.from_pretrained(folder).to(DEVICE).eval()
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262]], device=DEVICE)
    with torch.no_grad():
        if not torch.equal(ours(tokens).logits, theirs(tokens).logits):
            sys.exit("the logits differ")
    print("the logits are identical")


def main() -> None:
    if sys.argv[1:] != ["--random"]:
        wanted = ["config.json", "model.safetensors"]
        compare(Path(snapshot_download("openai-community/gpt2", allow_patterns=wanted)))
        return
    with tempfile.TemporaryDirectory() as folder:
        GPT2(GPT2Config()).save_pretrained(folder, max_shard_size="200MB")
        compare(Path(folder))


if __name__ == "__main__":
    main()
