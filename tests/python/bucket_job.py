"""Jobs that save to a bucket on two ranks, lose a rank in a later save, and resume on three."""

import json
import os
import signal
import sys
import tempfile
import threading

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh

import headrace
import headrace.dcp
from distributed_job import load_beside_saves, resume, resume_packed, state


def save(url, mesh, options):
    with headrace.remote(**options):
        plain = headrace.dcp.StorageWriter(url)
        packing = headrace.dcp.StorageWriter("", compress=True)
    dcp.save(state(1, mesh, [0, 1, 2, None]), storage_writer=plain)
    mine = state(2, mesh, [0, 1, 2, None])
    dcp.async_save(mine, storage_writer=plain).result()
    dcp.async_save(mine, checkpoint_id=f"{url}-packed", storage_writer=packing).result()


def die_in_a_save(url, mesh, options):
    """The second rank dies once the first has stored its file, and its own upload has begun."""

    class Writer(headrace.dcp.StorageWriter):
        def write_data(self, plan, planner):
            if dist.get_rank() == 0:
                written = super().write_data(plan, planner)
                dist.barrier()
                return written
            dist.barrier()
            headrace._tensors.saving.Save.run = die_after_a_part
            return super().write_data(plan, planner)

    def die_after_a_part(save):
        request = save.submit()
        while request.progress() == 0:
            threading.Event().wait(0.0005)
        os.kill(os.getpid(), signal.SIGKILL)

    mine = state(5, mesh, [0, 1, 2, None])
    if dist.get_rank() == 1:
        mine["large"] = torch.zeros(40 << 20, dtype=torch.uint8)
    # So that the parts go one by one.
    headrace.configure(remote_connections=1, threads=1)
    with headrace.remote(**options):
        try:
            dcp.save(mine, storage_writer=Writer(url))
        except RuntimeError:
            os._exit(0)
    raise AssertionError("the save succeeded without one of its ranks")


def load(url, mesh, options):
    with headrace.remote(**options):
        resume(url, mesh)
        resume_packed(f"{url}-packed", mesh)
        load_beside_saves(url, mesh)


def run_rank(action, rank, ranks, meeting_place, url, options):
    dist.init_process_group("gloo", f"file://{meeting_place}/store", rank=rank, world_size=ranks)
    action(url, init_device_mesh("cpu", (ranks,)), options)
    dist.barrier()
    dist.destroy_process_group()


def run_job(action, ranks, *arguments):
    """Gives the ranks' exit codes. They are forked, so that PyTorch is imported once."""
    forking = torch.multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as meeting_place:
        processes = [
            forking.Process(target=run_rank, args=(action, rank, ranks, meeting_place, *arguments))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    return [process.exitcode for process in processes]


if __name__ == "__main__":
    arguments = sys.argv[1], json.load(sys.stdin)
    assert run_job(save, 2, *arguments) == [0, 0]
    assert run_job(die_in_a_save, 2, *arguments) == [0, -signal.SIGKILL]
    assert run_job(load, 3, *arguments) == [0, 0, 0]
