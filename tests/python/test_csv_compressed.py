import bz2
import gzip
import io
import random
import struct
import zlib

import pyarrow as pa
import pytest

import headrace
from driver import has_real_gpu, run_script
from tables import DEVICES, scan_all, to_arrow

MIB = 1 << 20
PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "Zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "LZ4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
each_codec = pytest.mark.parametrize("codec", PACKERS)


def numbered(count):
    rng = random.Random(count)
    table = pa.table({"n": range(count), "s": [f"x{rng.getrandbits(40)}" for _ in range(count)]})
    lines = (f"{n},{s}\n" for n, s in zip(*table.to_pydict().values(), strict=True))
    return table, f"n,s\n{''.join(lines)}".encode()


@each_codec
@pytest.mark.parametrize("device", DEVICES)
def test_the_content_tells_the_codec(read, codec, device):
    table, text = numbered(3000)
    path = read.write(PACKERS[codec](text))
    found = headrace.read_csv(path, device, batch_bytes=20000)
    assert to_arrow(found) == scan_all(path, device) == table
    assert (found.report.nbytes, found.notes) == (
        path.stat().st_size,
        [f"It is compressed with {codec}."],
    )


@each_codec
def test_frames_may_follow_each_other_and_end_anywhere_in_a_piece(read, codec):
    table, text = numbered(20)
    frames = [PACKERS[codec](part) for part in (b"", text[:9], b"", text[9:])]
    path = read.write(b"".join(frames) + bytes(10))
    for size in (1, 2, 3, 7, 64, None):
        assert scan_all(path, "cpu", batch_bytes=size) == table


def test_all_of_a_gzip_header_is_passed(read):
    table, text = numbered(5)
    header = b"\x1f\x8b\x08\x1c" + bytes(6) + b"\6\0BC\2\0ab" + b"name.csv\0" + b"comment\0"
    trailer = struct.pack("<II", zlib.crc32(text), len(text))
    path = read.write(header + zlib.compress(text, wbits=-15) + trailer)
    for size in range(1, 40):
        assert scan_all(path, "cpu", batch_bytes=size) == table


def test_zstd_may_start_with_a_frame_to_skip(read):
    table, text = numbered(5)
    assert read(b"\x50\x2a\x4d\x18\4\0\0\0abcd" + PACKERS["Zstd"](text)) == table


@each_codec
def test_a_file_that_is_cut_anywhere_is_an_error(codec):
    for count, step in ((10, 1), (40000, 50021)):
        packed = PACKERS[codec](numbered(count)[1])
        for size in (*range(4, len(packed), step), len(packed) - 1):
            with pytest.raises(headrace.FormatError, match=f"{codec} data is cut short"):
                headrace.read_csv(io.BytesIO(packed[:size]), "cpu")


@each_codec
def test_rubbish_after_the_last_frame_is_an_error(read, codec):
    assert codec in read.refusal(PACKERS[codec](b"a\n1\n") + b"2\n" * 20)


@pytest.mark.parametrize("codec", ["gzip", "bzip2"])
def test_a_changed_bit_is_an_error_or_harmless(codec):
    """pyarrow writes no checksum in the other two."""
    table, text = numbered(200)
    packed, rng, refused = PACKERS[codec](text), random.Random(1), 0
    for _ in range(300):
        damaged = bytearray(packed)
        damaged[rng.randrange(10, len(packed))] ^= 1 << rng.randrange(8)
        try:
            assert to_arrow(headrace.read_csv(damaged, "cpu")) == table
        except headrace.FormatError:
            refused += 1
    assert refused > 280


def test_what_is_inside_is_recognised(read):
    assert read(gzip.compress("a\né\n".encode("utf-16")))["a"].to_pylist() == ["é"]
    assert "ZIP archive" in read.refusal(gzip.compress(b"PK\3\4 and so on"))
    assert "it is empty" in read.refusal(gzip.compress(b""))
    assert "line 3 has 1 field" in read.refusal(gzip.compress(b"a,b\n1,2\n3\n"))


def test_a_start_that_compresses_well_foretells_nothing_of_other_files():
    zeros = PACKERS["Zstd"](b"a,b\n") + PACKERS["Zstd"](b"0,0\n" * MIB) * 18
    assert len(headrace.read_csv([zeros, b"a,b\n" + b"1,2\n" * 4 * MIB], "cpu")) == 22 * MIB


MEASURED = """
    import re, sys, headrace
    def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
    before = peak()
    try:
        result = {}
    except (headrace.FormatError, OSError) as error:
        result = error
    print((peak() - before) // 1024, result)
"""
SCAN = "sum(map(len, headrace.scan_csv({}, batch_bytes='2MiB')))"


@pytest.mark.parametrize(
    ("unit", "count", "call", "words", "most"),
    [
        (b"x" * 1023 + b"\n", 300, SCAN.format("sys.argv[1]"), "307200", 60),
        (
            b"x" * 1023 + b"\n",
            300,
            SCAN.format("__import__('pyarrow').input_stream(sys.argv[1])"),
            "307200",
            150,
        ),
        (b"x", 10**4, "headrace.read_csv(sys.argv[1])", "longer than the limit", 400),
        (
            b"1\n",
            4 * 10**5,
            "headrace.read_csv(sys.argv[1], sample_bytes=1)",
            "would take about",
            1200,
        ),
    ],
    ids=["scan", "scan of a pipe", "one line", "table"],
)
def test_a_file_that_expands_hugely_takes_bounded_memory(tmp_path, unit, count, call, words, most):
    path = tmp_path / "bomb.csv.zst"
    frame = PACKERS["Zstd"](unit * (MIB // len(unit)))
    path.write_bytes(PACKERS["Zstd"](b"a\n") + frame * count)
    mib, result = run_script(MEASURED.format(call), path).stdout.split(maxsplit=1)
    assert words in result
    assert int(mib) < most


@pytest.mark.parametrize("device", DEVICES)
def test_text_beyond_2_gib_gets_wide_offsets(cuda, device):
    if device == "cuda" and not has_real_gpu():
        pytest.skip("the double would take minutes")
    frame = PACKERS["Zstd"](b"".join(b"%04d%s,7\n" % (i, b"x" * 4092) for i in range(256)))
    table = headrace.read_csv(PACKERS["Zstd"](b"s,n\n") + frame * 2100, device)
    assert table.dtypes == {"s": "large_string", "n": "int64"}
    found = pa.table(table.to_host())
    for row in (0, 255, 2047 * 256 + 3, 2100 * 256 - 1):
        assert found.slice(row, 1).to_pylist() == [{"s": f"{row % 256:04}{'x' * 4092}", "n": 7}]
