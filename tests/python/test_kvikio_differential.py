"""The same seeded transfers, in the real KvikIO and in Headrace's."""

from random import Random

import numpy as np
import pytest

from driver import has_real_gpu
from kvikio_pairs import CupyMemory, DriverMemory, HostMemory, Twins
from kvikio_real import (
    BOTH,
    agree,
    module,
    pick_offset,
    twin_files,
    working,  # noqa: F401
)
from kvikio_support import DUMMY_KEYS, DUMMY_VARIABLES, set_variables, untouched  # noqa: F401

pytestmark = pytest.mark.usefixtures("working")

SIZE = 150_000
SEEDS = range(3)


@pytest.fixture(params=[HostMemory, DriverMemory, CupyMemory])
def make_twins(request, cuda):
    if request.param is CupyMemory:
        if not has_real_gpu():
            pytest.skip("frameworks do not run on the double")
        pytest.importorskip("cupy")
    return lambda random: Twins(request.param, SIZE, cuda, random)


def pick_size(random, nbytes):
    return random.choice([None, None, nbytes, *(random.randint(0, nbytes) for _ in range(3))])


def spoil(random, arguments, nbytes):
    """Now and then makes one argument bad. With two, either error would be right."""
    if random.random() < 0.15:
        name = random.choice(list(arguments))
        arguments[name] = random.choice([-1, "1", nbytes + 1 if name == "size" else 2**64])
    return arguments


def transfer(name, arguments):
    def call(file, buffer, stream):
        method = getattr(file, name)
        if name.endswith("async"):
            return method(buffer, stream or 0, **arguments).check_bytes_done()
        return method(buffer, **arguments).get() if name[0] == "p" else method(buffer, **arguments)

    return call


@pytest.mark.parametrize("seed", SEEDS)
def test_transfers(make_twins, tmp_path, seed):
    random = Random(seed)
    twins, paths = make_twins(random), twin_files(tmp_path, random.randbytes(2 * SIZE + seed))
    files = [package.CuFile(path, "r+") for package, path in zip(BOTH, paths, strict=True)]
    calls = ["{}", "p{}"] * (1 if twins.is_on_gpu else 5) + ["raw_{}", "raw_{}_async"]
    outcomes = []
    for step in range(70):
        name, view = (
            random.choice(calls).format(random.choice(["read", "write"])),
            twins.pick_view(),
        )
        size = pick_size(random, view[1])
        arguments = {"size": size, "file_offset": pick_offset(random, paths[0].stat().st_size)}
        if name.startswith("raw"):
            # The real one would run over the end of the buffer.
            arguments["dev_offset"] = 0 if size is None else random.randint(0, view[1] - size)
        else:
            arguments["task_size"] = random.choice([None, 0, 16384, 65536, 1 << 40])
        if twins.is_on_gpu or not name.startswith("raw"):
            spoil(random, arguments, view[1])
        description = step, name, view, arguments
        outcomes.append(twins.compare(files, view, transfer(name, arguments), description))
        is_same = paths[0].read_bytes() == paths[1].read_bytes()
        assert is_same, description
    assert RuntimeError in outcomes
    assert sum(isinstance(result, int) for result in outcomes) > 25


@pytest.mark.parametrize("seed", SEEDS)
def test_mappings(make_twins, tmp_path, seed):
    random = Random(seed)
    twins, paths = make_twins(random), twin_files(tmp_path, random.randbytes(SIZE))
    start = random.randrange(SIZE // 4) if seed else 0
    length = random.randrange(SIZE // 2, SIZE - start) if seed == 2 else None
    files = [package.Mmap(paths[0], "r", length, start) for package in BOTH]
    outcomes = []
    for step in range(40):
        name, view = random.choice(["read", "pread"]), twins.pick_view()
        size, offset = pick_size(random, view[1]), pick_offset(random, SIZE)
        if size is None:
            # The real one reads to the end of the file, even into too small a buffer.
            offset = max(offset, SIZE - view[1])
        arguments = {"size": size, "offset": offset}
        if size is not None:
            spoil(random, arguments, view[1])
        call = transfer(name, arguments)
        outcomes.append(twins.compare(files, view, call, (step, name, view, arguments)))
    assert IndexError in outcomes
    assert any(isinstance(result, int) and result > 0 for result in outcomes)


@pytest.fixture
def heeding(server):
    """The server, answering HEAD too, which is how the real one asks for a size."""

    def answer_head(request, reply):
        if request.method == "HEAD" and request.path in server.objects:
            reply.status = 200
            reply.headers["Content-Length"] = str(len(server.objects[request.path]))

    server.fault = answer_head
    return server


def test_remote_reads(make_twins, heeding, blob, monkeypatch):
    random, url = Random(0), heeding.url
    twins = make_twins(random)
    set_variables(monkeypatch, DUMMY_VARIABLES)
    for opener, *place in [
        ("open_http", f"{url}/data.bin"),
        ("open_http", f"{url}/data.bin", SIZE),
        ("open_s3", "bucket", "data.bin"),
        ("open_s3_url", f"{url}/bucket/data.bin"),
        ("open_s3_public", f"{url}/bucket/data.bin"),
        ("open_s3_presigned_url", f"{url}/data.bin"),
        ("open_webhdfs", f"{url}/webhdfs/v1/data.bin"),
        ("open", "s3://bucket/data.bin"),
    ]:
        files = [getattr(package.RemoteFile, opener)(*place) for package in BOTH]
        facts = [(str(file), file.nbytes(), file.remote_endpoint_type().name) for file in files]
        assert facts[1] == facts[0]
        for _ in range(6):
            name, view = random.choice(["read", "pread"]), twins.pick_view()
            offset = pick_offset(random, files[0].nbytes())
            arguments = {"size": pick_size(random, view[1]), "file_offset": offset}
            call = transfer(name, spoil(random, arguments, view[1]))
            twins.compare(files, view, call, (opener, name, view, arguments))


def test_remote_refusals(heeding):
    url = f"{heeding.url}/data.bin"
    for call in [
        lambda k: k.RemoteFile.open_http(f"{heeding.url}/absent"),
        lambda k: k.RemoteFile.open_http(url, -1),
        lambda k: k.RemoteFile.open_http(3),
        lambda k: k.RemoteFile.open_s3("bucket", "data.bin"),
        lambda k: k.RemoteFile.open_s3("bucket", "absent", **DUMMY_KEYS),
        lambda k: k.RemoteFile.open_s3_url("s3://bucket", **DUMMY_KEYS),
        lambda k: k.RemoteFile.open_s3_url(url.replace("http", "ftp"), **DUMMY_KEYS),
        lambda k: k.RemoteFile.open(url, k.RemoteEndpointType.S3),
        lambda k: k.RemoteFile.open(url, k.RemoteEndpointType.HTTP, [k.RemoteEndpointType.S3]),
        lambda k: k.RemoteFile.open(url, allow_list=[]),
    ]:
        assert issubclass(agree(call), Exception)


def test_kinds_of_buffer(path):
    def use(package, make):
        buffer = make()
        return package.CuFile(path).read(buffer), np.asarray(buffer).tobytes("A")

    for make in [
        lambda: bytearray(9),
        lambda: memoryview(bytearray(12)).cast("i"),
        lambda: np.zeros(()),
        lambda: np.zeros((0, 3)),
        lambda: np.zeros((3, 5, 2), "c8", order="F"),
        lambda: np.zeros(3, "i4,f4"),
        lambda: np.zeros(8)[::2],
        lambda: np.zeros((4, 4))[:2, :2],
        lambda: [0],
        lambda: None,
    ]:
        agree(use, make)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_numpy_helpers(tmp_path, library):
    if library == "cupy" and not has_real_gpu():
        pytest.skip("frameworks do not run on the double")
    like, random = pytest.importorskip(library).empty(1), Random(0)
    source = tmp_path / "source"
    source.write_bytes(random.randbytes(50001))

    def copy(package, dtype, count, offset):
        helpers, target = module(package, "numpy"), tmp_path / package.__name__
        array = helpers.fromfile(source, dtype, count, offset=offset, like=like)
        helpers.tofile(array, target)
        return type(array), array.shape, array.dtype, hash(target.read_bytes())

    for _ in range(25):
        count = random.choice([-1, -1, -2, 0, random.randrange(30000)])
        offset = random.choice([0, 0, 50001, 50002, random.randrange(50000)])
        agree(copy, random.choice(["u1", "i2", "f8", "c16"]), count, offset)
