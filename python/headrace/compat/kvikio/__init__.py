"""KvikIO 26.10's Python interface, on Headrace. docs/kvikio.md lists the differences."""

from . import cufile_driver as cufile_driver
from . import defaults as defaults
from ._enums import CompatMode, RemoteIOBackend, RemoteReactorDispatch
from ._version import __git_commit__, __version__
from .buffer import bounce_buffer_free, memory_deregister, memory_register
from .cufile import (
    CuFile,
    clear_page_cache,
    drop_file_page_cache,
    drop_system_page_cache,
    get_page_cache_info,
)
from .mmap import Mmap
from .nsys import nsys_plugin_search_dir
from .remote_file import (
    RemoteEndpointType,
    RemoteFile,
    infer_remote_endpoint_type,
    is_remote_file_available,
)
from .statistics import Summary, SummaryMonitor
from .stream import stream_deregister, stream_register
from .utils import kvikio_deprecation_notice

__all__ = [
    "CompatMode",
    "CuFile",
    "Mmap",
    "RemoteEndpointType",
    "RemoteFile",
    "RemoteIOBackend",
    "RemoteReactorDispatch",
    "Summary",
    "SummaryMonitor",
    "__git_commit__",
    "__version__",
    "bounce_buffer_free",
    "clear_page_cache",
    "drop_file_page_cache",
    "drop_system_page_cache",
    "get_page_cache_info",
    "infer_remote_endpoint_type",
    "is_remote_file_available",
    "kvikio_deprecation_notice",
    "memory_deregister",
    "memory_register",
    "nsys_plugin_search_dir",
    "stream_deregister",
    "stream_register",
]
