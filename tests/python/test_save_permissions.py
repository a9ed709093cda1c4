"""A replacement never lets more people read it."""

import os
import stat
import struct

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

import headrace.dcp
from driver import run_script
from headrace import npy
from saves import files_in, save

ACL = "system.posix_acl_access"
OWNER, USER, GROUP, MASK, OTHERS = 1, 2, 4, 16, 32
FORMS = pytest.mark.parametrize("is_sharded", [False, True])
OLD_FORMS = pytest.mark.parametrize("was_sharded", [False, True])


def set_acl(path, name=ACL):
    """user:1234 may read and write, and the file's group nothing."""
    entries = [(OWNER, 6, -1), (USER, 6, 1234), (GROUP, 0, -1), (MASK, 6, -1), (OTHERS, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except OSError:
        pytest.skip("the temporary folder's file system has no ACLs")
    return acl


def modes(folder):
    return {stat.S_IMODE((folder / name).stat().st_mode) for name in files_in(folder)}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_new_file_gets_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    def save_all():
        save(1, tmp_path, False)
        save(1, tmp_path / "shards", True)
        npy.save(tmp_path / "array", np.ones(3))
        dcp.save({"x": torch.ones(1)}, storage_writer=headrace.dcp.StorageWriter(tmp_path / "dcp"))

    before = os.umask(0o027)
    try:
        save_all()
        assert modes(tmp_path) == {0o640}
        for name in files_in(tmp_path):
            (tmp_path / name).chmod(0o604)
        save_all()
        assert modes(tmp_path) == {0o604}
    finally:
        os.umask(before)


@FORMS
@OLD_FORMS
def test_tensors_stay_as_private_as_any_of_their_files(tmp_path, was_sharded, is_sharded):
    save(1, tmp_path, was_sharded)
    max(tmp_path.glob("*.safetensors")).chmod(0o600)
    save(2, tmp_path, is_sharded)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*.safetensors")} == {0o600}


@FORMS
@OLD_FORMS
def test_an_acl_is_kept(tmp_path, was_sharded, is_sharded):
    save(1, tmp_path, was_sharded)
    acls = {set_acl(path) for path in tmp_path.iterdir()}
    save(2, tmp_path, is_sharded)
    assert {os.getxattr(path, ACL) for path in tmp_path.iterdir()} == acls


def test_a_folders_default_acl_does_not_reach_a_replacement(tmp_path):
    save(1, tmp_path, False)
    (path,) = tmp_path.iterdir()
    path.chmod(0o640)
    set_acl(tmp_path, "system.posix_acl_default")
    save(2, tmp_path, False)
    assert (os.listxattr(path).count(ACL), modes(tmp_path)) == (0, {0o640})


@pytest.mark.skipif(os.geteuid() != 0, reason="it changes users, which needs root")
@pytest.mark.parametrize(("old", "new"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_group_that_cannot_be_kept_passes_nothing_on_to_another(tmp_path, old, new):
    save(1, tmp_path, False)
    (path,) = tmp_path.iterdir()
    os.chown(path, 1234, 4321)
    path.chmod(old)
    tmp_path.chmod(0o777)
    script = """
        import os, sys, saves
        os.chdir(sys.argv[1])
        os.setgroups([]), os.setgid(1234), os.setuid(1234)
        saves.save(2, ".", False)
    """
    run_script(script, tmp_path)
    assert (path.stat().st_gid, modes(tmp_path)) == (1234, {new})
