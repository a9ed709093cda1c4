"""Holds the includes to the order of folders under "Layers" in docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SRC = ROOT / "src"
PUBLIC = ROOT / "include"
C_SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"}


def layers():
    page = (ROOT / "docs/architecture.md").read_text()
    table = re.search(r"(^\|.*\n)+", page.partition("## Layers")[2], re.MULTILINE)[0]
    return [ROOT / name for name in re.findall(r"^\| `(src/[^`]*)/` \|", table, re.MULTILINE)]


LAYERS = layers()


def sources(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in C_SUFFIXES)


def layer_of(path):
    """The nearest folder above it that has a row, or None."""
    return next((folder for folder in path.parents if folder in LAYERS), None)


def includes(path):
    """The project's own files that it includes, found in the compiler's order."""
    pattern = r'^\s*#\s*include\s*(["<])([^">]+)'
    for quote, name in re.findall(pattern, path.read_text(), re.MULTILINE):
        folders = [path.parent, SRC, PUBLIC] if quote == '"' else [SRC, PUBLIC]
        found = [folder / name for folder in folders if (folder / name).is_file()]
        if found:
            yield found[0].resolve()


def describe(path, header):
    return f"{path.relative_to(ROOT)} includes {header.relative_to(ROOT)}"


def test_the_table_has_one_row_for_each_folder():
    assert [folder for folder in LAYERS if not folder.is_dir() or LAYERS.count(folder) > 1] == []
    assert {path.parent for path in sources(SRC) if layer_of(path) is None} == set()


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: str(layer.relative_to(SRC)))
def test_a_folder_includes_only_those_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    faults = [
        describe(path, header)
        for path in sources(layer)
        if layer_of(path) == layer
        for header in includes(path)
        if not header.is_relative_to(PUBLIC) and layer_of(header) not in allowed
    ]
    assert faults == []


@pytest.mark.parametrize("folder", ["cli", "compat", "include", "python"])
def test_outside_src_only_own_and_public_headers_are_included(folder):
    faults = [
        describe(path, header)
        for path in sources(ROOT / folder)
        for header in includes(path)
        if not header.is_relative_to(PUBLIC) and not header.is_relative_to(ROOT / folder)
    ]
    assert faults == []
