"""Reads and writes on file systems that are slow, frozen or limited."""

import errno
import fcntl
import itertools
import os
import threading

import numpy as np
import pytest

import driver
import headrace
from headrace import safetensors

KIB = 1 << 10
MIB = 1 << 20


def fails(number):
    return pytest.raises(OSError, check=lambda error: error.errno == number)


def test_the_double_takes_away_what_it_is_told_to(mount):
    refusals = dict.fromkeys(("rename_errno", "link_errno", "unlink_errno"), errno.EPERM)
    limited = mount(**refusals, lock_errno=errno.ENOLCK)
    path = limited.path / "a"
    path.write_bytes(b"abc")
    for refused in (os.rename, os.link):
        with fails(errno.EPERM):
            refused(path, limited.path / "b")
    with fails(errno.EPERM):
        path.unlink()
    with path.open("r+b") as file:
        for lock in (fcntl.flock, fcntl.lockf):
            with fails(errno.ENOLCK):
                lock(file, fcntl.LOCK_EX)

    limited.freeze()
    reader = threading.Thread(target=path.read_bytes)
    reader.start()
    limited.await_held()
    limited.thaw()
    reader.join()
    assert limited.reads() == [4096]


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_double_has_the_rules_of_mountpoint(mount, overwrite):
    bucket = mount(sequential=True, overwrite=overwrite)
    path, stored = bucket.path / "a", bucket.backing / "a"
    with path.open("wb", buffering=0) as file:
        file.write(b"abc")
        assert (list(bucket.path.iterdir()), path.stat().st_size) == ([path], 3)
        assert not stored.exists()
        with fails(errno.EPERM):
            path.read_bytes()
        os.fsync(file.fileno())
        assert stored.read_bytes() == b"abc"
        with fails(errno.EIO):
            file.write(b"d")
    with fails(errno.ENOSYS):
        path.rename(bucket.path / "b")
    with fails(errno.EPERM):
        path.open("ab")
    if overwrite:
        path.write_bytes(b"new")
    else:
        with fails(errno.EPERM):
            path.write_bytes(b"new")
    assert path.read_bytes() == (b"new" if overwrite else b"abc")

    descriptor = os.open(bucket.path / "gap", os.O_WRONLY | os.O_CREAT)
    for offset in (1, 0):
        with fails(errno.EINVAL):
            os.pwrite(descriptor, b"x", offset)
    with fails(errno.EINVAL):
        os.close(descriptor)
    assert list(bucket.backing.iterdir()) == [stored]


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(0).bytes(36 * MIB + 123)


def read_whole(path, buffer, **settings):
    with headrace.override(**settings), headrace.open(path) as file:
        return file.read_into(buffer)


def read_pinned(path, buffer):
    with headrace.open(path) as file, file.pin():
        file.read_into(buffer)


def read_ranges(path, buffer, size):
    with headrace.open(path) as file:
        file.read_ranges(buffer, np.arange(0, path.stat().st_size, size), size)


COLD_READS = {
    "whole": read_whole,
    "sparing the CPU": lambda path, buffer: read_whole(path, buffer, prefer="low_cpu"),
    "pinned": read_pinned,
    "files": lambda path, buffer: headrace.read_files([path], buffer),
    "large ranges": lambda path, buffer: read_ranges(path, buffer, 4 * MIB),
    "small ranges": lambda path, buffer: read_ranges(path, buffer, 4 * KIB),
    "tiny ranges": lambda path, buffer: read_ranges(path, buffer, 128),
}


def assert_few_requests(mounted, size, mean=96 * KIB):
    """Plain reads take 128 KiB a request or more. Threads that meet split some."""
    reads = mounted.reads()
    assert size <= sum(reads) <= 1.1 * size
    assert len(reads) <= size / mean


@pytest.mark.parametrize("way", COLD_READS)
def test_a_cold_read_asks_for_each_byte_once_in_large_requests(mount, guarded, large, way):
    mounted, data = mount(attribute_ms=1000), large[: 12 * MIB]
    (mounted.backing / "a").write_bytes(data)
    memory = guarded(len(data))
    headrace.configure(threads=4)
    COLD_READS[way](mounted.path / "a", memory.buffer)
    assert memory.contents() == data
    # The readahead for tiny ranges starts small for each thread.
    assert_few_requests(mounted, len(data), (24 if way == "tiny ranges" else 96) * KIB)


def test_a_cold_checkpoint_is_read_in_large_requests(mount, large):
    mounted = mount(attribute_ms=1000)
    tensors = dict(zip("abc", np.array_split(np.frombuffer(large, "u1"), 3), strict=True))
    safetensors.save_file(tensors, mounted.backing / "a.safetensors")
    with safetensors.safe_open(mounted.path / "a.safetensors", "np") as file:
        assert b"".join(file.get_tensor(name).tobytes() for name in "abc") == large
    assert_few_requests(mounted, len(large))


@pytest.mark.parametrize("cache", ["auto", "bypass"])
def test_an_object_is_read_without_restarting_its_download(mount, guarded, large, cache):
    bucket = mount(sequential=True, attribute_ms=1000)
    (bucket.backing / "a").write_bytes(large)
    memory = guarded(len(large))
    report = read_whole(bucket.path / "a", memory.buffer, threads=8, cache=cache)
    assert memory.contents() == large
    assert any("in order" in reason for reason in report.reasons)
    # The mount's own threads may overtake each other.
    assert bucket.restarts() < len(bucket.reads()) / 2


@pytest.mark.parametrize("mode", ["w", "w+", "x"])
def test_a_large_write_reaches_a_mount_that_takes_only_appends(mount, device, cuda, large, mode):
    bucket, data = mount(sequential=True), large[: 9 * MIB + 123]
    buffer = cuda.array(data) if device == "cuda" else data
    headrace.configure(threads=8, task_size="256KiB")
    with headrace.open(bucket.path / "a", mode) as file:
        file.write(b"head", 0)
        file.write(buffer, 4)
        file.submit_write(buffer, 4 + len(data)).result()
    assert (bucket.backing / "a").read_bytes() == b"head" + data + data


def test_the_double_has_the_rules_of_rclone(mount):
    remote = mount(streaming=True)
    with (remote.path / "a").open("wb", buffering=0) as first:
        with fails(errno.ESPIPE):
            os.pwrite(first.fileno(), b"x", 1)
        with (remote.path / "a").open("r+b") as second:
            second.write(b"lost")
    assert (remote.backing / "a").read_bytes() == b""


def write_backward_ranges(file, place, data):
    offsets = np.arange(0, len(data), 64 * KIB)[::-1].copy()
    file.write_ranges(place(data), offsets, 64 * KIB, buf_offsets=offsets)


def submit_parts(file, place, data):
    size = len(data)
    cuts = [0, size // 2, *range(size - 64 * KIB, size + 1, 8 * KIB)]
    parts = {start: place(data[start:end]) for start, end in itertools.pairwise(cuts)}
    for request in [file.submit_write(part, start) for start, part in parts.items()]:
        request.result()


WRITES = {
    "whole": lambda file, place, data: file.write(place(data), 0),
    "backward ranges": write_backward_ranges,
    "submitted parts": submit_parts,
}


@pytest.mark.parametrize("cache", ["auto", "keep", "bypass"])
@pytest.mark.parametrize("way", WRITES)
def test_a_write_reaches_a_mount_where_each_open_is_an_upload(
    mount, device, cuda, large, way, cache
):
    remote, data = mount(streaming=True), large[: 5 * MIB]
    headrace.configure(threads=8, task_size="256KiB", cache=cache)
    with headrace.open(remote.path / "a", "w") as file:
        WRITES[way](file, cuda.array if device == "cuda" else bytes, data)
    assert (remote.backing / "a").read_bytes() == data


@pytest.mark.parametrize("flag", [os.O_DIRECT, os.O_APPEND])
def test_a_descriptor_for_writing_on_fuse_is_not_opened_again(mount, large, flag):
    remote, data = mount(streaming=True), large[: 5 * MIB + 1]
    descriptor = os.open(remote.path / "a", os.O_WRONLY | os.O_CREAT | flag)
    with headrace.open(descriptor, "w") as file:
        file.write(data, 0)
        if flag == os.O_APPEND:
            with pytest.raises(ValueError, match="only at the end"):
                file.write(b"x", 0)
            with pytest.raises(ValueError, match="only at the end"):
                file.write_ranges(b"x", [0], 1)
    os.close(descriptor)
    assert (remote.backing / "a").read_bytes() == data


def requests_for_small_reads(mounted, name, read_all):
    tensors = {f"t{i:03}": np.full(4096, i, "f4") for i in range(300)}
    safetensors.save_file(tensors, mounted.backing / name)
    mounted.requests()
    read_all(mounted.path / name)
    return mounted.requests()


def read_plainly(path):
    with path.open("rb", buffering=0) as file:
        while file.read(16 * KIB):
            pass


def read_in_steps(path):
    with headrace.open(path) as file:
        for offset in range(0, file.size, 16 * KIB):
            file.read_into(bytearray(16 * KIB), offset)


def get_each_tensor(path):
    with safetensors.safe_open(path, "np") as file:
        for i, name in enumerate(file.offset_keys()):
            assert (file.get_tensor(name) == i).all()


@pytest.mark.parametrize("attribute_ms", [0, 60000])
@pytest.mark.parametrize("read_all", [read_in_steps, get_each_tensor])
def test_small_reads_make_no_more_requests_than_plain_ones(mount, attribute_ms, read_all):
    mounted = mount(attribute_ms=attribute_ms)
    plain = requests_for_small_reads(mounted, "plain", read_plainly)
    # Opening takes a few, and the size is asked for once a second.
    assert requests_for_small_reads(mounted, "ours", read_all) <= plain + 30


def test_small_reads_on_fuse_follow_the_size_of_the_file(mount):
    mounted, buffer = mount(), bytearray(6)
    (mounted.backing / "a").write_bytes(b"abc")
    with headrace.open(mounted.path / "a") as file:
        assert file.read_into(buffer, 0).nbytes == 3
        (mounted.backing / "a").write_bytes(b"abcdef")
        assert file.read_into(buffer, 0).nbytes == 6
        os.truncate(mounted.path / "a", 2)
        assert file.read_into(buffer, 0).nbytes == 2


def test_a_write_out_of_order_names_the_cause(mount):
    file = headrace.open(mount(sequential=True).path / "a", "w")
    with pytest.raises(OSError, match=r"at byte 5; .* only in order"):
        file.write(b"abc", 5)
    with fails(errno.EINVAL):
        file.close()


def test_a_cold_read_has_several_requests_in_flight_however_few_the_cores(mount, large):
    mounted, buffer = mount(attribute_ms=1000), bytearray(len(large))
    (mounted.backing / "a").write_bytes(large)
    with headrace.open(mounted.path / "a") as file:
        mounted.freeze()
        request = file.submit_read(buffer, 0)
        mounted.await_held(8)
        mounted.thaw()
        request.result()
    assert buffer == large


STALLS = """
    import os, sys, threading
    from pathlib import Path

    import numpy as np

    import driver, headrace, mounts
    from headrace import safetensors

    folder, size, cap = Path(sys.argv[1]), 1 << 18, 1 << 20
    data, cuda = os.urandom(size), driver.start()
    headrace.configure(threads=2, staging_size=cap)
    (folder / "healthy").write_bytes(data)

    def use_healthy_files():
        with headrace.open(folder / "healthy") as file:
            buffer = cuda.array(bytes(size))
            file.submit_read(buffer, 0).result(timeout=30)
            assert buffer.tobytes() == data
        buffer = cuda.array(bytes(size))
        headrace.read_files([folder / "healthy"], buffer)
        assert buffer.tobytes() == data
        safetensors.save_file({"a": buffer}, folder / "saved.safetensors")
        with safetensors.safe_open(folder / "saved.safetensors", "np") as file:
            assert file.get_tensor("a").tobytes() == data

    with mounts.Mount(folder / "fuse") as mounted:
        requests, threads, buffers = [], [], []
        for i in range(12):
            for name in ("read", "direct", "listed", "written"):
                (mounted.backing / f"{name}{i}").write_bytes(data)
            safetensors.save_file({"a": np.frombuffer(data, "u1")}, mounted.backing / f"model{i}")
        mounted.freeze()
        for i in range(12):
            buffers += [cuda.array(bytes(size)) if i % 2 else bytearray(size) for _ in range(4)]
            read, direct, listed, loaded = buffers[-4:]
            requests.append(headrace.open(mounted.path / f"read{i}").submit_read(read, 0))
            with headrace.override(cache="bypass"):
                requests.append(headrace.open(mounted.path / f"direct{i}").submit_read(direct, 0))
            written = headrace.open(mounted.path / f"written{i}", "r+")
            requests.append(written.submit_write(cuda.array(data[::-1]), 0))
            loaded = loaded if i % 2 else np.frombuffer(loaded, "u1")
            for function, *arguments in (
                (headrace.read_files, [mounted.path / f"listed{i}"], listed),
                (safetensors.load_into, {"a": loaded}, mounted.path / f"model{i}"),
            ):
                threads.append(threading.Thread(target=function, args=arguments, daemon=True))
                threads[-1].start()
        mounted.await_held(8)
        use_healthy_files()
        assert not any(request.done() for request in requests)
        mounted.thaw()
        for request in requests:
            request.result(timeout=30)
        for thread in threads:
            thread.join()
        for buffer in buffers:
            assert (buffer.tobytes() if hasattr(buffer, "tobytes") else buffer) == data
        assert (mounted.backing / "written0").read_bytes() == data[::-1]
        assert driver.eventually(lambda: headrace.staging_in_use() <= cap)
"""


def test_many_handles_on_a_frozen_mount_hold_up_no_other(mount, tmp_path):
    mount()  # skips where there can be none
    driver.run_script(STALLS, tmp_path, gpu=True)
