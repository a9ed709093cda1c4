"""Stands in for Python before one of the scripts in bench/, and runs it at a small size."""

import os
import sys
from pathlib import Path

from driver import has_real_gpu

SMALL = {
    "compare.py": ["--mib=4", "--large-mib=3", "--repeats=2"],
    # Query 4, which runs only on a GPU, needs a cap that holds some rows.
    "compare_analytics.py": [f"--shrink={20 if has_real_gpu() else 3000}", "--repeats=1"],
    "compare_checkpoints.py": ["--shrink=64", "--repeats=1"],
    "compare_cloud.py": [
        *("--shrink=32", "--layers=1", "--shards=3", "--many-shards=9", "--upload-mib=9"),
        *("--rows=100000", "--repeats=1", "--sweep-seconds=0"),
    ],
    "compare_codecs.py": ["--mib=4", "--repeats=1"],
    "compare_cold.py": ["--mib=9", "--fuse-mib=1", "--repeats=1"],
    "compare_columnar.py": ["--scale=0.01", "--repeats=1"],
    "compare_csv.py": ["--size=0.008", "--repeats=1"],
    "compare_frameworks.py": ["--shrink=32", "--repeats=1"],
    "compare_loads.py": ["--shrink=16", "--repeats=1", "--cores=1"],
    "compare_packed.py": ["--shrink=16", "--repeats=1"],
    "compare_remote.py": ["--size=8", "--repeats=1"],
    "compare_unchanged.py": ["--mib=8", "--repeats=1"],
    "compare_zarr.py": ["--mib=16", "--repeats=1"],
}
PARTS_FOR_A_GPU = {"chunks", "product", "q4", "sort-disk", "sort-tmpfs"}


def main():
    script, *options = sys.argv[1:]
    name = Path(script).name
    if not has_real_gpu():
        options = [option for option in options if option not in PARTS_FOR_A_GPU]
        has_no_part = "--parts" in options and options[options.index("--parts") + 1][0] == "-"
        if has_no_part:
            print(f"{name} is left out: those parts need a GPU")
            return
        options.append("--device=cpu")
    os.execv(sys.executable, [sys.executable, script, *options, *SMALL[name]])


if __name__ == "__main__":
    main()
