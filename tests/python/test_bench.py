import argparse
import base64
import json
import re
import runpy
import shlex
import subprocess
import sys
import zlib
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest

import headrace
import mounts
from driver import ROOT
from manual import DRY_MAKE, NO_DOUBLE, PAGES, blocks, shell
from small_bench import SMALL

MANUAL = "".join(
    code for page in PAGES if page.name.startswith("performance") for code in blocks(page, "sh")
)
SITE = Path(headrace.__file__).parents[1]
SMALL_PYTHON = f"{ROOT}/build/peers/bin/python {ROOT}/tests/python/small_bench.py"


def test_the_comparison_runs_on_the_host_and_draws_its_plots(cold_path):
    out = cold_path.parent / "out"
    parts = [
        "warm",
        "first",
        "cores",
        "ranges",
        "growth",
        "files",
        "duplex",
        "clients",
        "cold-ranges",
        "cold",
        "write",
        "large",
    ]
    sizes = ["--mib=4", "--large-mib=3", "--repeats=2"]
    places = ["--device=cpu", f"--dir={cold_path.parent}", f"--out={out}"]
    subprocess.run(
        [sys.executable, ROOT / "bench/compare.py", *places, *sizes, "--parts", *parts], check=True
    )
    results = json.loads((out / "results.json").read_text())
    assert len(results["Cold read, 4 MiB"]["headrace bypass"]["seconds"]) == 2
    for plot in ("sizes.png", "rates.png", "cores.png"):
        assert (out / plot).read_bytes().startswith(b"\x89PNG")


def compare_release(old, out):
    return [sys.executable, ROOT / "bench/compare_release.py", "--rounds=1", old, SITE, out]


def test_two_installations_take_turns_on_one_file_and_are_compared(tmp_path, path, data):
    path.write_bytes(data[: 1 << 20])
    command = compare_release(SITE, tmp_path)
    options = ["--device=cpu", f"--file={path}", "--repeats=2", f"--dir={tmp_path}"]
    parts = ["--large-mib=2", "--parts", "write", "large"]
    table = subprocess.check_output([*command, "compare.py", *options, *parts], text=True)
    assert table.splitlines()[2].startswith("| Write and sync, 1 MiB, headrace |")
    assert path.read_bytes() == data[: 1 << 20]


def test_two_installations_are_compared_on_remote_reads(tmp_path):
    options = ["--device=cpu", "--size=2", "--repeats=2", f"--dir={tmp_path}", "--parts=loopback"]
    command = [*compare_release(SITE, tmp_path), "compare_remote.py", *options]
    (row,) = subprocess.check_output(command, text=True).splitlines()[2:]
    assert row.startswith("| Plain loopback, headrace |")


def test_a_folder_without_the_package_is_not_compared(tmp_path):
    command = [*compare_release(tmp_path, tmp_path), "compare.py"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 2
    assert f"there is no package headrace in '{tmp_path}'" in run.stderr


def test_the_comparison_of_cold_reads_runs_on_the_host(tmp_path, mount):
    mount()  # skips where there can be none
    options = ["--device=cpu", "--mib=9", "--fuse-mib=1", "--repeats=1", f"--dir={tmp_path}"]
    command = [sys.executable, ROOT / "bench/compare_cold.py", *options, f"--fuse={mounts.PROGRAM}"]
    assert subprocess.check_output(command, text=True).count("| Headrace |") == 4


def test_the_comparison_of_checkpoints_runs_on_the_host(cold_path):
    out = cold_path.with_name("out.json")
    options = ["--device=cpu", "--shrink=64", "--repeats=1", f"--dir={out.parent}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_checkpoints.py", *options], check=True)
    assert {"headrace cache=bypass", "safetensors"} < json.loads(out.read_text())[
        "Cold load"
    ].keys()


def test_the_loads_on_few_cores_in_shards_and_in_slices_run_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--shrink=64", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    command = [sys.executable, ROOT / "bench/compare_loads.py", *options, "--cores=1"]
    subprocess.run(command, check=True)
    assert json.loads(out.read_text()).keys() > {
        "First load on 1 core",
        "One rank's column slices, get_slices",
        "A model in 300 shards",
    }


def test_the_comparison_of_packed_checkpoints_runs_on_the_host(cold_path):
    out = cold_path.with_name("out.json")
    options = ["--device=cpu", "--shrink=16", "--repeats=1", f"--dir={out.parent}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_packed.py", *options], check=True)
    found = json.loads(out.read_text())
    assert found["Bytes stored"]["plain"] > 1.3 * found["Bytes stored"]["packed"]
    assert found["Cold load"].keys() == found["Durable save"].keys() == {"plain", "packed"}


def test_the_fits_example_is_timed_and_checked_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--frames=1", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_fits.py", *options], check=True)
    assert json.loads(out.read_text())["Headrace"]["nbytes"] == 64 << 20


def test_the_comparison_of_a_pytorch_program_runs_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--shrink=32", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    command = [sys.executable, ROOT / "bench/compare_frameworks.py", *options, "--parts=torch.load"]
    subprocess.run(command, check=True)
    assert json.loads(out.read_text())["torch.load"].keys() == {"Stock", "headrace run"}


def test_the_comparison_of_csv_readers_runs_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--shrink=3000", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_analytics.py", *options], check=True)
    for results in json.loads(out.read_text()).values():
        assert {"headrace cpu", "pyarrow", "polars", "duckdb"} < results.keys()


def test_the_comparison_of_columnar_readers_runs_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--scale=0.002", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_columnar.py", *options], check=True)
    found = json.loads(out.read_text())["cases"]
    assert len(found) == 11
    for outcome in found.values():
        assert outcome["timings"].keys() == {"Headrace", "Bytes alone", "pyarrow"}
        assert outcome["checks"] == {"Values equal pyarrow's": ""}


def test_the_comparison_of_remote_reads_runs_on_the_host(cold_path):
    out = cold_path.with_name("out.json")
    options = ["--device=cpu", "--size=8", "--repeats=1", f"--dir={out.parent}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_remote.py", *options], check=True)
    (report,) = json.loads(out.read_text())["Rate-limited replicas"]["reports"]["together"]
    assert len(report["replicas"]) == 3
    assert sum(report["replicas"]) == 8 << 20


def test_the_comparison_of_cloud_storage_runs_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", f"--dir={tmp_path}", f"--out={out}", *SMALL["compare_cloud.py"]]
    command = [sys.executable, ROOT / "bench/compare_cloud.py", *options, "--only=headrace"]
    subprocess.run(command, check=True)
    _, model, first, first_with_handshakes, upload, columns = json.loads(out.read_text()).values()
    assert model.keys() == {"headrace https", "headrace s3"}
    assert first.keys() == first_with_handshakes.keys()
    assert first["headrace get_tensor"]["runs"]["first"][0]["seconds"] > 0.04
    assert set(upload["headrace write cpu"]["notes"]) == {"MD5"}
    assert set(upload["headrace crc32 write cpu"]["notes"]) == {"CRC32"}
    assert all(figures["moved"] > figures["columns"] for figures in columns.values())


def test_a_wrong_byte_or_checksum_in_an_upload_stops_the_comparison(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")  # so that the end of the test restores them
    from loopback import Link, Servers

    body = np.arange(200, dtype="u1")
    crc = base64.b64encode(zlib.crc32(body).to_bytes(4, "big"))
    with Servers(tmp_path).start(tmp_path, Link()) as server:

        def put(trailer):
            chunks = [b"c8\r\n", body.tobytes(), b"\r\n0\r\n" + trailer + b"\r\n"]
            headers = {"x-amz-decoded-content-length": "200"}
            urlopen(Request(server.url("a"), chunks, headers, method="PUT")).close()
            return server.upload("a")

        upload = put(b"x-amz-checksum-crc32:" + crc + b"\r\n")
        assert upload.check(body, "peer") == "CRC32"
        with pytest.raises(SystemExit, match="peer sent wrong bytes"):
            upload.check(body ^ (body == 199), "peer")
        for trailer in (b"x-amz-checksum-crc32:AAAAAA==\r\n", b""):
            with pytest.raises(SystemExit, match="peer sent a wrong checksum, or none"):
                put(trailer).check(body, "peer")


def test_the_comparison_of_zarr_reads_runs_on_the_host(tmp_path):
    out = tmp_path / "out.json"
    options = ["--device=cpu", "--mib=4", "--repeats=1", f"--dir={tmp_path}", f"--out={out}"]
    subprocess.run([sys.executable, ROOT / "bench/compare_zarr.py", *options], check=True)
    assert json.loads(out.read_text())["Zstd"].keys() == {"Headrace", "Zarr", "Zarr, tuned"}


def test_the_scripts_take_the_options_that_the_manual_and_the_makefile_give(monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser):
        assert parser.parse_known_args()[1] == []
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.syspath_prepend(ROOT / "bench")
    text = MANUAL.replace("\\\n", "") + shell("make -n bench DEVICE=cuda", ROOT)
    commands = re.findall(r"python (bench/.*)", text)
    assert len(commands) >= 13
    for command in commands:
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with pytest.raises(Parsed):
            runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")


@pytest.mark.outside
@pytest.mark.timeout(1800)
def test_make_bench_and_the_manuals_commands_run_with_the_peers(tmp_path):
    output = shell(f"make bench BENCH_PYTHON='{SMALL_PYTHON}'", ROOT, **NO_DOUBLE)
    assert "| polars |" in output
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    commands = MANUAL.replace(" /tmp", f" {tmp_path}").replace("python ", f"{SMALL_PYTHON} ")
    shell(DRY_MAKE + commands, tmp_path, **NO_DOUBLE)
    assert json.loads((tmp_path / "packed.json").read_text()).keys() == {"gzip", "zstd"}


def test_one_wrong_byte_stops_the_comparison(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from rig import Device

    expected = np.zeros(1000, "u1")
    actual = expected.copy()
    actual[-1] = 1
    with pytest.raises(SystemExit, match="peer gave wrong bytes"):
        Device(on_gpu=False).check(actual, expected, "peer")
