"""Which GPUs and drivers the installed kernels load on, by the double's copy of NVIDIA's rules."""

import subprocess

import pytest

from driver import has_real_gpu, run_script

SCRIPT = """
    import headrace
    try:
        print(len(headrace.read_csv(b"a,b\\n1,x\\n2,y\\n", device="cuda")), "rows")
    except headrace.Error as error:
        print(error)
"""
RANGES = """
    import array, sys, headrace
    buffer = headrace.load(sys.argv[1], device="cuda")
    offsets = array.array("q", range(0, 800_000, 2000))
    places = array.array("q", range(0, 400_400, 1001))
    with headrace.open(sys.argv[1]) as file:
        print(file.read_ranges(buffer, offsets, 1000, buf_offsets=places).reasons)
"""


def on(capability, cuda, script, *arguments):
    if has_real_gpu():
        pytest.skip("only the double can pose as other GPUs and drivers")
    machine = {"DOUBLE_CAPABILITY": str(capability), "DOUBLE_CUDA_VERSION": str(cuda)}
    return run_script(script, *arguments, gpu=True, **machine).stdout


@pytest.mark.parametrize(
    ("capability", "cuda"),
    [
        *((capability, 12000) for capability in (75, 80, 86, 89, 90)),
        *((capability, 12080) for capability in (100, 103, 120, 121)),
        (110, 13000),
        (130, 14000),
    ],
)
def test_the_kernels_load_on_the_oldest_driver_for_each_gpu(capability, cuda):
    assert on(capability, cuda, SCRIPT) == "2 rows\n"


@pytest.mark.parametrize(
    ("capability", "cuda", "words"),
    [
        (70, 12040, "need compute capability 7.5 (Turing) or later, and this GPU has 7.0"),
        (110, 12060, "need a driver for CUDA 12.9 or later, and this one is for 12.6"),
    ],
)
def test_outside_the_range_csv_and_ranges_say_what_is_needed(capability, cuda, words, path):
    assert words in on(capability, cuda, SCRIPT)
    assert words in on(capability, cuda, RANGES, path)


def test_a_driver_before_525_is_named(tmp_path):
    command = ["cc", "-shared", "-o", tmp_path / "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(command, input="int cuInit(unsigned flags) { return 0; }", text=True, check=True)
    output = run_script(SCRIPT, LD_LIBRARY_PATH=str(tmp_path)).stdout
    assert "525 (CUDA 12.0) or later is needed" in output
