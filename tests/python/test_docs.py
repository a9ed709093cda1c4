import re

import pytest

from driver import ROOT, has_real_gpu, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_example_runs_and_prints_a_route(page, path, monkeypatch):
    if 'device="cuda"' in EXAMPLES[page] and not has_real_gpu():
        pytest.skip("frameworks do not run on the double")
    monkeypatch.chdir(path.parent)
    assert re.search("buffered|odirect", run_script(EXAMPLES[page], gpu=True).stdout)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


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
