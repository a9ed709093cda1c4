import re

import pytest

from driver import ROOT, has_real_gpu, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_example_runs_and_prints_a_route(page, path, monkeypatch):
    if '"cuda"' in EXAMPLES[page] and not has_real_gpu():
        pytest.skip("frameworks do not run on the double")
    monkeypatch.chdir(path.parent)
    assert re.search("buffered|odirect", run_script(EXAMPLES[page], gpu=True).stdout)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
