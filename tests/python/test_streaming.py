"""Chunks, stream order and await."""

import asyncio
import gc
import os

import numpy as np
import pytest

import headrace
from driver import eventually, run_script


@pytest.fixture
def file(path):
    with headrace.open(path, "r+") as file:
        yield file


def test_chunks_reuse_a_few_buffers_but_never_one_that_is_kept(file, data, cuda):
    addresses, parts = set(), []
    for chunk in file.chunks("256KiB", "cuda", offset=5):
        assert chunk.offset == 5 + sum(map(len, parts))
        addresses.add(chunk.address)
        parts.append(cuda.download(chunk.address, chunk.nbytes))
    assert b"".join(parts) == data[5:]
    assert len(addresses) <= 5
    kept = [np.from_dlpack(chunk) for chunk in file.chunks(100_000, "cpu", length=999_999)]
    assert np.concatenate(kept).tobytes() == data[:999_999]


def test_chunks_can_be_abandoned_and_notice_a_shortened_file(file, path, data):
    first = next(file.chunks(1000, "cpu"))
    assert bytes(first) == data[:1000]
    assert list(file.chunks(1000, "cpu", offset=len(data))) == []
    with pytest.raises(ValueError, match="chunk size"):
        file.chunks(0)
    chunks = file.chunks(1000, "cpu")
    os.truncate(path, 1500)
    assert len(next(chunks)) == 1000
    with pytest.raises(OSError, match="shortened"):
        next(chunks)


def test_an_ordered_read_survives_dropping_its_request_and_file(path, data, cuda):
    stream, array, copy = cuda.stream(), cuda.array(bytes(len(data))), cuda.array(bytes(len(data)))
    cuda.hold(stream)
    headrace.open(path).submit_read(array, stream=stream)
    cuda.copy(copy.address, array.address, len(data), stream)
    del array
    gc.collect()
    assert copy.tobytes() == bytes(len(data))
    cuda.release()
    assert eventually(lambda: copy.tobytes() == data)


def test_exit_with_ordered_requests_pending_finishes_the_writes(path, data):
    script = """
        import sys, driver, headrace
        stream, buffer = driver.start().stream(), headrace.load(sys.argv[1], "cuda")
        source, target = headrace.open(sys.argv[1]), headrace.open(sys.argv[1] + ".copy", "w")
        target.submit_write(buffer, 0, stream=stream)
        for _ in range(20):
            source.submit_read(buffer, stream=stream)
    """
    run_script(script, path, gpu=True)
    assert path.with_name("data.bin.copy").read_bytes() == data


def test_many_requests_are_awaited_at_once_and_leak_no_descriptor(file, data):
    async def read(index):
        buffer = bytearray(5000)
        report = await file.submit_read(buffer, index)
        return buffer[: report.nbytes]

    async def main():
        sizes = (await file.submit_ranges(bytearray(9), [len(data) - 1], [9])).sizes
        return list(sizes), await asyncio.gather(*map(read, range(3000)))

    asyncio.run(main())
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert asyncio.run(main()) == ([1], [data[index : index + 5000] for index in range(3000)])
    assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208


def test_the_loop_runs_while_a_request_waits_and_a_timeout_cancels_it(file, data, cuda):
    array = cuda.array(bytes(100))

    async def main():
        cuda.hold()
        abandoned, wanted = file.submit_read(array), file.submit_read(array)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(abandoned, 0.05)
        with pytest.raises(headrace.CancelledError):
            abandoned.result(10)
        asyncio.get_running_loop().call_later(0.05, cuda.release)
        return await wanted

    assert asyncio.run(main()).nbytes == 100
    assert array.tobytes() == data[:100]
