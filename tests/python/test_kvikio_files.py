"""KvikIO's CuFile and Mmap, with their futures."""

import errno
import os
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import headrace.compat.kvikio as kvikio
from driver import eventually, has_real_gpu, run_script
from kvikio_support import untouched  # noqa: F401

MIB = 1 << 20
FILL = b"\xa5"

needs_gpu = pytest.mark.skipif(not has_real_gpu(), reason="frameworks do not run on the double")


@pytest.fixture
def small(tmp_path, data):
    path = tmp_path / "small.bin"
    path.write_bytes(data[:10000])
    return path


def test_importing_loads_no_cuda_and_no_framework():
    script = """
        import sys
        import headrace.compat.kvikio as kvikio
        maps = open("/proc/self/maps").read()
        print(kvikio.__version__, "libcuda" in maps or "libcufile" in maps)
        print({"numpy", "cupy", "torch", "kvikio", "http.server"} & set(sys.modules))
    """
    assert run_script(script).stdout == "26.10.00 False\nset()\n"


@pytest.mark.parametrize("size", [None, 5 * MIB + 1])
def test_reads_and_writes_move_all_or_part_of_a_buffer(path, tmp_path, data, guarded, size):
    whole = 6 * MIB + 7
    count = size or whole
    first, second = guarded(whole), guarded(whole)
    with kvikio.CuFile(path) as file:
        future = file.pread(second.buffer, size, 5, task_size=MIB + 1)
        assert file.read(first.buffer, size, file_offset=3) == future.get() == count
        assert future.done()
        assert future.get() == count
    assert first.contents() == data[3 : 3 + count].ljust(whole, FILL)
    assert second.contents() == data[5 : 5 + count].ljust(whole, FILL)
    with kvikio.CuFile(tmp_path / "out.bin", "w") as file:
        assert file.write(first.buffer, size, 1) == count
        assert file.pwrite(second.buffer, size, 1 + count).get() == count
    expected = b"\0" + data[3 : 3 + count] + data[5 : 5 + count]
    assert (tmp_path / "out.bin").read_bytes() == expected


def test_reading_past_the_end_is_an_error(small, guarded):
    buffer = guarded(100).buffer
    with kvikio.CuFile(small) as file:
        with pytest.raises(RuntimeError, match=r"small\.bin.*EOF after 99"):
            file.read(buffer, file_offset=9901)
        with kvikio.defaults.set("gds_threshold", 0):
            future = file.pread(buffer, 50, 20000)
        with pytest.raises(RuntimeError, match="EOF after 0"):
            future.get()
        assert file.read(buffer, 0, 20000) == 0


@pytest.mark.parametrize(
    ("flags", "access", "size"),
    [
        ("rb", os.O_RDONLY, 10000),
        ("r+b", os.O_RDWR, 10000),
        ("rb+", os.O_RDWR, 10000),
        ("w", os.O_WRONLY, 0),
        ("wb+", os.O_RDWR, 0),
    ],
)
def test_flags_choose_the_access(small, flags, access, size):
    with kvikio.CuFile(os.fsencode(small), flags) as file:
        assert file.open_flags() & os.O_ACCMODE == access
        assert os.fstat(file.fileno()).st_size == size
        assert not os.get_inheritable(file.fileno())


@pytest.mark.parametrize("flags", ["a", "x", "", "+", None])
def test_other_flags_are_refused(small, flags):
    with pytest.raises(ValueError, match="flags must be"):
        kvikio.CuFile(small, flags)


def test_failures_of_the_file_are_runtime_errors_with_a_cause(small, tmp_path):
    with pytest.raises(RuntimeError, match=r"absent.*No such file") as caught:
        kvikio.CuFile(tmp_path / "absent")
    assert caught.value.__cause__.errno == errno.ENOENT
    file = kvikio.CuFile(small)
    with pytest.raises(RuntimeError, match="not open for writing"):
        file.pwrite(b"data")
    with pytest.raises(RuntimeError, match="beyond 2"):
        file.read(bytearray(4), file_offset=2**63 - 2)
    file.close()
    file.close()
    assert (file.closed, file.fileno(), file.is_direct_io_supported()) == (True, -1, False)
    for call in (file.open_flags, lambda: file.read(bytearray(4))):
        with pytest.raises(RuntimeError, match="closed"):
            call()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((bytearray(4), 5), ValueError, "greater than the size of the buffer"),
        ((bytearray(4), -1), OverflowError, "size"),
        ((bytearray(4), "4"), TypeError, "size"),
        ((bytearray(4), 4, -1), OverflowError, "file_offset"),
        ((bytearray(4), 4, 0, -1), OverflowError, "task_size"),
        ((bytes(4),), ValueError, r"small\.bin.*read-only"),
        ((bytes(4), 2), ValueError, "read-only"),
        ((np.empty(8)[::2], 2), ValueError, "contiguous"),
        ((np.empty((4, 4))[:2, :2],), ValueError, "contiguous"),
        ((np.empty(4, object), 8), ValueError, "Python objects"),
        (([1],), TypeError, "list"),
    ],
)
def test_bad_arguments_are_named(small, arguments, kind, words):
    with kvikio.CuFile(small) as file, pytest.raises(kind, match=words):
        file.read(*arguments)


def test_fortran_order_moves_as_it_lies(small, data, cuda):
    on_host = np.empty((3, 4, 5), "u2", order="F")
    on_gpu = cuda.array(bytes(120), shape=(3, 4, 5), typestr="<u2", strides=(2, 6, 24))
    with kvikio.CuFile(small) as file:
        assert file.read(on_host) == file.read(on_gpu) == 120
        with pytest.raises(NotImplementedError, match="mask"):
            file.read(cuda.array(bytes(4), mask=on_gpu))
    assert on_host.tobytes("F") == on_gpu.tobytes() == data[:120]


def test_no_descriptor_outlives_its_file(small, tmp_path):
    def links():
        return [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]

    kept = kvikio.CuFile(small)
    assert str(small) in links()
    kept.close()
    kvikio.CuFile(small).read(bytearray(9))
    kvikio.Mmap(small).read(bytearray(9), 9)
    with pytest.raises(RuntimeError, match="directory"):
        kvikio.CuFile(tmp_path)
    assert not {str(small), str(tmp_path)} & set(links())


def test_a_future_waits_for_the_arrays_stream_and_keeps_all_alive(path, data, cuda):
    stream = cuda.stream()
    array = cuda.array(bytes(MIB), stream=stream)
    address, alive = array.address, weakref.ref(array)
    cuda.hold(stream)
    with kvikio.CuFile(path) as file:
        future = file.pread(array)
    del file, array
    assert alive() is not None
    assert not eventually(future.done, 0.05)
    cuda.release()
    assert future.get() == MIB
    assert cuda.download(address, MIB) == data[:MIB]


def test_raw_calls_take_an_offset_into_gpu_memory(small, data, cuda):
    array = cuda.array(bytes(100))
    with kvikio.CuFile(small, "r+") as file:
        assert file.raw_read(array, 10, 7, 20) == 10
        assert file.raw_read(array, dev_offset=95) == 5
        assert file.raw_write(array, 12, 10000, 19) == 12
        for size, dev_offset in (10, 91), (None, 101):
            with pytest.raises(ValueError, match="greater than the size"):
                file.raw_read(array, size, 0, dev_offset)
        with pytest.raises(ValueError, match="Non-CUDA"):
            file.raw_read(bytearray(4))
    assert array.tobytes() == bytes(20) + data[7:17] + bytes(65) + data[:5]
    assert small.read_bytes()[10000:] == b"\0" + data[7:17] + b"\0"


def test_stream_calls_run_in_the_streams_order(small, data, cuda):
    stream, array = cuda.stream(), cuda.array(bytes(5000))
    kvikio.stream_register(stream, 15)
    with kvikio.CuFile(small, "r+") as file:
        read = file.raw_read_async(array, stream, file_offset=1)
        written = file.raw_write_async(array, stream, 4000, 10000, 3)
        assert (written.check_bytes_done(), read.check_bytes_done()) == (4000, 5000)
        past_the_end = file.raw_read_async(array, stream, file_offset=13000)
        with pytest.raises(RuntimeError, match="EOF"):
            past_the_end.check_bytes_done()
    kvikio.stream_deregister(stream)
    assert small.read_bytes()[10000:] == data[4:4004]


def test_checking_a_stream_future_waits_for_later_work_too(small, cuda):
    stream = cuda.stream()
    future = kvikio.CuFile(small).raw_read_async(cuda.array(bytes(10)), stream)
    cuda.hold(stream)
    released = threading.Event()
    threading.Timer(0.05, lambda: (released.set(), cuda.release())).start()
    assert future.check_bytes_done() == 10
    assert released.is_set()


def test_dropping_a_stream_future_waits_for_the_transfer(small, cuda):
    stream, array = cuda.stream(), cuda.array(b"new")
    cuda.hold(stream)
    threading.Timer(0.05, cuda.release).start()
    kvikio.CuFile(small, "w").raw_write_async(array, stream)
    assert small.read_bytes() == b"new"


def test_a_mapping_reads_within_its_range(small, data, guarded):
    target = guarded(2000)
    mapping = kvikio.Mmap(small, "r", None, 9000)
    assert (mapping.initial_map_size(), mapping.initial_map_offset()) == (1000, 9000)
    assert mapping.read(target.buffer, offset=9100) == 900
    assert mapping.pread(target.buffer, 5, 9000).get() == 5
    assert target.contents() == (data[9000:9005] + data[9105:10000]).ljust(2000, FILL)
    for size, offset in (1, 8999), (1001, 9000), (0, 10001), (None, 10001):
        with pytest.raises(IndexError, match="out of bound"):
            mapping.read(target.buffer, size, offset)
    with pytest.raises(ValueError, match="greater than the size"):
        mapping.read(guarded(10).buffer, offset=9000)
    mapping.close()
    assert (mapping.closed(), mapping.file_size()) == (True, 0)
    with pytest.raises(RuntimeError, match="closed"):
        mapping.read(target.buffer, 1)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [(("w",), ValueError), (("r", 0), ValueError), (("r", 2, 9999), IndexError)],
)
def test_a_bad_mapping_is_refused_and_the_file_kept(small, data, arguments, kind):
    with pytest.raises(kind, match="cannot map"):
        kvikio.Mmap(small, *arguments)
    assert small.read_bytes() == data[:10000]


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_tensors_are_buffers(small, data, place):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 5, 6, device=place, requires_grad=True)
    with kvikio.CuFile(small) as file:
        assert file.read(tensor.permute(2, 1, 0)) == 480
        assert (file.raw_read if place == "cuda" else file.read)(tensor, 7, 1000) == 7
    assert tensor.detach().cpu().numpy().tobytes() == data[1000:1007] + data[7:480]


@needs_gpu
def test_a_cupy_array_is_written_after_its_streams_work(tmp_path, cuda):
    cupy = pytest.importorskip("cupy")
    source = cupy.asarray(np.arange(1000, dtype="u4"))
    array = cupy.asarray(np.zeros(1000, "u4"))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, kvikio.CuFile(tmp_path / "a", "w") as file:
        cuda.hold(stream.ptr)
        threading.Timer(0.05, cuda.release).start()
        cuda.copy(array.data.ptr, source.data.ptr, 4000, stream.ptr)
        assert file.write(array.reshape(10, 100).T, 3996) == 3996
    assert (tmp_path / "a").read_bytes() == np.arange(999, dtype="u4").tobytes()
