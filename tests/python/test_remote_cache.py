"""The cache folder."""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import headrace
from driver import environment, eventually, run_on_own_mount
from servers.faults import change, drop_headers, refuse, silence, when

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20
LOAD = "import sys, headrace; sys.stdout.buffer.write(headrace.load(sys.argv[1], 'cpu'))"


@pytest.fixture(autouse=True)
def folder(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetched(url, content, **options):
    """How many bytes a load takes from the server."""
    with headrace.remote(**options):
        buffer = headrace.load(url, "cpu")
    assert bytes(buffer) == content
    return buffer.report.routes.get("remote", 0)


def copies(folder):
    return list(folder.glob("*-*.headrace1"))


def space(folder):
    return sum(copy.stat().st_blocks * 512 for copy in copies(folder))


def passed_over(report):
    return any("passed over" in reason for reason in report.reasons)


def start_load(url):
    command = [sys.executable, "-c", LOAD, url]
    return subprocess.Popen(command, env=environment(False), stdout=subprocess.PIPE)


def test_a_second_read_comes_from_the_disk(server, url, blob, guarded):
    for route in ("remote", "buffered"):
        server.log.clear()
        memory = guarded(len(blob) - 7)
        with headrace.open(url) as file:
            assert headrace.explain(file, "cpu", offset=7).routes == {route: len(blob) - 7}
            report = file.read_into(memory.buffer, 7)
        assert memory.contents() == blob[7:]
        assert report.routes == {route: len(blob) - 7}
        assert any("cache folder" in reason for reason in report.reasons)
    assert (len(server.log), report.requests) == (1, 0)


def test_whole_blocks_are_kept_and_only_the_others_fetched(server, url, blob, guarded):
    offsets = [3 * MIB + 5, MIB + 500_000, MIB + 9]
    parts, whole = guarded(30), guarded(len(blob))
    with headrace.open(url) as file:
        assert file.read_ranges(parts.buffer, offsets, 10).routes == {"remote": 30}
        spans = sorted(request.range for request in server.log[1:])
        assert spans == [(MIB, 2 * MIB), (3 * MIB, len(blob))]
        assert file.read_into(whole.buffer).routes == {"remote": 2 * MIB, "buffered": MIB + 123}
    assert parts.contents() == b"".join(blob[at : at + 10] for at in offsets)
    assert whole.contents() == blob
    assert fetched(url, blob) == 0


def test_a_copy_has_the_documented_form_and_is_private(url, blob, folder):
    with headrace.open(url) as file:
        file.read_into(bytearray(1), MIB)
    (copy,) = copies(folder)
    assert copy.name.endswith(f"-{len(blob)}.headrace1")
    content = copy.read_bytes()
    assert content[MIB : 2 * MIB] == blob[MIB : 2 * MIB]
    assert (content[len(blob) : -1], len(content)) == (b"\0\1\0\0", len(blob) + 5)
    for path in (copy, folder / "ledger.headrace1"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_option_beats_the_variable(url, blob, folder, tmp_path):
    assert fetched(url, blob, cache_dir="") == len(blob)
    assert [fetched(url, blob, cache_dir=tmp_path / "a/b") for _ in range(2)] == [len(blob), 0]
    assert not folder.exists()


def test_an_old_version_is_never_served(server, url, blob):
    fetched(url, blob)
    server.objects["/data.bin"] = blob[::-1]
    assert [fetched(url, blob[::-1]) for _ in range(2)] == [len(blob), 0]
    server.fault = refuse(403)
    with pytest.raises(PermissionError):
        headrace.open(url)


@pytest.mark.parametrize("etag", [None, 'W/"weak"'])
def test_an_object_without_a_strong_etag_is_not_cached(server, url, blob, folder, etag):
    server.objects.store("/data.bin", blob, etag)
    server.fault = None if etag else drop_headers("ETag")
    buffer = headrace.load(url, "cpu")
    assert (bytes(buffer), copies(folder)) == (blob, [])
    assert any("strong ETag" in reason for reason in buffer.report.reasons)


def test_a_copy_belongs_to_a_url_and_its_headers_but_not_its_signature(server, other_server, blob):
    content, url = blob[:50_000], f"{server.url}/bucket/a"
    for one in (server, other_server):
        for path in ("/bucket/a", "/bucket/b"):
            one.objects.store(path, content, '"same"')
    for distinct, options in (
        (url, {}),
        (f"{server.url}/bucket/b", {}),
        (f"{url}?version=2", {}),
        (url, {"headers": {"Tenant": "2"}}),
        ("s3://bucket/a", {}),
        ("s3://bucket/a", {"endpoint": other_server.url}),
    ):
        assert fetched(distinct, content, **options) == len(content)
    assert fetched(f"{url}?X-Amz-Signature=1&version=2&X-Amz-Date=2", content) == 0


@pytest.mark.parametrize(
    ("query", "is_signature"),
    [
        *(
            (f"{name}={{}}", False)
            for name in ("st", "se", "sig", "Policy", "Expires", "Signature")
        ),
        ("X-Amz-Date={}", False),
        ("X-Amz-Signature=s&X-Amz-Meta-Part={}", False),
        ("X-Amz-Signature=s&st={}", False),
        ("X-Amz-Signature=s&versionId={}", False),
        ("X-Amz-Credential={0}&X-Amz-Date={0}&X-Amz-Signature={0}", True),
        ("X-Goog-Date={0}&X-Goog-Signature={0}", True),
        ("AWSAccessKeyId={0}&Expires={0}&Signature={0}", True),
        ("Policy={0}&Signature={0}&Key-Pair-Id=k", True),
        ("sv=2024-11-04&sr=b&st={0}&se={0}&sig={0}", True),
    ],
)
@pytest.mark.parametrize("is_redirected", [False, True])
def test_only_a_whole_signature_is_left_out_of_a_copys_name(
    server, blob, query, is_signature, is_redirected
):
    content, counts = blob[:50_000], []
    server.objects["/export"] = content
    for value in ("CA", "NY"):
        target = f"/export?{query.format(value)}"
        server.fault = when(lambda request: request.path == "/latest", refuse(302, Location=target))
        counts.append(fetched(server.url + ("/latest" if is_redirected else target), content))
    assert counts == [len(content), 0 if is_signature else len(content)]


def test_each_target_of_a_redirect_has_its_own_copy(server, url, blob):
    contents = {"/one": blob[:50_000], "/two": blob[1:50_001]}
    for path, content in contents.items():
        server.objects.store(path, content, '"same"')
    for count in (50_000, 0):
        for path, content in contents.items():
            server.fault = when(
                lambda request: request.path == "/data.bin", refuse(302, Location=path)
            )
            assert fetched(url, content) == count


def test_a_read_outlives_its_ticket_but_a_copy_takes_no_bytes_from_the_next(
    server, other_server, url, blob
):
    server.fault = first_ticket = refuse(302, Location=f"{other_server.url}/data.bin?ticket=1")
    with headrace.open(url) as file:
        server.fault = refuse(302, Location=f"{other_server.url}/data.bin?ticket=2")
        other_server.fault = when(lambda request: request.query["ticket"] == "1", refuse(403))
        file.read_into(buffer := bytearray(file.size))
    assert buffer == blob
    server.fault, other_server.fault = first_ticket, None
    assert [fetched(url, blob) for _ in range(2)] == [len(blob), 0]


def test_the_first_releases_copies_serve_only_where_they_are_surely_right(
    server, url, blob, folder
):
    folder.mkdir()
    for path, name in (
        ("/data.bin", f"{url}\n"),
        ("/bucket/data.bin", f"s3://bucket/data.bin\n{server.url}"),
    ):
        texts = name, server.objects.versions[path].etag
        identity, etag = (hashlib.sha256(text.encode()).hexdigest() for text in texts)
        (folder / f"{identity}-{etag}-{len(blob)}.headrace1").write_bytes(blob + b"\1\1\1\1\0")
    assert fetched("s3://bucket/data.bin", blob) == 0
    assert fetched(url, blob) == len(blob)


@pytest.mark.usefixtures("small_requests")
def test_a_failed_read_leaves_no_half_block(server, url, blob):
    with headrace.override(remote_retries=0), headrace.open(url) as file:
        server.fault = when(lambda request: request.range[0] >= MIB, change(cut_after=100))
        with pytest.raises(OSError, match=r"data\.bin"):
            file.read_into(bytearray(len(blob)))
    server.fault = None
    assert fetched(url, blob) >= len(blob) - MIB


def test_the_least_recently_used_object_goes_first(server, blob, folder):
    folder.mkdir()
    (folder / "notes.txt").write_bytes(blob)
    contents = {name: blob[ord(name) :][:MIB] for name in "abc"}
    server.objects.update({f"/{name}": content for name, content in contents.items()})
    counts = []
    with headrace.override(remote_cache_size=5 * MIB // 2):
        for name in "abacab":
            counts.append(fetched(f"{server.url}/{name}", contents[name]))
            assert space(folder) <= 5 * MIB // 2
            # The order of use comes from the files' times, which have a coarse clock.
            time.sleep(0.02)
    assert counts == [MIB, MIB, 0, MIB, 0, MIB]
    assert (folder / "notes.txt").read_bytes() == blob


def test_an_open_object_stays_and_a_large_one_is_cached_in_part(server, url, blob, folder):
    server.objects["/other"] = blob[::-1]
    with headrace.override(remote_cache_size=5 * MIB // 2), headrace.open(url) as file:
        assert passed_over(file.read_into(bytearray(len(blob))))
        fetched(f"{server.url}/other", blob[::-1])
        assert fetched(url, blob) <= len(blob) - 2 * MIB
    assert space(folder) <= 5 * MIB // 2


def test_without_room_no_more_is_fetched_than_is_asked_for(server, url, blob):
    buffer = bytearray(10)
    with headrace.override(remote_cache_size="2MiB"), headrace.open(url) as file:
        file.read_into(bytearray(MIB))
        assert passed_over(file.read_into(buffer, MIB))
    assert (buffer, server.log[-1].range) == (blob[MIB : MIB + 10], (MIB, MIB + 10))


@pytest.mark.parametrize("damage", ["delete", "truncate", "empty"])
def test_the_folder_may_be_damaged_under_an_open_file(url, blob, folder, guarded, damage):
    memory = guarded(len(blob))
    with headrace.open(url) as file:
        file.read_into(bytearray(2 * MIB))
        if damage == "delete":
            shutil.rmtree(folder)
        else:
            for path in folder.iterdir():
                os.truncate(path, path.stat().st_size // 2 if damage == "truncate" else 0)
        for _ in range(2):
            file.read_into(memory.buffer)
            assert memory.contents() == blob
    assert [fetched(url, blob) for _ in range(2)] == [len(blob), 0]


@pytest.mark.parametrize("place", ["", "below"])
def test_an_unusable_folder_is_passed_over(url, blob, folder, place):
    folder.write_bytes(b"a file")
    with headrace.remote(cache_dir=folder / place):
        buffer = headrace.load(url, "cpu")
    assert bytes(buffer) == blob
    assert passed_over(buffer.report)


def test_a_full_disk_is_not_the_reads_failure(url, blob, tmp_path):
    (tmp_path / "expected").write_bytes(blob)
    script = f"""
        import headrace
        with headrace.override(remote_cache_size="1GiB"), headrace.remote(cache_dir="mounted"):
            for _ in range(2):
                buffer = headrace.load("{url}", "cpu")
                assert bytes(buffer) == open("expected", "rb").read()
                print("passed over" in str(buffer.report.reasons))
    """
    assert run_on_own_mount(script, tmp_path, "tmpfs", "size=1500k") == "True\nTrue\n"


def test_several_processes_share_a_folder_and_its_cap(server, blob, folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_CACHE_SIZE", "5MiB")
    server.objects["/other"] = blob[::-1]
    server.fault = change(rate=10e6)
    paths = ["/data.bin", "/other"] * 2
    loads = [start_load(server.url + path) for path in paths]
    assert [load.communicate()[0] for load in loads] == [server.objects[path] for path in paths]
    assert 0 < space(folder) <= 5 * MIB
    server.fault = None
    for path in paths[:2]:
        fetched(server.url + path, server.objects[path])


@pytest.mark.usefixtures("small_requests")
def test_a_killed_fill_leaves_no_half_block_and_holds_no_room(server, url, blob, folder):
    server.fault = when(lambda request: request.range[1] > MIB, change(stall_after=500_000))
    with start_load(url) as load:
        has_written = eventually(lambda: space(folder) >= MIB + 500_000, 30)
        load.kill()
    assert has_written
    server.fault = None
    with headrace.override(remote_cache_size="4MiB"):
        assert fetched(url, blob) >= len(blob) - MIB
        assert fetched(url, blob) == 0


@pytest.mark.usefixtures("small_requests")
def test_a_cancelled_fill_leaves_only_whole_blocks(server, url, blob):
    with headrace.open(url) as file:
        server.fault = when(lambda request: request.range[0] > 0, silence)
        request = file.submit_read(bytearray(len(blob)))
        assert eventually(lambda: request.progress() >= MIB)
        request.cancel()
        with pytest.raises(headrace.CancelledError):
            request.result(15)
    server.fault = None
    assert fetched(url, blob) >= len(blob) - MIB


def test_a_checkpoint_is_cached(server, blob):
    tensors = {"a": np.frombuffer(blob, "u1"), "b": np.arange(5)}
    headrace.safetensors.save_file(tensors, "s3://bucket/a.safetensors")
    for _ in range(2):
        server.log.clear()
        loaded = headrace.safetensors.load_file("s3://bucket/a.safetensors", "cpu", "numpy")
        np.testing.assert_equal(loaded, tensors)
    assert len(server.log) == 1


def test_replicas_do_not_use_the_folder(url, blob, folder):
    assert fetched([url], blob) == len(blob)
    assert not folder.exists()
