"""Pending transfers give what KvikIO's one thread gives by running them in turn."""

import contextlib
import fcntl
import os
import random
import threading
import weakref

import pytest

import headrace.compat.kvikio as kvikio
from driver import eventually, run_script
from headrace.compat.kvikio._spans import Spans
from kvikio_support import untouched  # noqa: F401

# Above gds_threshold, so that a transfer of GPU memory stays pending.
SIZE = 20000
OLD, ONES, TWOS = (bytes([value]) * SIZE for value in (9, 1, 2))


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.bin"
    path.write_bytes(OLD * 2)
    return path


@pytest.fixture
def held(cuda):
    """Makes a GPU array whose transfers cannot start before cuda.release()."""

    def held(content):
        stream = cuda.stream()
        array = cuda.array(content, stream=stream)
        cuda.hold(stream)
        return array

    return held


@contextlib.contextmanager
def released_soon(cuda):
    timer = threading.Timer(0.05, cuda.release)
    timer.start()
    try:
        yield
    finally:
        timer.join()


@pytest.mark.parametrize("kind", [kvikio.CuFile, kvikio.Mmap])
@pytest.mark.parametrize("call", ["read", "pread"])
def test_a_read_sees_a_pending_write_under_any_name(old, cuda, held, kind, call):
    os.link(old, old.with_name("link"))
    buffer = bytearray(4)
    with kvikio.CuFile(old, "r+") as file:
        file.pwrite(held(ONES))
        with released_soon(cuda):
            result = getattr(kind(old.with_name("link")), call)(buffer, 4, SIZE - 2)
            assert (result if call == "read" else result.get()) == 4
    assert buffer == b"\1\1\x09\x09"


def test_a_write_comes_after_pending_reads_and_writes_of_its_range(old, cuda, held):
    with kvikio.CuFile(old, "r+") as file:
        array = held(TWOS)
        first = file.pread(array)
        with released_soon(cuda):
            file.pwrite(ONES).get()
        assert (first.get(), array.tobytes()) == (SIZE, OLD)
        first = file.pwrite(held(ONES))
        with released_soon(cuda):
            assert file.pwrite(TWOS).get() == first.get()
    assert old.read_bytes() == TWOS + OLD


def test_a_buffer_is_filled_and_emptied_in_turn(mount, tmp_path):
    slow = mount(latency_us=20000)
    (slow.backing / "a").write_bytes(ONES)
    (tmp_path / "b").write_bytes(TWOS)
    buffer = bytearray(SIZE)
    with kvikio.CuFile(slow.path / "a", "r+") as far, kvikio.CuFile(tmp_path / "b", "r+") as near:
        futures = far.pread(buffer), near.pwrite(memoryview(buffer)[1:], file_offset=SIZE)
        futures += far.pwrite(buffer, file_offset=SIZE), near.pread(buffer)
        assert sum(future.get() for future in futures) == 4 * SIZE - 1
    assert (tmp_path / "b").read_bytes() == TWOS + ONES[1:]
    assert ((slow.backing / "a").read_bytes(), buffer) == (ONES * 2, TWOS)


def test_a_read_sees_the_hole_that_a_pending_write_leaves(tmp_path, cuda, held):
    buffer = bytearray(b"full")
    with kvikio.CuFile(tmp_path / "a", "w+") as file:
        file.pwrite(held(ONES), file_offset=100)
        with released_soon(cuda):
            assert file.pread(buffer).get() == 4
    assert buffer == bytes(4)


@pytest.mark.parametrize("call", ["write", "pwrite"])
def test_the_end_of_the_last_is_the_end_of_all(old, cuda, held, call):
    with kvikio.CuFile(old, "r+") as file:
        file.pwrite(held(ONES))
        with released_soon(cuda):
            result = getattr(file, call)(TWOS, file_offset=SIZE)
            assert (result if call == "write" else result.get()) == SIZE
            assert old.read_bytes() == ONES + TWOS


@pytest.mark.parametrize("threads", [1, 4])
def test_those_that_do_not_conflict_run_side_by_side(old, cuda, held, threads):
    buffer = bytearray(SIZE)
    with kvikio.defaults.set("num_threads", threads), kvikio.CuFile(old, "r+") as file:
        futures = file.pread(held(ONES)), file.pread(buffer), file.pwrite(TWOS, file_offset=SIZE)
        assert eventually(lambda: buffer == OLD and old.read_bytes() == OLD + TWOS)
        assert not futures[2].done() if threads == 1 else eventually(futures[2].done)
        cuda.release()
        assert [future.get() for future in futures] == [SIZE] * 3


def test_a_small_gpu_transfer_is_over_when_the_call_returns(old, cuda, held):
    with kvikio.CuFile(old, "r+") as file:
        array = held(b"new")
        with released_soon(cuda):
            file.pwrite(array)
            assert old.read_bytes()[:4] == b"new\x09"
        array = held(bytes(4))
        with released_soon(cuda):
            future = file.pread(array)
            assert (array.tobytes(), future.done(), future.get()) == (b"new\x09", True, 4)
        with pytest.raises(RuntimeError, match="EOF"):
            file.pread(array, file_offset=2 * SIZE)


@pytest.mark.parametrize("kind", ["sequential", "streaming"])
@pytest.mark.parametrize("call", ["write", "pwrite"])
def test_pending_writes_reach_a_mount_that_takes_only_appends(mount, cuda, held, kind, call):
    bucket = mount(**{kind: True})
    with kvikio.CuFile(bucket.path / "a", "w") as file:
        first = file.pwrite(held(ONES))
        with released_soon(cuda):
            getattr(file, call)(TWOS, file_offset=SIZE)
        assert not file.is_direct_io_supported()
        assert first.get() == file.write(ONES, file_offset=2 * SIZE)
    assert (bucket.backing / "a").read_bytes() == ONES + TWOS + ONES


def test_a_dropped_future_lets_go_of_its_buffer_unasked(old, cuda, held):
    array = held(ONES)
    alive = weakref.ref(array)
    kvikio.CuFile(old).pread(array)
    del array
    cuda.release()
    assert eventually(lambda: alive() is None)


def test_a_failed_write_that_others_waited_for_is_told_once():
    script = """
        import headrace.compat.kvikio as kvikio
        file, data = kvikio.CuFile("/dev/full", "w"), bytes(1 << 20)
        futures = [file.pwrite(data) for _ in range(20)]
        for future in futures[:0:-1]:
            try:
                future.get()
            except RuntimeError as error:
                print(error.__cause__.errno, end=" ")
    """
    result = run_script(script)
    assert result.stdout == "28 " * 19
    assert result.stderr.count("No space left") == 1


def test_a_forked_child_waits_for_none_of_its_parents(old):
    script = """
        import os, sys
        import driver
        import headrace.compat.kvikio as kvikio
        cuda = driver.start()
        stream, file = cuda.stream(), kvikio.CuFile(sys.argv[1], "r+")
        array = cuda.array(bytes(20000), stream=stream)
        cuda.hold(stream)
        future = file.pwrite(array)
        if os.fork() == 0:
            os._exit(file.pread(bytearray(7)).get())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        cuda.release()
        print(future.get())
    """
    assert run_script(script, old, gpu=True).stdout == "7\n20000\n"


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_gives_the_bytes_of_running_in_turn(tmp_path, seed):
    choose = random.Random(seed)
    room = 1 << 18
    memory, *stored = (bytearray(choose.randbytes(room)) for _ in range(3))
    buffer = memoryview(bytearray(memory))
    paths = [tmp_path / name for name in "ab"]
    for path, content in zip(paths, stored, strict=True):
        path.write_bytes(content)
    files = [kvikio.CuFile(path, "r+") for path in paths * 2]
    for _ in range(600):
        which, size = choose.randrange(4), choose.randrange(room >> choose.randrange(3, 9))
        here, there = (slice(at := choose.randrange(room - size), at + size) for _ in range(2))
        if choose.random() < 0.5:
            last = files[which].pread(buffer[here], size, there.start)
            memory[here] = stored[which % 2][there]
        else:
            last = files[which].pwrite(buffer[here], size, there.start)
            stored[which % 2][there] = memory[here]
    last.get()
    assert [buffer == memory, [path.read_bytes() for path in paths] == stored] == [True, True]


def test_spans_know_the_last_to_touch_each_byte():
    choose, spans, last = random.Random(0), Spans(), [0] * 200
    for number in range(1, 3000):
        start = choose.randrange(190)
        end = start + choose.randint(1, 10)
        if choose.random() < 0.5:
            assert spans.latest(start, end) == max(last[start:end])
        elif choose.random() < 0.98:
            spans.add(start, end, number)
            last[start:end] = [number] * (end - start)
        else:
            spans.forget(number - 20)
            last = [n if n > number - 20 else 0 for n in last]


def test_asking_about_a_file_keeps_the_process_lock_on_it(old):
    with kvikio.CuFile(old, "r+") as file:
        fcntl.lockf(file.fileno(), fcntl.LOCK_EX)
        file.is_direct_io_supported()
        kvikio.get_page_cache_info(file.fileno())
        kvikio.drop_file_page_cache(file.fileno())
        with open(f"/proc/self/fdinfo/{file.fileno()}") as facts:  # noqa: PTH123
            assert "POSIX" in facts.read()
