#!/bin/sh
# Installs the compiler, tools and headers that are missing. It does nothing where none is.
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

need build-essential has_header stdio.h
need g++ command -v g++
need cmake command -v cmake
need git command -v git
need pkg-config command -v pkg-config
need openssl command -v openssl
need nginx-light env PATH="$PATH:/usr/sbin" nginx -v
need liburing-dev has_header liburing.h
need libjson-c-dev has_header json-c/json.h
need libcurl4-openssl-dev has_header curl/curl.h
need libbz2-dev has_header bzlib.h
need libisal-dev has_header isa-l/igzip_lib.h
need liblz4-dev has_header lz4frame.h
need libzstd-dev has_header zstd.h
need libcmocka-dev has_header cmocka.h
need libfuse3-dev pkg-config --exists fuse3
need fuse3 command -v fusermount3
need python3-venv "$python" -c 'import ensurepip'
need python3-dev "$python" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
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
