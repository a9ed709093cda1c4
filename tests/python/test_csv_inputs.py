"""Lists, folders, pipes, file objects and memory, and the options that choose rows."""

import gzip
import io
import json
import os
import threading

import numpy as np
import pyarrow as pa
import pytest

import command
import headrace
from driver import has_real_gpu, run_script
from tables import DEVICES, assert_same, scan_all, to_arrow

pytestmark = pytest.mark.filterwarnings("error")

# Its last row widens a column, so read_csv reads it twice.
TEXT = b"n,s\n" + b"".join(b'%d,"\xc3\xa9\n%d"\n' % (i, i) for i in range(300)) + b"0.5,x\n"
TABLE = pa.table({"n": [*range(300), 0.5], "s": [*(f"é\n{i}" for i in range(300)), "x"]})
SMALL = {"sample_bytes": 1, "batch_bytes": 1500}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [folder / name for name in files]


def values(source, **options):
    """What read_csv and scan_csv give on both engines, which must be the same."""
    first, *others = [to_arrow(headrace.read_csv(source, d, **options)) for d in DEVICES]
    for table in (*others, *(scan_all(source, d, **options) for d in DEVICES)):
        assert_same(table, first)
    return first.to_pydict()


def piped(content, path=None):
    source, sink = (path, path) if path else os.pipe()

    def send():
        with open(sink, "wb") as pipe:  # noqa: PTH123
            pipe.write(content)

    threading.Thread(target=send, daemon=True).start()
    return source


def test_a_list_is_its_files_rows_in_order(tmp_path, cuda):
    a, b = write(tmp_path, {"a.csv": "x,y\n1,p\n2,q\n", "b.csv": "x,y\n3,r\n4,s\n"})
    assert values([b, a, b])["x"] == [3, 4, 1, 2, 3, 4]
    assert headrace.read_csv((a, b), "cpu").report.nbytes == 2 * a.stat().st_size
    with headrace.open([a, a]) as replicas:
        assert values(replicas)["x"] == [1, 2]


def test_columns_are_matched_by_name_and_types_widen_across_files(tmp_path, cuda):
    files = {"0": "", "1": "a,b\n", "2": "b;a\n1;1", "3": "a,c\r\n0.5,x\r\n", "4": "b\n007\n"}
    paths = write(tmp_path, files)
    expected = {"a": [1, 0.5, None], "b": ["1", None, "007"], "c": [None, "x", None]}
    assert values(paths) == expected
    assert values(paths, columns=["c", 0]) == {"c": expected["c"], "a": expected["a"]}
    assert "'c' is in 1 of the 4 files" in "".join(headrace.read_csv(paths, "cpu").notes)


@pytest.mark.parametrize("device", DEVICES)
def test_a_late_value_in_a_later_file_widens_all(tmp_path, cuda, device):
    paths = write(tmp_path, {"a": "n,s\n7,y\n", "b": gzip.compress(TEXT)})
    table = to_arrow(headrace.read_csv([*paths, io.BytesIO(TEXT)], device, **SMALL))
    assert table == pa.concat_tables([pa.table({"n": [7.0], "s": ["y"]}), TABLE, TABLE])


def test_folders_and_patterns_give_their_files_by_name(tmp_path, cuda):
    files = {"d/b.csv": "n\n2\n", "d/a.CSV.gz": gzip.compress(b"n\n1\n"), "d/k=1/c.csv": "n\n3\n"}
    hidden = {"d/_SUCCESS": "x", "d/.b.csv.crc": "x", "d/_temporary/e.csv": "n\n9\n"}
    write(tmp_path, files | hidden | {"[x].csv": "n\n4\n"})
    assert values(tmp_path / "d")["n"] == [1, 2, 3]
    assert values(f"{tmp_path}/d/[ab]*")["n"] == [1, 2]
    assert values(f"{tmp_path}/**/[bc].csv")["n"] == [2, 3]
    assert values([tmp_path / "[x].csv", f"{tmp_path}/d/k*"])["n"] == [4, 3]
    assert values(f"{tmp_path}/**/d/**/[bc].csv")["n"] == [2, 3]
    write(tmp_path, {"d/README.md": "# Data\n"})
    with pytest.warns(UserWarning, match=r"README\.md'.*left out"):
        assert values(tmp_path / "d")["n"] == [1, 2, 3]


def test_more_files_than_descriptors(tmp_path):
    write(tmp_path, {f"{i:03}": f"n\n{i}\n" for i in range(300)})
    script = """
        import resource, sys, headrace
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(len(headrace.read_csv(sys.argv[1])), len(list(headrace.scan_csv(sys.argv[1]))))
    """
    assert run_script(script, tmp_path).stdout == "300 300\n"


def test_errors_name_the_file_of_a_list(tmp_path):
    good, short, other = write(tmp_path, {"a": "x,y\n1,2\n", "b": "x,y\n1\n", "c": "p,q\n1,2\n"})
    with pytest.raises(headrace.FormatError, match=r"/b': line 2 has 1 field"):
        headrace.read_csv([good, short, good], "cpu")
    with pytest.raises(headrace.FormatError, match=r"/c': it has none of the columns"):
        headrace.read_csv([good, other], "cpu")
    (tmp_path / "empty").mkdir()
    for missing in ("z", "*.tsv", "empty"):
        with pytest.raises(FileNotFoundError) as caught:
            headrace.read_csv([good, tmp_path / missing], "cpu")
        assert caught.value.filename == str(tmp_path / missing)
    with pytest.raises(ValueError, match="list of inputs is empty"):
        headrace.read_csv([], "cpu")
    with pytest.raises(TypeError, match="a list is no path"):
        headrace.read_csv([[good]], "cpu")


def test_a_file_that_is_replaced_after_its_header_was_read_is_an_error(tmp_path):
    paths = write(tmp_path, {"a": "x,y\n1,2\n", "b": "x,y\n1,2\n"})
    scan = headrace.scan_csv(paths, "cpu")
    paths[1].write_text("y,x\n10,20\n")
    with pytest.raises(OSError, match="has changed"):
        list(scan)


def test_a_scan_keeps_its_files_when_the_program_changes_its_folder(tmp_path, monkeypatch):
    write(tmp_path, {"a": "x\n1\n", "b": "x\n2\n"})
    monkeypatch.chdir(tmp_path)
    scan = headrace.scan_csv(["a", "b"], "cpu")
    monkeypatch.chdir("/")
    assert pa.table(scan)["x"].to_pylist() == [1, 2]


class Trickle:
    """Has nothing but read, which gives a few bytes."""

    def __init__(self, content):
        self.file = io.BytesIO(content)

    def read(self, size):
        return self.file.read(min(size, 7))


def fifo(path):
    path = path.with_name(f"fifo{len(list(path.parent.iterdir()))}")
    os.mkfifo(path)
    return piped(TEXT, path)


def after_first_line(path):
    path.write_bytes(b"skipped\n" + TEXT)
    file = path.open("rb")
    file.readline()
    return file


SOURCES = {
    "bytes": lambda path: TEXT,
    "bytes path": os.fsencode,
    "compressed bytes": lambda path: gzip.compress(TEXT),
    "array": lambda path: np.frombuffer(TEXT, np.uint8),
    "memoryview": lambda path: memoryview(bytearray(TEXT)),
    "GPU memory": lambda path: headrace.load(path, device="cuda"),
    "BytesIO": lambda path: io.BytesIO(TEXT),
    "StringIO": lambda path: io.StringIO(TEXT.decode()),
    "binary file": lambda path: path.open("rb"),
    "file that has been read from": after_first_line,
    "text file": lambda path: io.TextIOWrapper(
        io.BytesIO(TEXT.decode().encode("utf-16")), "utf-16"
    ),
    "GzipFile": lambda path: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(TEXT))),
    "trickle": lambda path: Trickle(gzip.compress(TEXT)),
    "pipe": lambda path: piped(TEXT),
    "fifo": fifo,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", SOURCES)
def test_any_source_gives_the_files_table(tmp_path, cuda, request, kind, device):
    def source():
        made = SOURCES[kind](*write(tmp_path, {"a.csv": TEXT}))
        if isinstance(made, io.IOBase | int):
            request.addfinalizer(lambda: os.close(made) if kind == "pipe" else made.close())
        return made

    assert to_arrow(headrace.read_csv(source(), device, **SMALL)) == TABLE
    assert scan_all(source(), device, batch_bytes=1500) == TABLE
    with pytest.raises(headrace.FormatError, match=r"line 602, column 1 \('n'\): '0.5'"):
        scan_all(source(), device, **SMALL)


def test_gpu_memory_is_read_after_the_work_that_fills_it():
    if not has_real_gpu():
        pytest.skip("frameworks do not run on the double")
    import torch

    for content in (TEXT, gzip.compress(TEXT)):
        text = torch.frombuffer(bytearray(b"." + content), dtype=torch.uint8).cuda()
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(text)
            torch.cuda._sleep(200_000_000)
            late.copy_(text)
            assert to_arrow(headrace.read_csv(late[1:], "cuda")) == TABLE


def test_a_text_object_is_not_decoded_again():
    table = headrace.read_csv(io.StringIO("a\né\n"), "cpu", encoding="latin1")
    assert to_arrow(table).to_pydict() == {"a": ["é"]}


def test_a_file_objects_exception_reaches_the_caller():
    class Failing(Trickle):
        def read(self, size):
            return super().read(size) or 1 / 0

    with pytest.raises(ZeroDivisionError):
        headrace.read_csv(Failing(TEXT), "cpu")


def test_standard_input(tmp_path):
    (path,) = write(tmp_path, {"a.csv": "n\n5\n"})
    done = command.run(
        "csv", "-", path, "--json", "--nrows=3", "--skip-footer=0", input="n\n1\n2\n"
    )
    assert json.loads(done.stdout)["rows"] == [[1], [2], [5]]
    script = """
        import subprocess, sys
        for source in ("0", "sys.stdin", "sys.stdin.buffer", "'-'", "'/dev/stdin'"):
            code = f"import sys, headrace; print(len(headrace.read_csv({source})))"
            subprocess.run([sys.executable, "-c", code], input=b"a\\n1\\n2\\n", check=True)
    """
    assert run_script(script).stdout.split() == ["2"] * 5


def test_a_silent_pipe_can_be_interrupted():
    script = """
        import os, signal, headrace
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            headrace.read_csv(os.pipe()[0])
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(script).stdout == "interrupted\n"


def test_nrows_counts_rows_and_looks_no_further(tmp_path, cuda):
    a, b = write(tmp_path, {"a": 'n,s\n1,"x\ny"\n\n2,z\n', "b": 'n,s\n3,w\nbad,"\xff\n'})
    for count in range(4):
        table = values([a, b], nrows=count)
        assert table == {"n": [1, 2, 3][:count], "s": ["x\ny", "z", "w"][:count]}
    assert values(TEXT, nrows=300, **SMALL)["n"] == list(range(300))
    assert headrace.read_csv(a, "cpu", nrows=0).dtypes == {"n": "int64", "s": "string"}
    assert len(headrace.read_csv(a, "cpu", nrows=10**12)) == 2


def test_a_file_that_nrows_does_not_reach_gives_names_but_no_types():
    files = [b"x\n" + b"1\n" * 100, b"x,z\nfoo,3\n"]
    for size in (1, None):
        table = headrace.read_csv(files, "cpu", nrows=50, sample_bytes=size)
        assert table.dtypes == {"x": "int64", "z": "null"}
        with pytest.warns(UserWarning, match="foo"):
            table = headrace.read_csv(files, "cpu", nrows=101, sample_bytes=size)
        assert table.dtypes == {"x": "string", "z": "int64"}


def test_nrows_ends_an_endless_pipe():
    class Endless:
        def read(self, size):
            return b"1,x\n" * (size // 4) or b"1,x\n"

    assert len(headrace.read_csv(Endless(), "cpu", nrows=100_000, batch_bytes="1MiB")) == 100_000


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "pack", [str.encode, lambda t: gzip.compress(t.encode()), lambda t: t.encode("utf-16")]
)
def test_skip_footer_drops_lines_whatever_they_hold(cuda, pack, end):
    lines = ["a,b", "1,2", "3,4", "", 'Total: "2 rows', "x" * 20000]
    for last in ("", end, f"{end}\x1a"):
        content = pack(end.join(lines) + last)
        assert values([content, content], skip_footer=3)["a"] == [1, 3, 1, 3]
    short = pack(end.join(lines[:-1]))
    for size in (1, 2, 3):
        assert scan_all(short, "cpu", skip_footer=3, batch_bytes=size)["a"].to_pylist() == [1]
    with pytest.raises(headrace.FormatError, match="no header and no rows"):
        headrace.read_csv(content, "cpu", skip_footer=99)


def test_an_escape_at_the_very_end_is_an_error():
    with pytest.raises(headrace.FormatError, match="line 2 ends in an escape"):
        headrace.read_csv(b"a,b\n1,x\\", "cpu", escape="\\")
    assert to_arrow(headrace.read_csv(b'a\n"x""y"\n', "cpu", escape='"'))["a"][0].as_py() == 'x"y'
