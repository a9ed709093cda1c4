import asyncio
import threading

import pytest

import headrace
from driver import run_script


def test_configure_takes_units_and_is_all_or_nothing():
    headrace.configure(task_size="4MiB", threads=3)
    with pytest.raises(ValueError, match="cache must be auto, keep or bypass"):
        headrace.configure(threads=5, cache="never")
    with pytest.raises(ValueError, match="no setting named 'thread'"):
        headrace.configure(thread=5)
    settings = headrace.settings()
    assert (settings["task_size"], settings["threads"]) == (4 << 20, 3)
    assert (settings["staging_size"], settings["require_gds"]) == (128 << 20, False)


def test_an_override_nests_ends_and_reaches_the_request(cold_path):
    with headrace.open(cold_path) as file:
        with headrace.override(cache="bypass"), headrace.override(io_uring="off"):
            request = file.submit_read(bytearray(5000))
        assert request.result().routes == {"odirect": 5000}
        assert request.result().io_uring_bytes == 0
        assert file.read_into(bytearray(5000)).routes == {"buffered": 5000}


def test_an_override_stays_in_its_thread_and_task():
    seen = []

    async def task(cache):
        with headrace.override(cache=cache):
            await asyncio.sleep(0.01)
            seen.append(headrace.settings()["cache"])

    async def both():
        await asyncio.gather(task("keep"), task("bypass"))

    asyncio.run(both())
    with headrace.override(cache="bypass"):
        thread = threading.Thread(target=lambda: seen.append(headrace.settings()["cache"]))
        thread.start()
        thread.join()
    assert seen == ["keep", "bypass", "auto"]


def test_process_settings_cannot_be_overridden():
    with pytest.raises(ValueError, match="staging_size"), headrace.override(staging_size="1MiB"):
        pass


def test_the_environment_sets_and_a_bad_variable_is_named():
    script = """
        import headrace
        try:
            print(headrace.settings()["staging_size"])
        except ValueError as error:
            print(error)
    """
    assert run_script(script, HEADRACE_STAGING_SIZE="1MiB").stdout == "1048576\n"
    assert (
        "HEADRACE_STAGING_SIZE is 'lots'" in run_script(script, HEADRACE_STAGING_SIZE="lots").stdout
    )
