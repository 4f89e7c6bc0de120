import importlib

import pytest

from benchmarks import chart
from tests.pages import ROOT, run_page

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_pages_code_runs(path, tmp_path, request, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if (ROOT / "tests/docs_setup.py").exists():
        importlib.import_module("tests.docs_setup").prepare(path.name, tmp_path, request, monkeypatch)
    run_page(path, tmp_path, monkeypatch)


def test_a_wrong_block_fails_at_its_line(tmp_path, monkeypatch):
    path = tmp_path / "page.md"
    path.write_text(
        "```python\nx = 1\n```\n```sh\nls -l\n```\n- A list\n  ```python\n  assert x == 2\n  ```\n"
    )
    with pytest.raises(AssertionError) as failure:
        run_page(path, tmp_path, monkeypatch)
    assert path.read_text().splitlines()[failure.traceback[-1].lineno] == "  assert x == 2"


def test_the_chart_shows_the_performance_pages_figures():
    drawn = chart.draw((ROOT / "docs/performance.md").read_text(encoding="utf-8"))
    assert "datasets.map" in drawn
    assert drawn == (ROOT / "docs/speed.svg").read_text(encoding="utf-8"), "Run python -m benchmarks.chart"
