"""A cuCIM program. For each line of input it reads a file, as kvikio_read.py does."""

import sys
import time
from pathlib import Path

import cupy
from cucim.clara import filesystem

path = Path(sys.argv[1])
array = cupy.empty(path.stat().st_size, "uint8")
for _ in sys.stdin:
    array.fill(0xA5)
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    file = filesystem.open(str(path), "r")
    file.pread(array, array.size, 0)
    file.close()
    cupy.cuda.Device().synchronize()
    seconds = time.perf_counter() - start
    words = array.view("int64")
    print(seconds, int((words * cupy.arange(1, 2 * words.size, 2)).sum()), flush=True)
