"""Compiles a file of CUDA C into a fat binary, with NVIDIA's Python packages for CUDA 12.

Only CUDA 12.8 and 12.9 make machine code both for driver 525 and for Blackwell. Their packages
have no nvcc, but they have NVRTC, which is the same compiler as a library.
"""

import argparse
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

NVRTC_OPTIONS = [
    "-default-device",  # the headers also declare the host's functions
    "-device-int128",
    "-diag-suppress=1097",  # the public headers' attribute `visibility`
    "-no-cache",  # its cache would start the driver
]


class Library:
    """One of NVIDIA's, whose functions share a prefix and return 0 or an error."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._library = ctypes.CDLL(str(path))
        self._prefix = prefix

    def attempt(self, name: str, *arguments: object) -> int:
        return int(self._library[self._prefix + name](*arguments))

    def call(self, name: str, *arguments: object) -> None:
        if error := self.attempt(name, *arguments):
            sys.exit(f"{self._prefix}{name} failed with {error}")

    def fetch(self, size_getter: str, getter: str, handle: c_void_p) -> bytes:
        size = c_size_t()
        self.call(size_getter, handle, byref(size))
        result = ctypes.create_string_buffer(size.value)
        self.call(getter, handle, result)
        return result.raw


def strings(texts: list[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


def compile_for(target: str, nvrtc: Library, source: Path, folders: list[str]) -> bytes:
    """Gives PTX for a target such as compute_75, and machine code for one such as sm_90."""
    program = c_void_p()
    nvrtc.call("CreateProgram", byref(program), source.read_bytes(), bytes(source), 0, None, None)
    options = [f"-arch={target}", *NVRTC_OPTIONS, *(f"-I{folder}" for folder in folders)]
    error = nvrtc.attempt("CompileProgram", program, len(options), strings(options))
    sys.stderr.buffer.write(nvrtc.fetch("GetProgramLogSize", "GetProgramLog", program)[:-1])
    if error:
        sys.exit(f"{source} does not compile for {target}")
    kind = "CUBIN" if target.startswith("sm_") else "PTX"
    return nvrtc.fetch(f"Get{kind}Size", f"Get{kind}", program)


def bundle(nvfatbin: Library, name: str, codes: dict[str, bytes]) -> bytes:
    fatbin = c_void_p()
    # Drivers before 550 cannot read every kind of compression.
    options = ["-compress=false", "-host=linux"]
    nvfatbin.call("Create", byref(fatbin), strings(options), c_size_t(len(options)))
    for target, code in codes.items():
        kind, architecture = target.split("_")
        entry = fatbin, code, c_size_t(len(code)), architecture.encode(), name.encode()
        if kind == "sm":
            nvfatbin.call("AddCubin", *entry)
        else:
            nvfatbin.call("AddPTX", *entry, b"")
    return nvfatbin.fetch("Size", "Get", fatbin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvrtc", type=Path, required=True, help="the path of libnvrtc")
    parser.add_argument("--nvfatbin", type=Path, required=True, help="the path of libnvfatbin")
    parser.add_argument("--targets", nargs="+", required=True, help="such as sm_90 compute_75")
    parser.add_argument("-I", dest="folders", action="append", default=[])
    parser.add_argument("-o", dest="output", type=Path, required=True)
    parser.add_argument("source", type=Path)
    given = parser.parse_args()

    nvrtc = Library(given.nvrtc, "nvrtc")
    with ThreadPoolExecutor() as pool:
        codes = pool.map(
            lambda target: (target, compile_for(target, nvrtc, given.source, given.folders)),
            given.targets,
        )
    nvfatbin = Library(given.nvfatbin, "nvFatbin")
    given.output.write_bytes(bundle(nvfatbin, given.source.name, dict(codes)))


if __name__ == "__main__":
    main()
