"""Installs, from conda-forge into the given folder, the packages that are named after it.

By default they are what builds the manylinux wheel. Its compiler targets glibc 2.28, and the
libraries were built for that or an older one.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PACKAGES = [
    "gcc_impl_{platform} 14.*",
    "sysroot_{platform} 2.28.*",
    "python 3.11.*",
    "python-build",
    "pip",
    "auditwheel",
    "cmake",
    "ninja",
    "patchelf",
    # THIRD-PARTY-NOTICES has the licences of these five releases.
    "brotli 1.2.*",
    "isa-l 2.32.*",
    "json-c 0.18.*",
    "liburing 2.14.*",
    "snappy 1.2.*",
    # Only their headers are used.
    "bzip2",
    "libcurl",
    "lz4-c",
    "zstd",
    # For `make lint`.
    "actionlint",
    "shellcheck",
]


async def install(folder: Path, packages: list[str]) -> None:
    specs = [package.format(platform=rattler.Platform.current()) for package in packages]
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=sys.stderr.isatty())
    # Or each binary in the wheel would look for its libraries in this folder.
    for rules in folder.glob("lib/gcc/*/*/specs"):
        rules.write_text(rules.read_text().replace(f"-rpath {folder}/lib", ""))


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve(), sys.argv[2:] or PACKAGES))
    # rattler's threads may still touch Python objects, and crash an interpreter that shuts down.
    os._exit(0)
