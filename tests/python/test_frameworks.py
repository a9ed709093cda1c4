"""Real arrays of real frameworks. Their GPU halves need a real GPU."""

import threading

import numpy as np
import pytest
import torch

import headrace
from driver import has_real_gpu, run_script

needs_gpu = pytest.mark.skipif(not has_real_gpu(), reason="frameworks do not run on the double")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

HALF_A_SECOND_OF_CYCLES = 10**9


@pytest.fixture
def file(path):
    with headrace.open(path, "r+") as file:
        yield file


def bytes_of(tensor):
    return tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()


@devices
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.bfloat16, torch.float8_e4m3fn, torch.complex64]
)
def test_tensors_of_any_type_are_filled(file, data, device, dtype):
    tensor = torch.empty(1000, 1001, dtype=dtype, device=device)[1:]
    assert file.read_into(tensor, 3).nbytes == tensor.nbytes
    assert bytes_of(tensor) == data[3 : 3 + tensor.nbytes]


@devices
def test_parameters_scalars_and_empty_tensors_are_buffers(file, data, device):
    parameter = torch.nn.Parameter(torch.empty(7, 3, dtype=torch.bfloat16, device=device))
    for tensor in (parameter, torch.empty((), device=device), torch.empty(2, 0, device=device)):
        assert file.submit_read(tensor).result().nbytes == tensor.nbytes
        assert bytes_of(tensor) == data[: tensor.nbytes]


@devices
def test_tensors_whose_bytes_are_not_their_values_are_refused(file, path, data, device):
    square = torch.ones(4, 4, dtype=torch.complex64, device=device)
    freed = torch.ones(8, device=device)[2:]
    freed.untyped_storage().resize_(0)
    for tensor, cause in [
        (square.T, "contiguous"),
        (square[:1].expand(4, 4), "contiguous"),
        (square.to_sparse(), "contiguous"),
        (square.conj(), "conjugate"),
        (square.to("meta"), "on meta"),
        (freed, "freed"),
    ]:
        with pytest.raises(ValueError, match=cause):
            file.write(tensor, 0)
    assert path.read_bytes() == data


@devices
def test_torch_takes_a_loaded_buffer_without_a_copy(path, data, device):
    buffer = headrace.load(path, torch.device(device))
    tensor = torch.from_dlpack(buffer)
    assert (tensor.data_ptr(), tensor.device.type) == (buffer.address, device)
    del buffer
    assert bytes_of(tensor) == data


class Pieces(torch.utils.data.Dataset):
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 8

    def __getitem__(self, index):
        piece = torch.empty(1 << 20, dtype=torch.uint8)
        self.file.read_into(piece, index << 20)
        return piece


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_data_loader_workers_read(file, data, cuda):
    file.read_into(cuda.array(bytes(4 << 20)))
    loader = torch.utils.data.DataLoader(
        Pieces(file), num_workers=2, multiprocessing_context="fork"
    )
    assert b"".join(map(bytes_of, loader)) == data[: 8 << 20]


@needs_gpu
@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("on_default_stream", [False, True])
def test_a_write_follows_torchs_current_stream(file, path, pinned, on_default_stream):
    finished = torch.randint(0, 256, (5 << 20,), dtype=torch.uint8, device="cuda")
    tensor = torch.zeros_like(finished).cpu().pin_memory() if pinned else torch.zeros_like(finished)
    torch.cuda.synchronize()
    with torch.cuda.stream(None if on_default_stream else torch.cuda.Stream()):
        torch.cuda._sleep(HALF_A_SECOND_OF_CYCLES // 4)
        tensor.copy_(finished, non_blocking=True)
        report = file.write(tensor, 0)
    assert report.staged_bytes == (0 if pinned else tensor.nbytes)
    assert path.read_bytes()[: tensor.nbytes] == bytes_of(finished)


@needs_gpu
def test_a_read_passes_a_long_kernel_on_another_stream(file, data):
    tensor = torch.empty(len(data), dtype=torch.uint8, device="cuda")
    busy = torch.cuda.Stream()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(HALF_A_SECOND_OF_CYCLES)
    file.read_into(tensor)
    assert not busy.query()
    file.read_into(tensor, stream=busy)
    assert busy.query()
    assert bytes_of(tensor) == data


@needs_gpu
def test_a_graph_capture_survives_another_threads_read(file, data):
    tensor = torch.empty(len(data), dtype=torch.uint8, device="cuda")
    counter = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        reader = threading.Thread(target=file.read_into, args=(tensor,))
        reader.start()
        reader.join()
        with pytest.raises(headrace.Error, match="capturing"):
            file.read_into(tensor)
    graph.replay()
    assert counter.item() == 1
    assert bytes_of(tensor) == data


@needs_gpu
@pytest.mark.parametrize("allocator", ["malloc_managed", "malloc_async", None])
def test_cupy_arrays_follow_the_current_stream(file, path, data, allocator):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.using_allocator(allocator and getattr(cupy.cuda, allocator)), stream:
        array = cupy.empty(1 << 20, "f4")
        file.read_into(array)
        assert array.get().tobytes() == data[: array.nbytes]
        array.fill(1)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(HALF_A_SECOND_OF_CYCLES // 4)
        array.fill(2)
        file.submit_write(array, 0).result()
        file.read_into(array, stream=stream)
        with pytest.raises(ValueError, match="contiguous"):
            file.read_into(array[::2])
    assert (np.fromfile(path, "f4", array.size) == 2).all()
    for convert in (cupy.asarray, cupy.from_dlpack):
        assert convert(headrace.load(path)).get().tobytes() == path.read_bytes()


@needs_gpu
def test_numba_arrays_and_streams_work(file, data):
    numba_cuda = pytest.importorskip("numba.cuda")
    stream = numba_cuda.stream()
    for array in (
        numba_cuda.device_array((99, 7), "i8"),
        numba_cuda.device_array(9, stream=stream),
    ):
        file.read_into(array, 1)
        assert array.copy_to_host().tobytes() == data[1 : 1 + array.nbytes]
        file.read_into(array, 2, stream=stream)
        assert array.copy_to_host().tobytes() == data[2 : 2 + array.nbytes]


@needs_gpu
def test_ranges_whose_offsets_a_kernel_is_still_making(file, data):
    rows = torch.frombuffer(bytearray(data), dtype=torch.uint8)[: 9 << 20].view(-1, 64).cuda()
    with file.pin(), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        wanted = torch.randint(len(rows), (600_000,), device="cuda", dtype=torch.int32)
        gathered = torch.empty((len(wanted), 64), dtype=torch.uint8, device="cuda")
        assert file.read_ranges(gathered, wanted * 64, 64).routes == {"resident": gathered.nbytes}
        assert torch.equal(gathered, rows[wanted])


@needs_gpu
def test_a_first_launch_and_a_free_while_ordered_reads_are_pending(path):
    script = """
        import sys, time, torch, headrace
        file, stream = headrace.open(sys.argv[1]), torch.cuda.Stream()
        tensor = torch.empty(file.size, dtype=torch.uint8, device="cuda")
        doomed = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
        with torch.cuda.stream(stream):
            torch.cuda._sleep(2_000_000_000)
            requests = [file.submit_read(tensor, stream=stream) for _ in range(20)]
            assert not requests[0].done()
            total = tensor.sum()
            file.submit_read(tensor, stream=stream)
            del doomed
            torch.cuda.empty_cache()
            assert total.item() == sum(open(sys.argv[1], "rb").read())
    """
    assert run_script(script, path, gpu=True).returncode == 0


@needs_gpu
def test_a_failed_kernel_ends_the_ordered_reads_behind_it(path):
    script = """
        import os, sys, cupy, headrace
        file, stream = headrace.open(sys.argv[1]), cupy.cuda.Stream(non_blocking=True)
        array = cupy.empty(file.size, "u1")
        code = '''extern "C" __global__ void stop() {
            for (int i = 0; i < 500; i++) __nanosleep(1000000);
            __trap();
        }'''
        with stream:
            cupy.RawKernel(code, "stop")((1,), (1,), ())
            request = file.submit_read(array, stream=stream)
        try:
            request.result(20)
        except headrace.Error as error:
            print(error, flush=True)
        os._exit(0)
    """
    assert "cannot read" in run_script(script, path, gpu=True).stdout


@needs_gpu
def test_chunks_wait_for_the_current_streams_kernels(file, data):
    copy = torch.zeros(len(data), dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for chunk in file.chunks("512KiB"):
            torch.cuda._sleep(5_000_000)
            copy[chunk.offset : chunk.offset + chunk.nbytes] = torch.from_dlpack(chunk)
    torch.cuda.synchronize()
    assert bytes_of(copy) == data
