import errno
import fcntl
import io
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from driver import run_on_own_mount


def test_a_read_reports_its_count_route_and_reason(path, data):
    buffer = bytearray(len(data) + 10)
    with headrace.open(path) as file:
        assert file.size == len(data)
        report = file.read_into(buffer)
        assert file.read_into(buffer, offset=2**40).nbytes == 0
    assert buffer == data + bytes(10)
    assert report.nbytes == len(data)
    assert report.routes == {"buffered": len(data)}
    assert report.seconds > 0
    assert any("page cache" in reason for reason in report.reasons)


@given(
    writes=st.lists(st.tuples(st.integers(0, 300_000), st.integers(1, 300_000)), max_size=5),
    cache=st.sampled_from(["keep", "bypass"]),
    task_size=st.sampled_from(["auto", 4096, 50_000]),
)
def test_writes_and_reads_match_a_model(tmp_path_factory, writes, cache, task_size):
    path = tmp_path_factory.getbasetemp() / "model.bin"
    model = bytearray()
    with headrace.override(cache=cache, task_size=task_size), headrace.open(path, "w+") as file:
        for offset, size in writes:
            content = os.urandom(size)
            assert file.write(content, offset).nbytes == size
            model.extend(bytes(max(0, offset - len(model))))
            model[offset : offset + size] = content
            back = bytearray(len(model) - offset // 2)
            file.submit_read(back, offset // 2).result()
            assert back == model[offset // 2 :]
        file.sync()
    assert path.read_bytes() == model


def test_paths_may_be_text_bytes_or_descriptors(tmp_path):
    odd = os.fsencode(tmp_path) + b'/caf\xe9 "%s"\n'
    with headrace.open(odd, "xb") as file:
        file.write(b"abc", 0)
    fd = os.open(odd, os.O_RDONLY)
    for source in (odd, os.fsdecode(odd), fd):
        assert bytes(headrace.load(source, "cpu")) == b"abc"
    os.close(fd)


def test_open_raises_the_matching_error_with_the_path(tmp_path, path, data):
    with pytest.raises(FileNotFoundError, match="cannot open") as raised:
        headrace.open(tmp_path / "missing")
    assert raised.value.filename == str(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        headrace.open(tmp_path)
    with pytest.raises(FileExistsError):
        headrace.open(path, "x")
    with pytest.raises(ValueError, match=r"data\.bin.*mode must be"):
        headrace.open(path, "wt")
    with pytest.raises(ValueError, match="null"):
        headrace.open(f"{path}\0", "w")
    with pytest.raises(TypeError):
        headrace.open(True, "w")
    assert path.read_bytes() == data


def test_bad_transfers_name_the_file_and_change_nothing(path, data):
    with headrace.open(path, "r+") as file, headrace.open(path) as read_only:
        for offset in (-1, 2**63, 2**63 - 1):
            with pytest.raises(ValueError, match=r"data\.bin.*offset"):
                file.write(b"abc", offset)
        with pytest.raises(TypeError, match=r"data\.bin"):
            file.write(b"abc", 1.0)
        with pytest.raises(TypeError, match="offset"):
            file.write(b"abc")
        with pytest.raises(io.UnsupportedOperation, match=r"not open for writing.*data\.bin"):
            read_only.write(b"abc", 0)
        with headrace.override(require_gds=True), pytest.raises(headrace.Error, match="cuFile"):
            file.write(b"abc", 0)
    assert path.read_bytes() == data


def test_a_full_disk_raises_enospc():
    with headrace.open("/dev/full", "w") as file:
        for write in (file.write, lambda *arguments: file.submit_write(*arguments).result()):
            with pytest.raises(OSError, match="/dev/full") as raised:
                write(b"abc", 0)
            assert raised.value.errno == errno.ENOSPC


def test_a_tmpfs_that_fills_up_under_a_mapping_raises_enospc(tmp_path):
    script = """
        import headrace
        headrace.configure(threads=4)
        with headrace.open("mounted/file", "w") as file:
            print("mapping" in str(file.write(bytes(16 << 20), 0).reasons))
            try:
                file.write(bytes(16 << 20), 16 << 20)
            except OSError as error:
                print(error.errno)
    """
    outcome = run_on_own_mount(script, tmp_path, "tmpfs", "size=22m")
    assert outcome.split() == ["True", str(errno.ENOSPC)]


def test_a_second_close_spares_a_reused_descriptor(path):
    file = headrace.open(path)
    file.close()
    fd = os.open(path, os.O_RDONLY)
    file.close()
    assert file.closed
    with pytest.raises(ValueError, match=r"data\.bin.*closed"):
        file.read_into(bytearray(1))
    del file
    os.close(fd)


def test_o_direct_waits_until_the_callers_lease_has_ended(cold_path):
    with cold_path.open("rb") as leased, headrace.override(cache="bypass"):
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        with headrace.open(leased.fileno()) as file:
            assert file.read_into(bytearray(4096)).routes == {"buffered": 4096}
            assert fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_WRLCK
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            assert file.read_into(bytearray(4096), 8 << 20).routes == {"odirect": 4096}


def test_a_close_during_another_threads_read_lets_it_finish(path, data, cuda):
    file = headrace.open(path)
    array = cuda.array(bytes(len(data)))
    cuda.hold()
    reader = threading.Thread(target=file.read_into, args=(array,))
    reader.start()
    reader.join(0.2)
    assert reader.is_alive()  # and this thread runs, so the GIL is released
    file.close()
    cuda.release()
    reader.join()
    assert array.tobytes() == data
