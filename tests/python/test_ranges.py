import array
import os
import resource

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace
from driver import run_on_own_mount


@pytest.fixture
def file(path):
    with headrace.open(path, "r+") as file:
        yield file


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 10 << 20), st.integers(0, 70000)), max_size=40))
def test_ranges_are_packed_in_order_each_with_its_count(file, data, ranges):
    offsets, sizes = [offset for offset, _ in ranges], [size for _, size in ranges]
    buffer = bytearray(b"?" * sum(sizes))
    report = file.read_ranges(buffer, offsets, sizes)
    parts = [data[offset : offset + size] for offset, size in ranges]
    assert buffer == b"".join(part.ljust(n, b"?") for part, n in zip(parts, sizes, strict=True))
    assert report.sizes.tolist() == [len(part) for part in parts]
    assert report.nbytes == sum(report.sizes)


@pytest.mark.parametrize(
    "offsets",
    [
        range(0, 30, 10),
        (n for n in (0, 10, 20)),
        bytes([0, 10, 20]),
        array.array("i", [0, 10, 20]),
        np.array([0, 10, 20], "u2"),
        np.array([0, 10, 20], ">i8"),
        np.arange(30)[::10],
        np.frombuffer(b"\0" + np.array([0, 10, 20]).tobytes(), "i8", offset=1),
    ],
)
def test_any_integers_will_do(file, data, offsets):
    buffer = bytearray(6)
    file.read_ranges(buffer, offsets, np.int32(2))
    assert buffer == data[0:2] + data[10:12] + data[20:22]


@pytest.mark.parametrize(
    ("module", "make"),
    [
        ("numpy", lambda np, numbers: np.array(numbers, object)),
        ("pandas", lambda pd, numbers: pd.Index(numbers)),
        ("pandas", lambda pd, numbers: pd.Series(numbers, dtype="int32")),
        ("pandas", lambda pd, numbers: pd.Series(numbers, dtype="Int64")),
        ("pandas", lambda pd, numbers: pd.Series(numbers[::-1])[::-1]),
        ("polars", lambda pl, numbers: pl.Series(numbers)),
        ("pyarrow", lambda pa, numbers: pa.chunked_array([numbers[:1], numbers[1:]], "uint32")),
    ],
)
def test_a_column_will_do(file, data, module, make):
    library, buffer = pytest.importorskip(module), bytearray(3)
    file.read_ranges(buffer, make(library, [5, 9]), make(library, [1, 2]))
    assert buffer == data[5:6] + data[9:11]


def test_a_column_with_a_null_is_refused(file):
    offsets = pytest.importorskip("pyarrow").array([5, None])
    with pytest.raises(TypeError, match="offsets must be integers"):
        file.read_ranges(bytearray(2), offsets, 1)


def test_tensors_will_do(file, data):
    torch = pytest.importorskip("torch")
    buffer = torch.zeros(3, dtype=torch.uint8)
    file.read_ranges(buffer, torch.tensor([5, 0, 9], dtype=torch.int32)[::2], torch.tensor([1, 2]))
    assert bytes(buffer) == data[5:6] + data[9:11]


@pytest.mark.parametrize(
    ("offsets", "sizes", "more", "kind", "words"),
    [
        ([0, 1], [1], {}, ValueError, "differ in length"),
        ([0], [1], {"buf_offsets": [0, 1]}, ValueError, "differ in length"),
        ([0, -1], [1, 1], {}, ValueError, "range 1 has a negative"),
        ([0], -1, {}, ValueError, "size must be"),
        ([2**63 - 1], [2], {}, ValueError, "largest file offset"),
        ([2**64], [1], {}, ValueError, "64 bits"),
        (np.array([2**63], "u8"), [1], {}, ValueError, "negative"),
        ([0, 0], [5, 6], {}, ValueError, "too small"),
        ([0.5], [1], {}, TypeError, "integers"),
        (np.zeros(1), [1], {}, TypeError, "integers"),
        (np.zeros((1, 1), int), [1], {}, ValueError, "one dimension"),
        (5, [1], {}, TypeError, "a list or an array of integers, not int"),
        ([0], np.float64(1), {}, TypeError, "integers, not float64"),
        ([0], 1, {"codec": ["zlib"], "decoded_sizes": 1}, ValueError, "codec must be one of"),
    ],
)
def test_bad_ranges_are_refused_before_anything_moves(file, offsets, sizes, more, kind, words):
    buffer = bytearray(10)
    with pytest.raises(kind, match=f"data.bin.*{words}"):
        file.submit_ranges(buffer, offsets, sizes, **more)
    assert buffer == bytes(10)


def test_a_scattered_write_and_read_on_the_gpu(file, path, data, cuda):
    source, target = cuda.array(b"0123456789"), cuda.array(b"-" * 10)
    end = len(data)
    file.submit_write_ranges(source, [end + 5, 1], [3, 2], buf_offsets=[7, 0]).result()
    assert path.read_bytes() == data[:1] + b"01" + data[3:] + bytes(5) + b"789"
    report = file.submit_ranges(target, [end + 6, 1], 4, buf_offsets=[6, 0]).result()
    assert target.tobytes() == b"01" + data[3:5] + b"--89--"
    assert list(report.sizes) == [2, 4]


def test_a_pin_lasts_until_it_or_its_file_is_closed(path, data, cuda):
    buffer = cuda.array(bytes(len(data)))
    offsets = cuda.array(np.array([9, 1]).tobytes(), shape=(2,), typestr="<i8")
    with headrace.open(path) as file:
        with file.pin() as pin:
            assert pin.nbytes == len(data)
            assert file.read_into(buffer).routes == {"resident": len(data)}
            report = file.read_ranges(buffer, offsets, 3)
            assert (report.routes, report.sizes) == ({"resident": 6}, None)
            assert buffer.tobytes() == data[9:12] + data[1:4] + data[6:]
        assert file.read_into(buffer).routes == {"buffered": len(data)}
        file.pin()
        assert file.read_into(buffer).routes == {"resident": len(data)}
        pin = file.pin(offset=100, size="1KiB")
        assert pin.nbytes == 1024
    assert pin.nbytes == 0


def test_files_are_read_under_a_low_limit_of_descriptors(tmp_path, cuda):
    contents = [os.urandom(index % 50) for index in range(20000)]
    paths = [tmp_path / f"{index}" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    buffer = cuda.array(bytes(sum(map(len, contents))))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        report = headrace.read_files(iter(paths), buffer)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert buffer.tobytes() == b"".join(contents)
    assert report.sizes == list(map(len, contents))
    assert report.offsets[-1] == report.nbytes - report.sizes[-1]


def test_a_missing_file_is_named_or_skipped(path, data):
    absent = path.with_name("absent")
    buffer = bytearray(2 * len(data))
    with pytest.raises(FileNotFoundError) as caught:
        headrace.read_files([path, absent], buffer)
    assert caught.value.filename == str(absent)
    assert not any(buffer)
    report = headrace.read_files([path, absent, path], buffer, skip_missing=True)
    assert (report.skipped, report.sizes) == ([absent], [len(data), 0, len(data)])
    assert buffer == data * 2
    assert headrace.read_files([], buffer).nbytes == 0
    assert headrace.read_files(path, buffer).paths == [str(path)]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_long_list_keeps_its_order_and_its_first_bad_range_is_named(file, data, cuda, is_pinned):
    random = np.random.default_rng(1)
    offsets, sizes = random.integers(0, len(data) - 8, 300_000), random.integers(0, 8, 300_000)
    buffer = cuda.array(bytes(int(sizes.sum())))
    with file.pin(size=len(data) * is_pinned):
        report = file.read_ranges(buffer, offsets, sizes)
    assert list(report.routes) == ["resident" if is_pinned else "buffered"]
    assert buffer.tobytes() == b"".join(
        data[at : at + n] for at, n in zip(offsets, sizes, strict=True)
    )
    assert np.array_equal(report.sizes, sizes)
    sizes[[123_456, 299_999]] = -1
    with pytest.raises(ValueError, match="range 123456 "):
        file.read_ranges(buffer, offsets, sizes)


def test_a_pin_follows_an_overlays_file_to_the_upper_layer(tmp_path):
    for name in ("lower", "upper", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "lower/file").write_bytes(b"old")
    script = """
        import driver, headrace
        array, file = driver.start().array(bytes(3)), headrace.open("mounted/file")
        file.pin()
        with open("mounted/file", "r+") as writer:
            writer.write("new")
        file.read_into(array)
        print(array.tobytes().decode())
    """
    layers = "lowerdir=lower,upperdir=upper,workdir=work"
    outcome = run_on_own_mount(script, tmp_path, "overlay", layers, gpu=True)
    assert outcome == "new\n"
