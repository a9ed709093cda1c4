"""TPC-H query 4 and the external sort. Without a GPU they run on doubles of CUDA and of CUB."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from driver import BUILD, ROOT, environment, has_real_gpu

MIB = 1 << 20
PRIORITIES = ["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"]
# 1 and 10 are the official answers. DuckDB gives the first.
ANSWERS = {
    "0.01": [93, 103, 109, 102, 128],
    "1": [10594, 10476, 10410, 10556, 10487],
    "10": [105214, 104821, 105227, 105422, 105356],
}
SCALE = os.environ.get("HEADRACE_TEST_TPCH_SCALE", "0.01")
# A real GPU gives memory in pages of 2 MiB, and takes some for streams and kernels.
OVERHEAD = 32 * MIB if has_real_gpu() else 0


def run(name, *arguments, status=0):
    program = BUILD.parent / "examples" / name if has_real_gpu() else BUILD / "tests" / name
    done = subprocess.run(
        [program, *map(str, arguments)], env=environment(gpu=True), capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def assert_within_cap(output, cap):
    # The examples can only see what all processes together take of a real GPU.
    if not (has_real_gpu() and "PYTEST_XDIST_WORKER" in os.environ):
        assert int(re.search(r"with (\d+) bytes", output)[1]) <= cap + OVERHEAD


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    generator = shutil.which(
        "tpchgen-cli", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )
    options = ["-s", SCALE, "--tables=lineitem,orders", f"--output-dir={folder}"]
    for form in ("tbl", "parquet"):
        subprocess.run([generator, form, *options], check=True)
    subprocess.run([sys.executable, ROOT / "examples/tpch_q4/to_npy.py", folder], check=True)
    yield folder
    shutil.rmtree(folder)


def assert_known_answer(output):
    expected = [f"{name}|{count}" for name, count in zip(PRIORITIES, ANSWERS[SCALE], strict=True)]
    assert output.splitlines()[:-1] == expected


@pytest.mark.parametrize("mode", [[], ["--baseline"]], ids=["headrace", "baseline"])
@pytest.mark.parametrize(("form", "share"), [("tbl", 2), ("npy", 4)])
def test_query_4_gives_the_known_answer_within_its_cap(tpch, form, share, mode):
    cap = sum(path.stat().st_size for path in tpch.glob(f"*.{form}")) // share
    output = run("tpch_q4", tpch, form, cap, *mode)
    assert_known_answer(output)
    assert cap < int(re.search(r"(\d+) bytes in", output)[1])
    assert_within_cap(output, cap)


@pytest.mark.parametrize("mode", [[], ["--baseline"]], ids=["headrace", "baseline"])
@pytest.mark.parametrize("writer", ["tpchgen", "pyarrow"])
def test_query_4_gives_the_same_from_parquet(tpch, tmp_path, writer, mode):
    if writer == "pyarrow":
        for path in tpch.glob("*.parquet"):
            pq.write_table(pq.read_table(path), tmp_path / path.name)
    cap = sum(path.stat().st_size for path in tpch.glob("*.tbl")) // 2
    output = run("tpch_q4", tmp_path if writer == "pyarrow" else tpch, "parquet", cap, *mode)
    assert_known_answer(output)
    assert_within_cap(output, cap)


KEYS = {
    "random": lambda rng, count: rng.integers(0, 2**64, count, "u8"),
    "few": lambda rng, count: rng.integers(0, 3, count, "u8"),
    "equal": lambda _, count: np.zeros(count, "u8"),
    "rising": lambda _, count: np.arange(count, dtype="u8"),
    "falling": lambda _, count: np.arange(count, dtype="u8")[::-1],
}


@pytest.mark.parametrize(
    ("keys", "count", "mode"),
    [(keys, 131_101, []) for keys in KEYS]
    + [("random", 131_101, ["--baseline"]), ("random", 1, []), ("random", 0, [])],
)
def test_the_sort_is_numpys_stable_one(tmp_path, keys, count, mode):
    rng = np.random.default_rng(count)
    records = rng.integers(0, 2**64, (count, 16), "u8")
    records[:, 0] = KEYS[keys](rng, count)
    records.tofile(tmp_path / "in")
    output = run("external_sort", tmp_path / "in", tmp_path / "out", "4MiB", *mode)
    expected = records[np.argsort(records[:, 0], kind="stable")]
    assert (tmp_path / "out").read_bytes() == expected.tobytes()
    assert f"verified {count} records" in output
    assert_within_cap(output, 4 * MIB)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


def test_the_sort_refuses_what_it_cannot_do(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    source.write_bytes(bytes(MIB + 1))
    assert "whole number of records" in run("external_sort", source, target, "4MiB", status=1)
    source.write_bytes(bytes(MIB))
    assert "too small" in run("external_sort", source, target, "64KiB", status=1)
    assert "exists" in run("external_sort", source, source, "4MiB", status=1)
    assert source.stat().st_size == MIB
