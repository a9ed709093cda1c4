import contextlib
import gc
import importlib.util
import os
import re
import socket
from types import SimpleNamespace

import pytest
from hypothesis import settings

import driver
import headrace
import mounts
import servers
import servers.clouds

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MIB = 1 << 20

# The routes must be the same on a machine that has GDS.
os.environ["HEADRACE_SYSTEM_ROOT"] = "/nonexistent"

# Without these, google-auth, gcloud and azure-identity ask their clouds' metadata services.
NO_METADATA = {
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
os.environ |= NO_METADATA


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks' imports make a million objects, which each later collection would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _restore_settings():
    before = headrace.settings()
    yield
    headrace.configure(**before)


@pytest.fixture(scope="session")
def _noise():
    """Apart from `data`, since Zarr's tests of a store have a parameter of that name."""
    return os.urandom(9 * MIB + 123)


@pytest.fixture(scope="session")
def data(_noise):
    return _noise


@pytest.fixture
def path(tmp_path, data):
    path = tmp_path / "data.bin"
    path.write_bytes(data)
    return path


@pytest.fixture
def cold_path(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with headrace.override(cache="bypass"), headrace.open(path) as file:
        if "odirect" not in file.read_into(bytearray(1)).routes:
            pytest.skip("the temporary folder is not on a disk with O_DIRECT")
    return path


@pytest.fixture
def mount(tmp_path_factory):
    """Makes a mounts.Mount with the given options, which lasts until the test ends."""
    with contextlib.ExitStack() as stack:

        def mount(**options):
            try:
                return stack.enter_context(mounts.Mount(tmp_path_factory.mktemp("fuse"), **options))
            except mounts.CannotMount as reason:
                pytest.skip(str(reason))

        yield mount


@pytest.fixture
def machine(tmp_path):
    """The root of a machine that has nvidia-fs."""
    root = tmp_path / "machine"
    for name in ("proc/driver/nvidia-fs/devcount", "dev/nvidia-fs0", "etc/hostname"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    return root


@pytest.fixture
def cuda():
    """The real driver where there is a GPU, and its double elsewhere."""
    cuda = driver.start()
    yield cuda
    cuda.release()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads the given CSV text on the host and on the GPU."""
    from tables import Reader

    return Reader(tmp_path_factory.mktemp("csv"))


class Guarded:
    """A buffer of `FILL` bytes at an odd address, with more of them on both sides."""

    FILL = b"\xa5"
    MARGIN = 4099

    def __init__(self, size, cuda):
        whole = self.FILL * (size + 2 * self.MARGIN)
        if cuda is None:
            self.whole = memoryview(bytearray(whole))
            self.buffer = self.whole[self.MARGIN : -self.MARGIN]
        else:
            self.whole = cuda.array(whole)
            part = {"shape": (size,), "data": (self.whole.address + self.MARGIN, False)}
            interface = self.whole.__cuda_array_interface__ | part
            self.buffer = SimpleNamespace(__cuda_array_interface__=interface)

    def contents(self):
        whole = self.whole.tobytes()
        assert whole[: self.MARGIN] == whole[-self.MARGIN :] == self.FILL * self.MARGIN
        return whole[self.MARGIN : -self.MARGIN]


@pytest.fixture(params=["cpu", "cuda"])
def device(request, cuda):
    return request.param


@pytest.fixture
def guarded(device, cuda):
    """Makes a Guarded of the given size, on the host and on the GPU."""
    return lambda size: Guarded(size, cuda if device == "cuda" else None)


@pytest.fixture
def small_batches(monkeypatch):
    """So that small models take the turns that large ones do."""
    monkeypatch.setattr("headrace._tensors.read_ahead._FIRST_GROUP", 20_000)
    monkeypatch.setattr("headrace._hooks.weights._START_SIZE", 30_000)
    monkeypatch.setattr("headrace._hooks.weights._LEAST_SPARE", 50_000)


@pytest.fixture(scope="session")
def blob(_noise):
    """Enough for a remote read to take several requests."""
    return _noise[: 3 * MIB + 123]


@pytest.fixture(scope="session")
def dead_url():
    """A port that refuses connections, and is held so that nobody else is given it."""
    with socket.socket() as holder:
        holder.bind((servers.HOST, 0))
        yield f"http://{servers.HOST}:{holder.getsockname()[1]}"


@pytest.fixture
def isolated(monkeypatch, tmp_path, dead_url):
    """Hides the user's keys, proxies and certificates. Any other host leads to `dead_url`."""
    clouds = "AWS|AZURE|CLOUDSDK|GCE|GOOGLE|IDENTITY|MSI|STORAGE_EMULATOR"
    foreign = rf"({clouds}|BOTO|HADOOP|HEADRACE_REMOTE|SSL_CERT)_.*|.*_(PROXY|CA_BUNDLE)"
    for name in list(os.environ):
        if re.fullmatch(foreign, name.upper()):
            monkeypatch.delenv(name)
    for name in ("AWS_ENDPOINT_URL", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, dead_url)
    monkeypatch.setenv("no_proxy", servers.HOST)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name, value in NO_METADATA.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    monkeypatch.setenv("HOME", str(tmp_path))
    headrace.configure(threads=2, remote_retries=2)


@pytest.fixture
def small_requests(isolated, monkeypatch):
    """Each request is for 1 MiB, also in a child process, so that a fault can pick one."""
    monkeypatch.setenv("HEADRACE_TASK_SIZE", str(MIB))
    headrace.configure(task_size=MIB)


@pytest.fixture
def server(isolated, monkeypatch, blob):
    """A Faulty that has `blob` at /data.bin and at s3://bucket/data.bin."""
    with servers.Faulty() as server:
        server.objects["/data.bin"] = server.objects["/bucket/data.bin"] = blob
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def bucket(server):
    """An empty `server`, whose refusals are not retried."""
    server.store.page_size = 100
    server.objects.clear()
    headrace.configure(remote_retries=0)
    return server


@pytest.fixture
def url(server):
    return f"{server.url}/data.bin"


@pytest.fixture
def other_server(isolated, blob):
    with servers.Faulty() as server:
        server.objects["/data.bin"] = blob
        yield server


@pytest.fixture
def hub(small_requests, monkeypatch, blob):
    """The environment's Hugging Face hub, which has `blob` at hf://org/model/data.bin."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE")):
            monkeypatch.delenv(name)
    with servers.Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.first_commit = hub.commit("org/model", {"data.bin": blob})
        yield hub


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem, and the server's certificate that it has signed."""
    if not servers.has_openssl():
        pytest.skip("the command openssl is not installed")
    folder = tmp_path_factory.mktemp("certificates")
    servers.make_certificates(folder)
    return folder


@pytest.fixture(scope="session")
def _clouds_certificate(certificates):
    return servers.clouds.make_certificate(certificates)


@pytest.fixture
def clouds(isolated, monkeypatch, blob, _clouds_certificate):
    """Stands in for Google's and Azure's own hosts. Each has `blob` at box/data.bin."""
    with servers.clouds.Clouds(_clouds_certificate) as clouds:
        clouds.google.objects["/box/data.bin"] = clouds.azure.objects["/box/data.bin"] = blob
        monkeypatch.setenv("https_proxy", clouds.url)
        for name in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(name, str(_clouds_certificate))
        yield clouds


@pytest.fixture(scope="session")
def _nginx(tmp_path_factory, blob):
    if not servers.find_nginx() or not servers.has_openssl():
        pytest.skip("nginx or the command openssl is not installed")
    with servers.Nginx(tmp_path_factory.mktemp("nginx")) as nginx:
        (nginx.root / "data.bin").write_bytes(blob)
        yield nginx


@pytest.fixture
def nginx(_nginx, isolated):
    """It has `blob` at /data.bin."""
    _nginx.requests()
    return _nginx


@pytest.fixture(scope="session")
def _s3(tmp_path_factory, blob):
    if not servers.find_minio() or not importlib.util.find_spec("boto3"):
        pytest.skip("MinIO or boto3 is not installed; `make test` installs both")
    with servers.S3(tmp_path_factory.mktemp("s3")) as s3:
        for bucket in (s3.bucket, s3.public_bucket):
            s3.client.put_object(Bucket=bucket, Key="data.bin", Body=blob)
        yield s3


@pytest.fixture
def s3(_s3, isolated, monkeypatch):
    """The environment's endpoint. It has `blob` at data.bin in the buckets bucket and public."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", _s3.endpoint)
    return _s3
