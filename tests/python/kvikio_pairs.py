"""Runs the same call through the real KvikIO and through Headrace's, on twin memory."""

import ctypes
from types import SimpleNamespace

import numpy as np


def outcome(call, *arguments):
    """The call's result, or the built-in type of its exception."""
    try:
        return call(*arguments)
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


class HostMemory:
    stream = None

    def __init__(self, size, cuda):
        self.array = np.zeros(size, "u1")

    def fill(self, content):
        self.array[:] = np.frombuffer(content, "u1")

    def view(self, start, size):
        return self.array[start : start + size]

    def tobytes(self):
        return self.array.tobytes()


class DriverMemory:
    """GPU memory that has only the CUDA array interface."""

    def __init__(self, size, cuda):
        self.cuda, self.array, self.stream = cuda, cuda.array(bytes(size)), cuda.stream()

    def fill(self, content):
        host = ctypes.create_string_buffer(content, len(content))
        self.cuda.copy(self.array.address, ctypes.addressof(host), len(content), self.stream)
        self.cuda.call("cuStreamSynchronize", ctypes.c_void_p(self.stream))

    def view(self, start, size):
        part = {"shape": (size,), "data": (self.array.address + start, False)}
        return SimpleNamespace(__cuda_array_interface__=self.array.__cuda_array_interface__ | part)

    def tobytes(self):
        return self.array.tobytes()


class CupyMemory(HostMemory):
    """It launches no kernel, since CuPy would have to compile it."""

    def __init__(self, size, cuda):
        import cupy

        self.device, self.array = cupy.cuda.Device(), cupy.empty(size, "u1")
        self.stream_owner = cupy.cuda.Stream(non_blocking=True)
        self.stream = self.stream_owner.ptr

    def fill(self, content):
        self.array.set(np.frombuffer(content, "u1").copy())
        # The real KvikIO does not wait for the array's stream.
        self.device.synchronize()

    def tobytes(self):
        return self.array.get().tobytes()


class Twins:
    """Two buffers with the same bytes: the first for the real KvikIO, the second for Headrace's."""

    def __init__(self, kind, size, cuda, random):
        self.size, self.random = size, random
        self.memories = kind(size, cuda), kind(size, cuda)
        self.is_on_gpu = kind is not HostMemory
        self.refill()

    def refill(self):
        self.content = self.random.randbytes(self.size)
        for memory in self.memories:
            memory.fill(self.content)

    def pick_view(self):
        size = self.random.choice([1, 4096, *self.random.sample(range(1, self.size - 5000), 5)])
        return self.random.choice([0, 1, 4096, self.random.randrange(5000)]), size

    def compare(self, files, view, call, description):
        """Runs `call(file, buffer, stream)` on each side, and gives the outcome that they share."""
        theirs, ours = (
            outcome(call, file, memory.view(*view), memory.stream)
            for file, memory in zip(files, self.memories, strict=True)
        )
        assert ours == theirs, description
        contents = [memory.tobytes() for memory in self.memories]
        if isinstance(ours, type):
            # A failed read leaves its own buffer undefined, and the rest untouched.
            start, end = view[0], sum(view)
            contents = [content[:start] + content[end:] for content in contents]
            self.refill()
        # Not compared in the assertion, whose report on long bytes would take minutes.
        is_same = contents[0] == contents[1]
        assert is_same, description
        return ours
