"""A PyTorch program on cuFile. For each line of input it loads a file, as kvikio_read.py does."""

import os
import sys
import time
from pathlib import Path

import torch

path = Path(sys.argv[1])
tensor = torch.empty(path.stat().st_size // 8, dtype=torch.int64, device="cuda")
for _ in sys.stdin:
    tensor.fill_(-1)
    torch.cuda.synchronize()
    start = time.perf_counter()
    file = torch.cuda.gds.GdsFile(str(path), os.O_RDONLY)
    file.load_storage(tensor.untyped_storage())  # type: ignore[arg-type]
    del file
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    weights = torch.arange(1, 2 * tensor.numel(), 2, device="cuda")
    print(seconds, int((tensor * weights).sum()), flush=True)
