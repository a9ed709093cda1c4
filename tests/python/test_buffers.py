import array
import ctypes
import gc
import mmap

import ml_dtypes
import numpy as np
import pytest

import headrace


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.fixture
def file(path):
    with headrace.open(path, "r+") as file:
        yield file


@pytest.mark.parametrize(
    "buffer",
    [
        bytearray(24),
        memoryview(bytearray(30))[3:27],
        array.array("d", [0, 0, 0]),
        mmap.mmap(-1, 24),
        (ctypes.c_int32 * 6)(),
        np.zeros((2, 3), "f4"),
        np.zeros(3, "M8[ns]"),
        np.zeros(12, ml_dtypes.bfloat16),
        np.zeros(2, [("Offset", "i8"), ("O", "f4")]),
        np.zeros((), "V24"),
    ],
    ids=lambda buffer: str(getattr(buffer, "dtype", type(buffer).__name__)),
)
def test_any_host_buffer_is_filled_in_place(file, data, buffer):
    report = file.read_into(buffer, 5)
    assert (report.nbytes, report.staged_bytes) == (24, 0)
    assert (buffer.tobytes() if hasattr(buffer, "tobytes") else bytes(buffer)) == data[5:29]


@pytest.mark.parametrize("wrapper", [OnlyDLPack, OldDLPack])
def test_dlpack_alone_is_enough(file, data, wrapper):
    base = np.zeros((4, 5), "i2")
    file.read_into(wrapper(base[1:3]))
    assert base.tobytes() == bytes(10) + data[:20] + bytes(10)
    with pytest.raises(ValueError, match="contiguous"):
        file.read_into(wrapper(base[:, :2]))


@pytest.mark.parametrize(
    ("buffer", "error", "cause"),
    [
        (np.zeros(10, "u1")[::2], ValueError, "contiguous"),
        (np.zeros((2, 3), "u1").T, ValueError, "contiguous"),
        (np.zeros(10, "u1")[::-1], ValueError, "contiguous"),
        (np.zeros(3, object), ValueError, "Python objects"),
        (np.zeros(3, [("a", "M8[s]"), ("b", object)]), ValueError, "Python objects"),
        (np.zeros(3, np.dtypes.StringDType()), ValueError, "Python objects"),
        ((ctypes.py_object * 2)(), ValueError, "Python objects"),
        ("text", TypeError, "a str is not"),
        ([1, 2], TypeError, "a list is not"),
        (None, TypeError, "NoneType"),
    ],
    ids=range(10),
)
def test_unfit_buffers_are_refused_in_both_directions(file, path, data, buffer, error, cause):
    for transfer in (file.read_into, file.write, file.submit_read, file.submit_write):
        with pytest.raises(error, match=rf"data\.bin.*{cause}"):
            transfer(buffer, 0)
    assert path.read_bytes() == data


def test_read_only_buffers_can_be_written_but_not_filled(file, path, cuda):
    frozen = np.frombuffer(b"abcd", "u1")
    for buffer in (b"abcd", frozen, OnlyDLPack(frozen), cuda.array(b"abcd", read_only=True)):
        with pytest.raises(ValueError, match="read-only"):
            file.read_into(buffer)
        file.write(b"....", 0)
        file.write(buffer, 0)
        assert path.read_bytes()[:4] == b"abcd"


def test_the_cuda_array_interface_is_read_carefully(file, data, cuda):
    fitting = cuda.array(bytes(48), shape=(2, 1, 3), typestr="<M8[ns]", strides=(24, 999, 8))
    assert file.read_into(fitting).routes == {"buffered": 48}
    assert fitting.tobytes() == data[:48]
    for interface, cause in [
        ({"shape": (24,), "strides": (2,)}, "contiguous"),
        ({"mask": fitting}, "mask"),
        ({"shape": (49,)}, "too small"),
    ]:
        unfit = cuda.array(bytes(48), **interface)
        with pytest.raises(ValueError, match=cause):
            file.read_into(unfit)
        assert unfit.tobytes() == bytes(48)


def test_a_loaded_host_buffer_is_shared_and_outlives_its_owner(path, data):
    buffer = headrace.load(path, device="cpu")
    assert (len(buffer), buffer.device, buffer.report.nbytes) == (len(data), "cpu", len(data))
    assert not hasattr(buffer, "__cuda_array_interface__")
    views = [np.from_dlpack(buffer), np.from_dlpack(OldDLPack(buffer)), np.asarray(buffer)]
    assert {view.ctypes.data for view in views} == {buffer.address}
    with pytest.raises(BufferError):
        buffer.__dlpack__(copy=True)
    view = views[0]
    del buffer, views
    gc.collect()
    assert view.tobytes() == data


def test_load_defaults_to_the_gpu(path, data, cuda):
    buffer = headrace.load(path)
    assert (buffer.device, buffer.__dlpack_device__()) == ("cuda:0", (2, 0))
    assert cuda.download(buffer.__cuda_array_interface__["data"][0], len(data)) == data
    with pytest.raises(BufferError, match="GPU 0"):
        memoryview(buffer)
    with headrace.open(path, "w") as file:
        file.write(OnlyDLPack(buffer), 0)
    assert path.read_bytes() == data


def test_load_takes_empty_files_and_names_bad_devices(path, cuda):
    path.write_bytes(b"")
    assert [len(headrace.load(path, device)) for device in ("cpu", "cuda")] == [0, 0]
    with pytest.raises(ValueError, match=r"data\.bin.*'gpu'"):
        headrace.load(path, "gpu")
    with pytest.raises(headrace.Error, match=r"data\.bin.*no GPU 99"):
        headrace.load(path, "cuda:99")
