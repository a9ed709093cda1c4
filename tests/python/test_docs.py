"""Runs the manual's code blocks, each page's in an empty folder."""

import json
import re
import sys

import pytest

from command import run
from driver import BUILD, ROOT, has_real_gpu, run_script
from manual import DRY_MAKE, PAGES, anchors, blocks, only_block, prose, shell

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"))
}

# test_install.py runs the first, and test_bench.py the second.
SHELL_PAGES = {
    page.name: page
    for page in PAGES
    if blocks(page, "sh") and page.name not in ("install.md", "performance.md")
}
SMALLER = {
    "-s 10 ": "-s 0.01 ",
    " 512MiB": " 4MiB",
    " 4G ": " 4M ",
    " 1GiB": " 2MiB",
    "sleep(5)": "sleep(2)",
    "sleep 2": "until headrace stats $! &>/dev/null; do kill -0 $!; done",
}


def test_every_block_is_of_a_kind_that_is_tested():
    others = {(page.name, kind) for page in PAGES for kind in blocks(page)}
    others = {(name, kind) for name, kind in others if kind not in ("python", "sh")}
    assert others == {("c.md", "cmake"), ("gds.md", "json")}
    for page in PAGES:
        # An indented block would not run. Those in architecture.md are diagrams.
        if page.name != "architecture.md":
            assert "\n\n    " not in prose(page), page.name


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_example_runs_and_prints_a_route(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search("buffered|odirect", run_script(EXAMPLES[page], gpu=True).stdout)


def test_the_first_example_needs_no_gpu_and_no_other_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare = "import sys; sys.modules.update(numpy=None, torch=None)\n"
    assert run_script(bare + only_block("README.md", "python")).stdout.startswith("cpu ")


@pytest.mark.parametrize("page", SHELL_PAGES)
def test_the_commands_run(page, tmp_path):
    for name in ("examples", "LICENSE"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "build").mkdir()
    programs = BUILD.parent / "examples" if has_real_gpu() else BUILD / "tests"
    (tmp_path / "build/examples").symlink_to(programs)
    script = "".join(blocks(SHELL_PAGES[page], "sh"))
    for large, small in SMALLER.items():
        script = script.replace(large, small)
    assert shell(f"{DRY_MAKE}{script}\necho done", tmp_path, PIP_NO_INDEX="1").endswith("done\n")


def test_the_checks_json_has_the_keys_that_are_shown():
    shown = json.loads(only_block("docs/gds.md", "json"))
    real = json.loads(run("check", "--json", "--root=/").stdout)
    assert shown.keys() == real.keys()
    assert shown["verdict"].keys() == real["verdict"].keys()
    assert shown["findings"][0].keys() == real["findings"][0].keys()


def test_make_targets_and_tests_that_are_named_exist():
    text = "".join(page.read_text() for page in PAGES)
    targets = set(re.findall(r"`make ([a-z-]+)", text))
    assert {"demo", "wheel"} < targets
    shell(f"{DRY_MAKE}make {' '.join(targets)}", ROOT)
    tests = "".join(path.read_text() for path in ROOT.glob("tests/python/test_*.py"))
    for name in re.findall(r'"-k (\w+)"', text):
        assert f"def test_{name}" in tests


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [("data_loader", 600, "3 batches"), ("graph_search", 20000, "reached")],
)
def test_the_example_programs_check_their_own_answers(name, size, words):
    source = f"{ROOT}/examples/{name}.py"
    program = f"import runpy; runpy.run_path({source!r}, run_name='__main__')"
    assert words in run_script(program, size, gpu=has_real_gpu()).stdout


def test_gpt2_gives_the_stock_loaders_logits():
    source = f"{ROOT}/examples/load_gpt2.py"
    program = f"import runpy; runpy.run_path({source!r}, run_name='__main__')"
    arguments = ["--random"] if has_real_gpu() else []
    assert "logits are identical" in run_script(program, *arguments, gpu=has_real_gpu()).stdout
