"""Feeds PyTorch from many small files, a batch at a time, straight into GPU memory.

Usage: data_loader.py [COUNT]. It makes that many raw images in a temporary folder.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

import headrace

SHAPE = (3, 64, 64)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class RawImages(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitems__(self, indices: list[int]) -> tuple[list[int], torch.Tensor]:
        """One call reads the whole batch, on Headrace's threads, so the loader needs no workers."""
        batch = torch.empty((len(indices), *SHAPE), dtype=torch.uint8, device=DEVICE)
        headrace.read_files([self.paths[index] for index in indices], batch)
        return indices, batch


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 4096
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.rgb") for index in range(count)]
        for path in paths:
            path.write_bytes(os.urandom(torch.Size(SHAPE).numel()))
        loader = DataLoader(RawImages(paths), 256, shuffle=True, collate_fn=lambda batch: batch)
        for indices, batch in loader:
            expected = b"".join(paths[index].read_bytes() for index in indices)
            assert batch.cpu().numpy().tobytes() == expected
        print(f"{count} images reached {DEVICE} in {len(loader)} batches, all as on the disk")


if __name__ == "__main__":
    main()
