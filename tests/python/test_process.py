"""Import, fork and exit, each in an interpreter of its own."""

from driver import run_script


def test_importing_starts_nothing_and_host_io_never_loads_cuda(path):
    script = """
        import os, sys, headrace
        assert len(os.listdir("/proc/self/task")) == 1
        assert headrace.staging_in_use() == 0
        assert "numpy" not in sys.modules
        headrace.load(sys.argv[1], "cpu")
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_script(script, path, gpu=True).stdout == "False\n"


def test_without_a_gpu_the_host_is_the_default(path):
    script = """
        import sys, headrace
        print(headrace.load(sys.argv[1]).device)
        try:
            headrace.load(sys.argv[1], "cuda")
        except headrace.Error as error:
            print(error)
    """
    device, error = run_script(script, path).stdout.splitlines()
    assert device == "cpu"
    assert "no NVIDIA driver" in error or "NO_DEVICE" in error


def test_exit_finishes_pending_writes_and_abandons_reads(path, data):
    script = """
        import sys, threading, headrace
        buffer = headrace.load(sys.argv[1], "cuda")
        source, target = headrace.open(sys.argv[1]), headrace.open(sys.argv[1] + ".copy", "w")
        sink = headrace.load(sys.argv[1], "cuda")
        def keep_reading():
            while True:
                source.read_into(sink)
        threading.Thread(target=keep_reading, daemon=True).start()
        kept = [source.submit_read(sink) for _ in range(50)]
        for index in range(4):
            source.submit_read(sink)
            target.submit_write(buffer, index * len(buffer))
    """
    assert run_script(script, path, gpu=True).stderr == ""
    assert path.with_name("data.bin.copy").read_bytes() == data * 4


def test_writes_from_late_exit_handlers_and_forked_workers_are_finished(tmp_path):
    script = """
        import atexit, multiprocessing, sys
        def save(name):
            with headrace.open(f"{sys.argv[1]}/{name}", "w") as file:
                file.submit_write(b"x" * 50_000_000, 0)
        atexit.register(save, "late")
        import headrace
        worker = multiprocessing.get_context("fork").Process(target=save, args=("worker",))
        worker.start()
        worker.join()
    """
    run_script(script, tmp_path)
    for name in ("late", "worker"):
        assert (tmp_path / name).read_bytes().count(b"x") == 50_000_000


def test_exit_reports_a_failed_write_that_nobody_checked():
    script = "import headrace; kept = headrace.open('/dev/full', 'w').submit_write(b'x', 0)"
    assert run_script(script).stderr.count("No space left on device") == 1


def test_a_forked_child_reads_on_the_host_and_is_told_about_the_gpu(path):
    script = """
        import os, sys, driver, headrace
        array = driver.start().array(bytes(10))
        file = headrace.open(sys.argv[1])
        if sys.argv[2] == "used":
            file.submit_read(array).result()
        if os.fork() == 0:
            assert bytes(headrace.load(sys.argv[1])) == open(sys.argv[1], "rb").read()
            assert file.submit_read(bytearray(5)).result().nbytes == 5
            try:
                file.read_into(array)
            except headrace.Error as error:
                print(error, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        assert file.read_into(array).nbytes == 10
    """
    for history in ("used", "unused"):
        assert "forked" in run_script(script, path, history, gpu=True).stdout
