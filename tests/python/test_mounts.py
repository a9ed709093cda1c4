"""Reads and writes on file systems that are slow, frozen or limited."""

import errno
import fcntl
import os
import threading

import pytest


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
