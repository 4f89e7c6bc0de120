import re

import pytest

from benchmarks import chart
from scripts.generate import MAKERS
from tests import docs_setup, pages
from tests.command_line import run_command
from tests.pages import ROOT
from tests.public import listed_flags, public_objects
from textprep.cli.commands import COMMANDS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def for_each_page(has_something):
    return pytest.mark.parametrize(
        "path", list(filter(has_something, PAGES)), ids=lambda path: "/".join(path.parts[-2:])
    )


@for_each_page(lambda path: pages.blocks(path, "python"))
def test_the_pages_code_runs(path, tmp_path, request, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs_setup.prepare(path, tmp_path, request, monkeypatch)
    pages.run_page(path, tmp_path, monkeypatch)


@for_each_page(pages.commands)
def test_the_pages_commands_run(path, tmp_path, tiny_model, monkeypatch):
    pages.run_commands(path, tmp_path, tiny_model, monkeypatch)


def test_the_commands_that_cannot_run_here_have_only_real_flags(capsys):
    lines = [(path.name, words) for path in PAGES for words in pages.shell_lines(path, "sh", "bash")]
    assert any(words[0] == "torchrun" for _, words in lines)
    for page, words in lines:
        command, *arguments = words[words.index("textprep") + 1 :] or ["--help"]
        assert run_command(command, "--help-all" if command in COMMANDS else "--help") == 0, (
            f"{page}: {command}"
        )
        known = listed_flags(capsys.readouterr().out)
        unknown = [word for word in arguments if word.startswith("--") and word.split("=")[0] not in known]
        assert not unknown, f"{page}: {command}"


def test_every_link_leads_somewhere():
    assert {path.name: links for path in PAGES if (links := pages.broken_links(path))} == {}


@pytest.mark.parametrize("name", MAKERS)
def test_a_generated_file_is_up_to_date(name):
    assert (ROOT / name).read_text(encoding="utf-8") == MAKERS[name](), "Run python -m scripts.generate"


def test_the_reference_lists_the_public_names_and_no_others():
    listed = set()
    for line in (ROOT / "docs/reference/functions.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            module = line.removeprefix("## ").strip("`")
        elif line.startswith("### "):
            listed.add(f"{module}.{line.removeprefix('### ').strip('`')}")
    table = (ROOT / "docs/reference/torchtext.md").read_text(encoding="utf-8").split("\n## ")[1]
    for first_cell in re.findall(r"^\|([^|]*)", table, re.MULTILINE):
        listed |= {f"textprep.compat.torchtext.{name}" for name in re.findall(r"`([\w.]+)`", first_cell)}
    assert listed == set(public_objects())


def test_the_contents_and_the_navigation_have_every_page():
    contents = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    names = [path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/*/*.md")]
    assert names
    assert [name for name in names if f"({name})" not in contents] == []
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    assert [name for name in names if f"- {name}\n" not in navigation] == []


def test_the_chart_shows_the_performance_pages_figures():
    drawn = chart.draw(chart.PAGE.read_text(encoding="utf-8"))
    assert "datasets.map" in drawn
    assert drawn == chart.CHART.read_text(encoding="utf-8"), "Run python -m benchmarks.chart"


def test_a_wrong_block_fails_at_its_line(tmp_path, monkeypatch):
    path = tmp_path / "page.md"
    path.write_text(
        "```python\nx = 1\n```\n```sh\nls -l\n```\n- A list\n  ```python\n  assert x == 2\n  ```\n"
    )
    with pytest.raises(AssertionError) as failure:
        pages.run_page(path, tmp_path, monkeypatch)
    assert path.read_text(encoding="utf-8").splitlines()[failure.traceback[-1].lineno] == "  assert x == 2"


@pytest.mark.parametrize("start", ["textprep inspect a.csv", "cat a.csv | textprep inspect -"])
def test_a_wrong_command_fails_by_name(start, tmp_path, tiny_model, monkeypatch):
    path = tmp_path / "page.md"
    path.write_text(
        f"```bash\ntextprep skipped\n```\n```sh\n{start} \\\n  --text-column absent  # It's wrong\n```\n"
    )
    with pytest.raises(AssertionError, match=r"page\.md: .* --text-column absent"):
        pages.run_commands(path, tmp_path, tiny_model, monkeypatch)


def test_a_wrong_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## Time to 92%: `fit`\n```sh\n# A comment\n```\n")
    path = tmp_path / "page.md"
    good = "# Top\n[a](#top) [b](other.md#time-to-92-fit) [c](https://example.org) `f[0](x)`\n"
    path.write_text(f"{good}[d](#bottom) [e](gone.md) [f](other.md#a-comment)\n")
    assert pages.broken_links(path) == ["#bottom", "gone.md", "other.md#a-comment"]
