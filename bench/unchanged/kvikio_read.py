"""A KvikIO program. For each line of input it reads a file, and prints the seconds and a sum."""

import sys
import time
from pathlib import Path

import cupy
import kvikio

path = Path(sys.argv[1])
array = cupy.empty(path.stat().st_size // 8, "int64")
for _ in sys.stdin:
    array.fill(-1)
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    with kvikio.CuFile(path) as file:
        file.read(array)
    cupy.cuda.Device().synchronize()
    seconds = time.perf_counter() - start
    print(seconds, int((array * cupy.arange(1, 2 * array.size, 2)).sum()), flush=True)
