#!/bin/sh
# Cross-compiles for aarch64 on x86-64 Debian, and runs the C tests under qemu-user with 4 KiB and
# 64 KiB pages. PYTHON is one that has NVIDIA's packages.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-$PWD/.venv/bin/python}
jobs=${JOBS:-$(nproc)}
build=$PWD/build/aarch64
root=$build/root

for tool in aarch64-linux-gnu-g++ qemu-aarch64 cmake ninja pkg-config; do
    command -v $tool >/dev/null && continue
    echo "Install g++-aarch64-linux-gnu, qemu-user, cmake, ninja-build and pkg-config." >&2
    exit 1
done

# With lists of its own and no package counted as installed, apt leaves the system as it is.
arm_apt() {
    apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State="$build/apt" \
        -oDir::State::status=/dev/null -oDir::Cache="$build/apt" -oDebug::NoLocking=1 "$@"
}
if [ ! -e "$root/.unpacked" ]; then
    mkdir -p "$build/apt/lists/partial" "$build/apt/archives/partial"
    arm_apt update
    arm_apt install --download-only --no-install-recommends libc6-dev libbrotli-dev libbz2-dev \
        libcmocka-dev libcurl4-openssl-dev libfuse3-dev libisal-dev libjson-c-dev liblz4-dev \
        libsnappy-dev liburing-dev libzstd-dev
    for package in "$build"/apt/archives/*.deb; do
        dpkg -x "$package" "$root"
    done
    # Absolute links would lead out of the folder.
    find "$root" -lname '/*' -exec sh -c 'ln -sfn "$0$(readlink "$1")" "$1"' "$root" {} \;
    touch "$root/.unpacked"
fi

PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig \
    cmake -G Ninja -B "$build" -DHEADRACE_TESTS=ON -DHEADRACE_WERROR=ON -DHEADRACE_GPU_ARCHITECTURES=90 \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$root" \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER -DPython_EXECUTABLE="$python" \
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$root;-cpu;neoverse-n1"
cmake --build "$build" -j "$jobs"

# Each of these programs has cases that need what qemu-user 7.2 lacks.
# O_DIRECT, since its statx gives an alignment of 0, and io_uring:
left_out='cufile_evidence|cufile_probe|cufile_route|files|io_failures|ranges|routes|tensors'
# process_vm_readv and process_vm_writev:
left_out="$left_out|in_memory|remote|remote_old_curl|s3"
# New threads after a fork, and exec of an aarch64 program:
left_out="$left_out|process|saves"
# Its 64 KiB pages are a pretence. mincore and /proc/self/statm still count in 4 KiB, and mmap
# refuses to start past the end of a file:
also_left_out='cufile_shards|file_lists|loads|pins|requests|soak'

ctest --test-dir "$build" -j "$jobs" --output-on-failure -E "^($left_out)\$"
QEMU_PAGESIZE=65536 ctest --test-dir "$build" -j "$jobs" --output-on-failure \
    -E "^($left_out|$also_left_out)\$"
