import concurrent.futures
import errno
import signal
import sys
import time
import weakref

import numpy as np
import pytest

import headrace
from driver import eventually


@pytest.fixture
def file(path):
    with headrace.open(path, "r+") as file:
        yield file


def test_a_request_can_time_out_and_then_finish(file, data, cuda):
    array = cuda.array(bytes(len(data)))
    cuda.hold()
    request = file.submit_read(array)
    for timeout in (0, -1, 0.06):
        with pytest.raises(TimeoutError, match=r"data\.bin"):
            request.result(timeout)
    assert (request.done(), request.progress()) == (False, 0)
    cuda.release()
    assert request.result() == request.result(0)
    assert (request.done(), request.progress(), request.cancel()) == (True, len(data), False)
    assert array.tobytes() == data


def test_a_cancelled_request_raises(file, path, data, cuda):
    array = cuda.array(bytes(100))
    cuda.hold()
    request = file.submit_write(array, 0)
    assert request.cancel()
    with pytest.raises(headrace.CancelledError, match=r"data\.bin") as raised:
        request.result()
    assert raised.value.errno == errno.ECANCELED
    assert isinstance(raised.value, concurrent.futures.CancelledError)
    assert path.read_bytes() == data


def test_dropping_everything_keeps_the_buffer_just_until_the_end(path, cuda):
    array = cuda.array(b"finished")
    alive = weakref.ref(array)
    cuda.hold()
    headrace.open(path, "w").submit_write(array, 0)
    del array
    time.sleep(0.05)
    assert alive() is not None
    cuda.release()
    assert eventually(lambda: alive() is None)
    assert path.read_bytes() == b"finished"


def test_a_host_buffer_cannot_be_resized_until_the_result_is_in(file):
    buffer = bytearray(100)
    request = file.submit_read(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    request.result()
    buffer.clear()


def test_a_write_that_fails_unwatched_is_reported(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda problem: seen.append(problem.exc_value))
    headrace.open("/dev/full", "w").submit_write(b"abc", 0)
    assert eventually(lambda: seen)
    assert seen[0].errno == errno.ENOSPC


def test_the_stream_named_by_the_array_or_the_call_is_followed(file, path, cuda):
    stream = cuda.stream()
    finished = cuda.array(b"finished")
    array = cuda.array(bytes(8), stream=stream)
    cuda.hold(stream)
    cuda.copy(array.address, finished.address, 8, stream)
    request = file.submit_write(array, 0)
    with pytest.raises(TimeoutError):
        request.result(0.05)
    file.submit_write(array, 8, stream=cuda.stream()).result(10)
    cuda.release()
    request.result()
    assert path.read_bytes()[:16] == b"finished" + bytes(8)
    with pytest.raises(TypeError, match="not a CUDA stream"):
        file.read_into(array, stream="default")


@pytest.mark.parametrize("wait", ["result", "read_into", "stream"])
def test_ctrl_c_interrupts_a_wait(file, cuda, wait):
    array = cuda.array(bytes(100))
    cuda.hold()
    waits = {
        "result": lambda: file.submit_read(array).result(),
        "read_into": lambda: file.read_into(array),
        "stream": lambda: file.read_into(array, stream=0),
    }
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            waits[wait]()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert array.tobytes() == bytes(100)


def test_many_threads_share_a_file(file, data):
    def read(offset):
        buffer = np.empty(700_001, "u1")
        count = file.submit_read(buffer, offset).result().nbytes
        return buffer[:count].tobytes() == data[offset : offset + buffer.size]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read, range(0, len(data), 33_333)))
