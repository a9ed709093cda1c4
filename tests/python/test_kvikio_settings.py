"""KvikIO's settings and variables, and what Headrace makes of them."""

import pytest

import headrace
import headrace.compat.kvikio as kvikio
from driver import run_script
from headrace.compat.kvikio import CompatMode, cufile_driver, defaults
from kvikio_support import set_variables, untouched  # noqa: F401

MIB = 1 << 20


@pytest.fixture
def changed(monkeypatch, tmp_path):
    """Makes a transfer, and gives those of Headrace's settings that differed during it."""
    seen = {}
    for method in (headrace.File.read_into, headrace.File.write):

        def record(*arguments, method=method):
            seen.update(headrace.settings())
            return method(*arguments)

        monkeypatch.setattr(headrace.File, method.__name__, record)
    (tmp_path / "a").write_bytes(b"data")

    def transfer(call="read", file=None, **arguments):
        getattr(file or kvikio.CuFile(tmp_path / "a", "r+"), call)(bytearray(4), **arguments)
        return dict(seen.items() - headrace.settings().items())

    return transfer


def test_untouched_settings_have_kvikios_values_and_no_effect(changed):
    assert (defaults.get("num_threads"), defaults.get("task_size")) == (1, 4 * MIB)
    assert defaults.get("compat_mode") is CompatMode.AUTO
    assert changed() == changed("write") == {}


@pytest.mark.parametrize(
    ("name", "value", "effect"),
    [
        ("num_threads", 1, {"threads": 1}),
        ("thread_pool_nthreads", 1000, {"threads": 256}),
        ("task_size", 1, {"task_size": 4096}),
        ("task_size", 2**63, {"task_size": 1 << 30}),
        ("gds_threshold", 0, {"gds_threshold": 0}),
        ("gds_threshold", 2**64 - 1, {"gds_threshold": 2**63 - 1}),
        ("compat_mode", CompatMode.ON, {"compat_mode": "on"}),
        ("compat_mode", CompatMode.OFF, {}),
        ("auto_direct_io_read", True, {"cache": "bypass"}),
        ("auto_direct_io_read", False, {"cache": "keep"}),
        ("auto_direct_io_write", False, {}),
        ("bounce_buffer_size", 1, {}),
        ("http_max_attempts", 10**6, {"remote_retries": 1000}),
        ("http_timeout", 10**6, {"remote_timeout": 86400}),
    ],
)
def test_a_touched_setting_applies_until_its_block_ends(changed, name, value, effect):
    with defaults.set(name, value):
        assert defaults.get(name) == value
        assert changed() == effect
    assert changed() == {}


def test_blocks_nest_and_a_plain_set_lasts(changed):
    assert defaults.set("remote_io_max_concurrent_requests", 0) is None
    defaults.set("num_threads", 3)
    lasting = {"threads": 3, "remote_connections": 4096}
    with defaults.set({"num_threads": 5, "auto_direct_io_write": False}):
        assert changed("write") == lasting | {"threads": 5, "cache": "keep"}
    assert changed("write") == lasting
    assert changed(task_size=MIB) == lasting | {"task_size": MIB}
    assert changed(task_size=0) == lasting


def test_a_file_keeps_the_mode_that_it_was_opened_in(changed, tmp_path):
    with defaults.set({"compat_mode": True, "auto_direct_io_write": False}):
        assert defaults.is_compat_mode_preferred()
        file = kvikio.CuFile(tmp_path / "a")
    assert changed(file=file) == {"compat_mode": "on"}
    assert not file.is_direct_io_supported()


def test_direct_reads_leave_the_page_cache_alone(cold_path):
    before = kvikio.get_page_cache_info(cold_path)
    with defaults.set("auto_direct_io_read", True), kvikio.CuFile(cold_path) as file:
        assert file.is_direct_io_supported()
        file.read(bytearray(4 * MIB))
    assert kvikio.get_page_cache_info(cold_path) == before


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("task_size", 0, ValueError),
        ("task_size", -1, OverflowError),
        ("task_size", "1", TypeError),
        ("http_timeout", -1, ValueError),
        ("http_status_codes", 500, TypeError),
        ("remote_io_num_reactors", 2, ValueError),
        ("absent", 1, KeyError),
    ],
)
def test_a_refused_value_changes_nothing(changed, name, value, kind):
    with pytest.raises(kind, match=name):
        defaults.set({"num_threads": 7, name: value})
    assert changed() == {}


def test_variables_touch_their_settings(changed, monkeypatch):
    variables = {
        "KVIKIO_NTHREADS": "6",
        "KVIKIO_NUM_THREADS": "6",
        "KVIKIO_COMPAT_MODE": "Yes",
        "KVIKIO_TASK_SIZE": "2MiB",
        "KVIKIO_BOUNCE_BUFFER_SIZE": str(1 << 32),
        "KVIKIO_HTTP_STATUS_CODES": "500, 503",
        "KVIKIO_GDS_THRESHOLD": "",
    }
    set_variables(monkeypatch, variables)
    with defaults.set("num_threads", 2):
        defaults.get("http_status_codes").clear()
    assert changed() == {"threads": 6, "compat_mode": "on", "task_size": 2 * MIB}
    assert defaults.get("bounce_buffer_size") == 1 << 32
    assert defaults.get("http_status_codes") == [500, 503]


@pytest.mark.parametrize(
    "variables",
    [
        {"KVIKIO_NTHREADS": "0"},
        {"KVIKIO_NTHREADS": "2", "KVIKIO_NUM_THREADS": "3"},
        {"KVIKIO_TASK_SIZE": "4 apples"},
        {"KVIKIO_COMPAT_MODE": "perhaps"},
        {"KVIKIO_AUTO_DIRECT_IO_READ": "perhaps"},
        {"KVIKIO_HTTP_STATUS_CODES": "5000"},
    ],
)
def test_a_bad_variable_is_named_before_a_file_is_truncated(monkeypatch, tmp_path, variables):
    (tmp_path / "a").write_bytes(b"data")
    set_variables(monkeypatch, variables)
    with pytest.raises(ValueError, match=next(iter(variables))):
        kvikio.CuFile(tmp_path / "a", "w")
    assert (tmp_path / "a").read_bytes() == b"data"


def test_the_log_variables_turn_on_headraces_log(tmp_path):
    script = """
        import sys
        import headrace.compat.kvikio as kvikio
        kvikio.CuFile(sys.argv[1], "w").write(bytes(12345))
    """
    log = tmp_path / "log"
    run_script(script, tmp_path / "a", KVIKIO_LOG_LEVEL="TRACE", KVIKIO_LOG_FILE=str(log))
    assert "12345" in log.read_text()


def test_the_drivers_properties_are_kept_and_restored():
    cufile_driver.initialize()
    with cufile_driver.set({"poll_mode": 1, "poll_thresh_size": 8}):
        assert cufile_driver.get("poll_mode") is True
        assert cufile_driver.properties.poll_thresh_size == 8
    for name in ("major_version", "absent"):
        with pytest.raises(KeyError, match=name):
            cufile_driver.set({"poll_mode": True, name: 1})
    assert (cufile_driver.get("poll_mode"), cufile_driver.get("poll_thresh_size")) == (False, 4)


def test_gds_is_available_where_its_driver_is_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(cufile_driver, "_VERSION_FILE", tmp_path / "version")
    assert not cufile_driver.get("is_gds_available")
    assert defaults.is_compat_mode_preferred()
    (tmp_path / "version").write_text("2.17\n")
    assert (cufile_driver.get("major_version"), cufile_driver.get("minor_version")) == (2, 17)
    assert not defaults.is_compat_mode_preferred()
