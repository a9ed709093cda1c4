"""What list_files gives, and how it meets the ways in which servers page."""

import errno
import itertools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace
from headrace import _objects
from servers.faults import after, refuse, when

ODD_NAMES = ["a b", "a+b", "a&b=c", "a%2Fb", "100%", "é/漢字", "<Key>'\"", "c\x01\r\n", "?#*[", " "]
FOLDER = "s3://lake/d/"


@pytest.fixture
def lake(server):
    """Has five files in FOLDER, and lists two entries a page."""
    server.store.page_size = 2
    for name in "abcde":
        server.objects[f"/lake/d/{name}"] = b"x"
    with headrace.remote(anonymous=True):
        yield server


@pytest.fixture
def signed(s3):
    with headrace.remote(access_key_id=s3.access_key_id, secret_access_key=s3.secret_access_key):
        yield s3


def names(folder=FOLDER, **options):
    return [entry.name + "/" * entry.is_folder for entry in headrace.list_files(folder, **options)]


def page(*keys, token=None, more=""):
    body = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys) + more
    if token is not None:
        body += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}"
        body += "</NextContinuationToken>"
    return f"<ListBucketResult>{body}</ListBucketResult>".encode()


def answer_with(pages):
    pages = iter(pages)
    return lambda request, reply: reply.refuse(200, next(pages))


def check_odd_names(folder):
    entries = headrace.list_files(folder, deep=True)
    assert [entry.name for entry in entries] == sorted(ODD_NAMES)
    for entry in entries:
        buffer = bytearray(entry.size)
        headrace.read_files([entry.path], buffer)
        assert buffer.decode() == entry.name
        assert entry.modified > 1e9
    assert names(folder, prefix="a+") == ["a+b"]
    assert names(folder, prefix="é") == ["é/"]


def test_a_real_server_gives_odd_keys_exactly_and_removes_them(signed):
    folder = "s3://bucket/odd +&%41é"
    for name in ODD_NAMES:
        signed.client.put_object(Bucket="bucket", Key=f"odd +&%41é/{name}", Body=name.encode())
    check_odd_names(folder)
    assert "odd +&%41é/" in names("s3://bucket")
    for name in [*ODD_NAMES, "absent"]:
        _objects.remove(f"{folder}/{name}")
    assert names(folder) == []
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        names("s3://absent-bucket")


def test_a_real_server_is_listed_past_its_first_page(signed):
    wanted = [f"{number:04} +" for number in range(1010)]

    def put(name):
        with headrace.open(f"s3://bucket/many/{name}", "w", **keys) as file:
            file.write(b"x", 0)

    keys = {"access_key_id": signed.access_key_id, "secret_access_key": signed.secret_access_key}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, wanted))
    assert names("s3://bucket/many") == wanted


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("form", ["s3://lake/odd", "webhdfs://{}/lake/odd?user.name=u", "local"])
def test_odd_names_come_back_exactly(lake, tmp_path, form, is_old):
    lake.store.is_old = is_old
    for name in ODD_NAMES:
        lake.objects[f"/lake/odd/{name}"] = name.encode()
        (tmp_path / "odd" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "odd" / name).write_bytes(name.encode())
    check_odd_names(tmp_path / "odd" if form == "local" else form.format(lake.address))


def test_a_local_folder_is_listed_through_links(tmp_path):
    (tmp_path / "d/empty").mkdir(parents=True)
    (tmp_path / "d/.a").write_bytes(b"abc")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    (tmp_path / "d/broken").symlink_to("absent")
    (tmp_path / "link").symlink_to("d")
    assert names(tmp_path / "link") == [".a", "empty/", "loop/"]
    assert names(f"{tmp_path}//", deep=True) == ["d/.a", "link/.a"]
    with pytest.raises(NotADirectoryError):
        names(tmp_path / "d/.a")
    for _ in range(2):
        _objects.remove(tmp_path / "d/.a")
    with pytest.raises(FileNotFoundError, match=r"d/\.a"):
        names(tmp_path / "d/.a")
    with pytest.raises(ValueError, match="slash"):
        names(tmp_path, prefix="d/")


def test_a_listing_may_have_over_a_thousand_pages_and_empty_ones(lake):
    pages = [page(*[f"d/{n:04}"] * (n % 3 == 0), token=n) for n in range(1100)]
    lake.fault = answer_with([*pages, page()])
    assert names() == [f"{n:04}" for n in range(0, 1100, 3)]


def test_unsorted_and_overlapping_pages_give_each_name_once(lake):
    lake.fault = answer_with([page("d/c", "d/a", token=1), page("d/a", "d/b", "e/f")])
    assert names() == ["a", "b", "c"]


def test_a_directory_bucket_is_asked_only_for_whole_folders(lake):
    for name in ("ab", "b"):
        lake.objects[f"/lake--az1--x-s3/d/{name}"] = b"x"
    assert names("s3://lake--az1--x-s3/d", prefix="a") == ["ab"]
    assert {request.query["prefix"] for request in lake.log} == {"d/"}


def test_a_server_that_gives_no_token_is_asked_after_its_last_key(lake):
    def drop_token(request, reply):
        reply.refuse(200, re.sub(rb"<NextCont.*Token>", b"", reply.body))

    lake.fault = drop_token
    assert names() == list("abcde")
    assert [request.query.get("start-after") for request in lake.log] == [None, "d/b", "d/d"]


def test_a_server_that_refuses_version_2_is_asked_with_version_1(lake):
    lake.store.is_old = True
    lake.fault = when(lambda request: "list-type" in request.query, refuse(501))
    assert names() == list("abcde")


def test_a_public_bucket_is_listed_although_the_environments_keys_are_refused(lake, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    lake.fault = when(lambda request: "authorization" in request.headers, refuse(403))
    assert names(anonymous=False) == list("abcde")
    with pytest.raises(PermissionError):
        names(access_key_id="id", secret_access_key="secret")


TRUNCATED = "<IsTruncated>true</IsTruncated>"


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([page("d/a", token="same")], "repeats"),
        ([page(f"d/{n}", token=n) for n in range(5)], "repeats"),
        ([page("d/a", more=TRUNCATED)], "repeats"),
        ([page(more=TRUNCATED)], "no way to go on"),
        ([page("d/a")[:-3]], "not a whole"),
        ([page("d/a%00", more="<EncodingType>url</EncodingType>")], "zero byte"),
    ],
)
def test_a_listing_that_cannot_be_finished_fails(lake, pages, cause):
    lake.fault = answer_with(itertools.cycle(pages))
    with pytest.raises(OSError, match=cause) as caught:
        names()
    assert caught.value.errno == errno.EPROTO


@pytest.mark.parametrize("root", ["s3://lake", "webhdfs://{}/lake"])
def test_a_failed_page_fails_the_listing(lake, root):
    lake.fault = after(1, refuse(403))
    with pytest.raises(PermissionError):
        names(root.format(lake.address) + "/d")


def test_an_endless_listing_can_be_interrupted(lake):
    lake.fault = answer_with(page(f"d/{n}", token=n) for n in itertools.count())
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            names()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_markers_are_no_files(lake):
    for key in ("m/", "m/a/", "m/b_$folder$", "m/c", "m/c-", "m/c/file", "m/empty"):
        lake.objects[f"/lake/{key}"] = b""
    assert names("s3://lake/m") == ["a/", "c/", "c-", "empty"]
    assert names("s3://lake/m", deep=True) == ["c-", "c/file", "empty"]


def test_no_listed_name_leads_out_of_the_folder(lake, caplog):
    bad = ["..", "../secret", "a/../../secret", "/secret", "./a"]
    lake.fault = answer_with([page("d/good", *(f"d/{name}" for name in bad))])
    assert names(deep=True) == ["good"]
    assert "leaves out a name" in caplog.text
    statuses = [
        {"pathSuffix": name, "type": kind, "length": 1}
        for name in bad
        for kind in ("FILE", "DIRECTORY")
    ]
    lake.log.clear()
    lake.fault = refuse(200, json.dumps({"FileStatuses": {"FileStatus": statuses}}).encode())
    assert names(f"webhdfs://{lake.address}/lake/d", deep=True) == []
    assert len(lake.log) == 1


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"FileStatuses": {"FileStatus": [{"pathSuffix": "a", "type": "FILE", "length": 1}',
        b'{"FileStatuses": {"FileStatus": [{"pathSuffix": "a", "type": "FILE"}]}}',
        b'{"FileStatuses": {"FileStatus": [{"pathSuffix": "\\u0000", "type": "", "length": 1}]}}',
        b'{"FileStatuses": {"FileStatus": [7]}}',
        b'{"DirectoryListing": {"partialListing": {"FileStatuses": {"FileStatus": []}}}}',
    ],
)
def test_a_broken_webhdfs_listing_fails(lake, body):
    lake.fault = refuse(200, body)
    with pytest.raises(OSError, match="not a whole WebHDFS listing"):
        names(f"webhdfs://{lake.address}/lake/d")


def test_a_web_server_cannot_be_listed_or_changed(server):
    with pytest.raises(OSError, match="cannot be listed") as caught:
        names(f"{server.url}/?token=secret")
    assert caught.value.errno == errno.ENOTSUP
    assert "secret" not in str(caught.value)
    with pytest.raises(OSError, match="only s3://"):
        _objects.remove(f"{server.url}/data.bin")
    assert server.log == []
