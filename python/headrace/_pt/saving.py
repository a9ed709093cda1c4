"""torch.save, with torch's own pickling and the C library's writer."""

import contextlib
import errno
import inspect
import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import serialization

from headrace import _native
from headrace._errors import Declined
from headrace._file_list import Path
from headrace._memory import Region, locate_memory, torch_stream
from headrace._report import Report
from headrace._request import Request
from headrace._tensors.checkpoint import TORCH
from headrace._tensors.saving import Save, check_not_held, stock_destination

_PICKLE = "data.pkl"
_MAX_ALIGNMENT = 32768

_SAVE_PARAMETERS = (
    "obj",
    "f",
    "pickle_module",
    "pickle_protocol",
    "_use_new_zipfile_serialization",
    "_disable_byteorder_record",
)
_KNOWN_OPTIONS = {"save.compute_crc32", "save.storage_alignment", "save.use_pinned_memory_for_d2h"}

# Most of what is pickled, about which it saves time not to ask torch.
_NEVER_STORAGES = frozenset({bool, int, str, tuple, type, FunctionType, OrderedDict})

# The latest submitted save to each file. It ends after the earlier ones.
_submitted: dict[str, Request] = {}
os.register_at_fork(after_in_child=_submitted.clear)


def wait_for_submitted(f: Any) -> None:
    """Before torch writes to a path itself, or an older submitted save would replace its file."""
    if _submitted and isinstance(f, str | os.PathLike):
        request = _submitted.get(os.path.realpath(f))
        # Its error is its submitter's.
        with contextlib.suppress(Exception):
            if request is not None:
                request.result()


def prepare_save(
    stock_save: Callable[..., None], obj: object, f: object, *args: Any, **kwargs: Any
) -> Callable[[], Report]:
    """Pickle as `stock_save`, the unhooked torch.save, would, and give a function that writes.

    Both raise Declined, with no file touched, for a call that is better left to it.
    """
    if not _is_known_save(stock_save):
        raise Declined("torch.save is not the function that Headrace knows")
    try:
        call = inspect.signature(stock_save).bind(obj, f, *args, **kwargs)
    except TypeError as error:
        raise Declined(f"the arguments do not fit: {error}") from None
    call.apply_defaults()
    return _writer(*call.args, may_be_url=False)


def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = serialization.DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> Report | None:
    """Write the file that torch.save would, atomically and durably. `f` may also be an s3 URL.

    It first waits for earlier saves to `f`, and for the work on each GPU's current stream. What
    only torch can do, such as writing to a file object, is left to torch.save and returns None.
    Thread-safe.

    Raises what pickling and File.write do, and ValueError if a URL would have to be left to torch.
    """
    form = _use_new_zipfile_serialization, _disable_byteorder_record
    try:
        return _writer(obj, f, pickle_module, pickle_protocol, *form, may_be_url=True)()
    except Declined as reason:
        if isinstance(f, str) and _native.is_url(f):
            raise _refusal(f, reason) from None
    wait_for_submitted(f)
    inspect.unwrap(torch.save)(obj, f, pickle_module, pickle_protocol, *form)
    return None


def submit_save(
    obj: object,
    path: Path,
    pickle_module: Any = pickle,
    pickle_protocol: int = serialization.DEFAULT_PROTOCOL,
) -> Request:
    """Pickle `obj`, copy its storages to a snapshot on the host, start saving that, and return.

    The object may then change at once. The snapshot is as for safetensors.submit_save. Thread-safe.

    Raises what save does, FileNotFoundError for a missing folder, and ValueError for what else save
    would leave to torch.
    """
    name = os.fsdecode(path)
    try:
        request = _prepare(obj, name, pickle_module, pickle_protocol, False, True).submit()
    except Declined as reason:
        if not _native.is_url(name):
            os.stat(os.path.dirname(name) or os.curdir)  # noqa: PTH116, PTH120
        raise _refusal(name, reason) from None
    for file, earlier in list(_submitted.items()):
        if earlier.done() and _submitted.get(file) is earlier:
            _submitted.pop(file, None)
    _submitted[os.path.realpath(name)] = request
    return request


def _refusal(name: str, reason: Declined) -> ValueError:
    return ValueError(f"cannot write {_native.redact(name)!r}: {reason}")


def _is_known_save(stock_save: Any) -> bool:
    """A wrapper of someone else's may do more than save, so it is not."""
    return (
        getattr(stock_save, "__globals__", None) is vars(serialization)
        and {"_open_zipfile_writer", "_save"} <= set(stock_save.__code__.co_names)
        and tuple(inspect.signature(stock_save).parameters) == _SAVE_PARAMETERS
    )


@contextlib.contextmanager
def _declining_without_crcs() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ELIBACC:
            raise Declined(error.strerror) from None
        raise


@_declining_without_crcs()
def _writer(
    obj: object,
    f: object,
    pickle_module: Any,
    protocol: int,
    is_zip: bool,
    omits_byte_order: bool,
    *,
    may_be_url: bool,
) -> Callable[[], Report]:
    name = os.fspath(f) if isinstance(f, os.PathLike) else f
    if not isinstance(name, str):
        raise Declined("the target is not a path")
    if not is_zip:
        raise Declined("the legacy format is asked for")
    check_not_held(name)
    job = _prepare(obj, name, pickle_module, protocol, omits_byte_order, may_be_url)
    return _declining_without_crcs()(job.run)


def _prepare(
    obj: object,
    name: str,
    pickle_module: Any,
    protocol: int,
    omits_byte_order: bool,
    may_be_url: bool,
) -> Save:
    if name.isascii() and re.search(r"(^|[/\\])(\.[^./\\]*)?\Z", name):
        raise Declined("the file's name has no stem to name the archive's folder after")
    job = Save(name if may_be_url and _native.is_url(name) else stock_destination(name), TORCH, 0)
    small_records, options = _learn_format(omits_byte_order)
    job.metadata = ((b"named_after", os.fsencode(name)), *options)
    serialization._check_dill_version(pickle_module)
    pickled, storages = _pickle(obj, pickle_module, protocol)
    records = {
        key: locate_memory(data) for key, data in ({_PICKLE: pickled} | small_records).items()
    }
    records |= {f"data/{key}": _locate(storage) for key, storage in storages.items()}
    job.tensors = tuple(
        (key.encode(), "U8", (region[2],), 0, None, region) for key, region in records.items()
    )
    return job


def _locate(storage: torch.UntypedStorage) -> Region:
    device = storage.device
    if device.type == "cuda" and torch.version.hip is None:
        stream = torch_stream(torch, device.index)
    elif device.type != "cpu":
        raise Declined(f"a storage is on {device}, which is neither the CPU nor an NVIDIA GPU")
    elif torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        # It may be pinned, with a copy to it still queued.
        stream = 0 if torch.version.hip else torch_stream(torch, torch.cuda.current_device())
        stream = stream if stream and storage.is_pinned() else 0
    else:
        stream = 0
    return storage, storage.data_ptr(), storage.nbytes(), stream


class _Pickled(Exception):
    """Stops torch after the pickle, before it copies any storage to the host."""


def _stop_at_first_record(name: str, data: bytes, size: int) -> None:
    raise _Pickled(data)


def _pickle(obj: object, pickle_module: Any, protocol: int) -> tuple[bytes, dict[str, Any]]:
    """The pickle that torch makes, and the storages that it names, by their keys."""
    storages: dict[str, Any] = {}

    class Pickler(pickle_module.Pickler):  # type: ignore[misc]
        """torch derives its pickler from this one, and adds the method that names storages."""

        def __init_subclass__(cls) -> None:
            name_storage = cls.persistent_id

            def persistent_id(self: object, item: object) -> object:
                if type(item) in _NEVER_STORAGES:
                    return None
                named = name_storage(self, item)
                if named is not None:
                    storages[named[2]] = getattr(item, "_untyped_storage", item)
                return named

            cls.persistent_id = persistent_id

    try:
        _run_torch(obj, _stop_at_first_record, SimpleNamespace(Pickler=Pickler), protocol, False)
    except _Pickled as stop:
        return stop.args[0], storages.copy()
    finally:
        # A class lasts until the next garbage collection, and must not keep GPU memory so long.
        storages.clear()
    raise Declined("torch wrote no pickle")


def _run_torch(obj: object, write_record: Callable[[str, Any, int], None], *options: Any) -> None:
    archive = SimpleNamespace(write_record=write_record)
    serialization._save(obj, archive, *options)  # type: ignore[no-untyped-call]


def _learn_format(omits_byte_order: bool) -> tuple[dict[str, bytes], list[tuple[bytes, bytes]]]:
    """The records between the pickle and the storages, and the writer's options.

    They come from a trial with one storage, which also shows that torch works as is assumed here.
    """
    sample = torch.UntypedStorage(1, device="cpu")  # type: ignore[no-untyped-call]
    trial: dict[str, Any] = {}
    try:
        from torch.utils.serialization import config

        if serialization._serialization_tls.skip_data:
            raise Declined("skip_data is on")
        every_option = config.get_config_copy()  # type: ignore[attr-defined]
        options = {key for key in every_option if key.startswith("save.")}
        if unknown := options - _KNOWN_OPTIONS:
            raise Declined(f"torch has an option that Headrace does not know: {min(unknown)}")
        protocol = serialization.DEFAULT_PROTOCOL
        _run_torch(
            sample,
            lambda name, data, size: trial.update({name: data}),
            *(pickle, protocol, omits_byte_order),
        )
        first, *between, last = trial
        small_records = {name: trial[name].encode() for name in between}
        alignment = int(small_records[".storage_alignment"])
        is_as_assumed = (
            (first, last) == (_PICKLE, "data/0")
            and trial[last] is sample
            and _pickle(sample, pickle, protocol) == (trial[first], {"0": sample})
            and callable(serialization._check_dill_version)
        )
        wants_crcs = bool(serialization.get_crc32_options())
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        raise Declined(f"torch saves in a way that Headrace does not know: {error!r}") from None
    if not is_as_assumed:
        raise Declined("torch saves in a way that Headrace does not know")
    if not 0 < alignment <= _MAX_ALIGNMENT:
        raise Declined(f"the storage alignment is not from 1 to {_MAX_ALIGNMENT}")
    return small_records, [
        (b"storage_alignment", b"%d" % alignment),
        (b"compute_crc32", b"%d" % wants_crcs),
    ]
