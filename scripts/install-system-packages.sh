#!/bin/sh
# Installs the Debian packages that the named job needs and the system lacks: venv, build, test or
# fuzz. It does nothing, and needs no root, where none is missing.
set -eu

python=${PYTHON:-python3}
missing=
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}
has_header() {
    echo "#include <$1>" | cc -E -
}
has_libfuzzer() {
    echo "int LLVMFuzzerTestOneInput(void) { return 0; }" |
        clang -x c -fsanitize=fuzzer,address -o /dev/null -
}

if "$python" -c 'import sys; sys.exit(sys.version_info >= (3, 11))' 2>/dev/null; then
    echo "Headrace needs Python 3.11 or later, and $python is older. Name one: make PYTHON=..." >&2
    exit 1
fi

need python3-venv "$python" -c 'import ensurepip'
if [ "$1" != venv ]; then
    need gcc command -v cc
    need libc6-dev has_header stdio.h
    need python3-dev "$python" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
    need libbrotli-dev has_header brotli/decode.h
    need libbz2-dev has_header bzlib.h
    need libcurl4-openssl-dev has_header curl/curl.h
    need libisal-dev has_header isa-l/igzip_lib.h
    need libjson-c-dev has_header json-c/json.h
    need liblz4-dev has_header lz4frame.h
    need libsnappy-dev has_header snappy-c.h
    need liburing-dev has_header liburing.h
    need libzstd-dev has_header zstd.h
fi
if [ "$1" = test ] || [ "$1" = fuzz ]; then
    need cmake command -v cmake
    need fuse3 command -v fusermount3
    need g++ command -v g++
    need git command -v git
    need jq command -v jq
    need libcmocka-dev has_header cmocka.h
    need libfuse3-dev pkg-config --exists fuse3
    need libssl-dev has_header openssl/ssl.h
    need nginx-light env PATH="$PATH:/usr/sbin" nginx -v
    need ninja-build command -v ninja
    need openssl command -v openssl
    need pkg-config command -v pkg-config
    need zlib1g-dev has_header zlib.h
fi
if [ "$1" = fuzz ]; then
    need "clang libclang-rt-dev" has_libfuzzer
fi
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install this system's equivalents of these Debian packages:$missing" >&2
    exit 1
fi
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing$missing"
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
