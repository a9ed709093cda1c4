"""Names, settings and errors, in the real KvikIO and Headrace's. See docs/kvikio.md."""

import enum
import inspect
import pkgutil
from random import Random

import numpy as np
import pytest

import headrace.compat.kvikio as ours
from driver import run_script
from kvikio_pairs import outcome
from kvikio_real import (
    BOTH,
    agree,
    module,
    pick_offset,
    real,
    twin_files,
    working,  # noqa: F401
)
from kvikio_support import DUMMY_VARIABLES, set_variables, untouched  # noqa: F401

MODULES = "buffer cufile cufile_driver defaults mmap nsys numpy remote_file statistics stream utils"
KEYS = """compat_mode num_threads thread_pool_nthreads task_size gds_threshold bounce_buffer_size
    auto_direct_io_read auto_direct_io_write http_max_attempts http_timeout http_status_codes
    remote_io_backend"""
LASTING_KEYS = "remote_io_num_reactors remote_io_reactor_dispatch remote_io_max_concurrent_requests"


def describe(value):
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        return issubclass(value, int), {member.name: member.value for member in value}
    if inspect.isclass(value):
        names = [name for name in vars(value) if name == "__init__" or name[0] != "_"]
        return {name: describe(getattr(value, name)) for name in names}
    if inspect.isroutine(value):
        parameters = inspect.signature(value).parameters.values()
        return [(each.name, each.kind, repr(each.default)) for each in parameters]
    return type(value).__name__


def test_the_modules_names_and_signatures_are_the_same():
    found = [{info.name for info in pkgutil.iter_modules(package.__path__)} for package in BOTH]
    assert found[0] - found[1] == {"_lib", "benchmarks"}
    assert found[0] - {"_lib", "_version", "benchmarks", "numcodecs", "zarr"} == {*MODULES.split()}
    assert ours.__version__ == real.__version__
    assert set(real.__all__) <= set(ours.__all__)
    different = set()
    for theirs, mine in [BOTH, *([module(p, name) for p in BOTH] for name in MODULES.split())]:
        for name, value in vars(theirs).items():
            home = getattr(value, "__module__", None) or ""
            is_own = home.startswith("kvikio") and (theirs is real or home == theirs.__name__)
            if name[0] != "_" and is_own and describe(value) != describe(getattr(mine, name)):
                different.add(name)
    # The real one's decorator hides its signature behind *args.
    assert different == {"clear_page_cache"}


@pytest.mark.parametrize("variables", [{}, DUMMY_VARIABLES], ids=["no keys", "keys"])
def test_endpoint_types(isolated, monkeypatch, variables):
    set_variables(monkeypatch, variables)
    aws = "b.s3 a.b.s3.us-east-1 b.s3-us-west-2 s3 s3.us-east-1 b.s3.dualstack.us-east-1"
    servers = [f"https://{host}.amazonaws.com" for host in aws.split()]
    servers += ["s3://b", "http://h", "HTTP://h:1", "http://h:x", "ftp://h", "h"]
    signed = "/b/k?X-Amz-Algorithm=a&X-Amz-Credential=b&X-Amz-Signature=c"
    found = {
        agree(lambda package, url: package.infer_remote_endpoint_type(url).name, server + path)
        for server in servers
        for path in ("", "/", "/k", "/b/k", "/b/k?v=1", "/webhdfs/v1/", "/webhdfs/v1/k", signed)
    }
    assert len(found) == 5


@pytest.mark.usefixtures("working")
def test_flags_and_closing(tmp_path):
    def use(package, flags, exists):
        path = tmp_path / f"{package.__name__}{flags}{exists}"
        if exists:
            path.write_bytes(b"old data")
        with package.CuFile(path, flags) as file:
            seen = [file.open_flags(), path.stat().st_mode, file.is_direct_io_supported()]
            seen += [outcome(call, bytearray(b"new")) for call in (file.write, file.read)]
        seen += [file.closed, file.fileno(), outcome(file.open_flags)]
        return [*seen, outcome(file.read, bytearray(1)), path.read_bytes()]

    for flags in ["r", "rb", "r+", "r+b", "w", "wb", "w+", "w+b", "rw", "a", "a+", "x", "", None]:
        agree(use, flags, False)
        agree(use, flags, True)


@pytest.mark.usefixtures("working")
def test_the_ranges_of_mappings(tmp_path):
    def use(package, path, *arguments):
        file = package.Mmap(path, *arguments)
        questions = file.initial_map_size, file.initial_map_offset, file.file_size, file.closed
        before = [ask() for ask in questions]
        file.close()
        return before, [ask() for ask in questions], outcome(file.read, bytearray(1), 1)

    full, empty = twin_files(tmp_path, bytes(5000))
    empty.write_bytes(b"")
    for size in (None, 0, 1, 4999, 5000, 5001, -1):
        for offset in (0, 1, 4999, 5000, 5001):
            agree(use, full, "r", size, offset)
    for arguments in [(tmp_path / "absent",), (full, "a"), (3,)]:
        agree(use, *arguments)
    for arguments in [(empty,), (empty, "r", 5, 7)]:
        theirs, mine = (use(package, *arguments) for package in BOTH)
        assert mine[0] == theirs[0]
        # The real one never closes an empty file.
        assert (theirs[1][-1], mine[1][-1]) == (False, True)


def test_defaults():
    def use(package, key, value):
        defaults = module(package, "defaults")
        with defaults.set(key, value):
            inside = repr(defaults.get(key))
        return inside, repr(defaults.get(key))

    for key in [*KEYS.split(), "absent"]:
        # Large counts would start threads, and the real one keeps an enum that is out of range.
        large = [] if "threads" in key or key.endswith(("mode", "backend")) else [12345, 2.5, 2**40]
        for value in [0, 1, True, np.int64(1), -1, 2**64, "1", None, [500], *large]:
            agree(use, key, value)
    for key in LASTING_KEYS.split():
        agree(lambda package, key: repr(module(package, "defaults").get(key)), key)
    for form in [(), ("task_size",), (1, 2), (1, 2, 3), ({"remote_io_num_reactors": 1},)]:
        assert agree(lambda k, form: module(k, "defaults").set(*form), form) is ValueError


def test_variables():
    script = f"""
        import kvikio.defaults, headrace.compat.kvikio.defaults
        for defaults in kvikio.defaults, headrace.compat.kvikio.defaults:
            print([defaults.get(key) for key in {f"{KEYS} {LASTING_KEYS}".split()}])
    """
    texts = """COMPAT_MODE=True NTHREADS=3 TASK_SIZE=8192 GDS_THRESHOLD=0 BOUNCE_BUFFER_SIZE=65536
        AUTO_DIRECT_IO_READ=2 AUTO_DIRECT_IO_WRITE=No HTTP_MAX_ATTEMPTS=9 HTTP_TIMEOUT=7
        HTTP_STATUS_CODES=404,500 REMOTE_IO_BACKEND=Multi_Poll REMOTE_IO_NUM_REACTORS=2
        REMOTE_IO_REACTOR_DISPATCH=per_pread REMOTE_IO_MAX_CONCURRENT_REQUESTS=0"""
    variables = dict(f"KVIKIO_{text}".split("=") for text in texts.split())
    theirs, mine = run_script(script, **variables).stdout.splitlines()
    assert mine == theirs


def test_page_cache_counts(path, data):
    random = Random(0)
    for _ in range(30):
        offset, length = pick_offset(random, len(data)), random.choice([0, 1, 4096, 10**5, 10**9])
        agree(lambda k, *range_: k.get_page_cache_info(path, *range_)[1], offset, length)
    for bad in [(path.with_name("absent"),), (bytes(path),), (path, -1), (10**6,)]:
        assert issubclass(agree(lambda k, bad: k.get_page_cache_info(*bad), bad), Exception)
        assert issubclass(agree(lambda k, bad: k.drop_file_page_cache(*bad), bad), Exception)


@pytest.mark.usefixtures("working")
def test_statistics(tmp_path):
    def use(package):
        path = tmp_path / package.__name__
        with package.SummaryMonitor() as monitor, package.CuFile(path, "w+") as file:
            file.write(bytearray(1000))
            file.pread(bytearray(100), 60).get()
            outcome(file.read, bytearray(2000))
            package.Mmap(path).read(bytearray(5), 5)
        summary = vars(monitor.get())
        counts = {name: summary[name] for name in summary if name.startswith(("num", "bytes"))}
        backends = {name: totals["num_ops"] for name, totals in summary["by_backend"].items()}
        return counts, backends, set(summary["counters"])

    assert agree(use)[0]["num_ops"] == 4


@pytest.mark.parametrize(
    ("call", "theirs", "mine"),
    [
        (lambda k, path: k.CuFile(path, "rb+").write(bytearray(3)), RuntimeError, 3),
        (lambda k, path: k.CuFile(path).read(bytes(bytearray(3))), 3, ValueError),
        (lambda k, path: k.CuFile(path).write(bytearray()), 0, RuntimeError),
        (lambda k, path: k.CuFile(path).read(np.zeros(1, "M8[s]")), ValueError, 8),
        (lambda k, path: k.CuFile(path.parent).closed, False, RuntimeError),
        (lambda k, path: use_twice(k.CuFile(path), "get"), RuntimeError, 3),
        (lambda k, path: use_twice(k.CuFile(path), "done"), ValueError, True),
        (lambda k, path: k.Mmap(path, map_flags=0).closed(), RuntimeError, False),
    ],
)
@pytest.mark.usefixtures("working")
def test_deliberate_differences(tmp_path, call, theirs, mine):
    paths = twin_files(tmp_path, bytes(100))
    assert [outcome(call, *side) for side in zip(BOTH, paths, strict=True)] == [theirs, mine]


def use_twice(file, method):
    buffer = bytearray(3)
    future = file.pread(buffer)
    future.get()
    return getattr(future, method)()
