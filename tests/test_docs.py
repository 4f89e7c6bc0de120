import re

import pytest

import textprep as tp
from benchmarks import chart
from scripts import outputs, pages
from scripts.generate import MAKERS
from scripts.pages import PAGES, ROOT, PageError
from tests import docs_setup
from tests.command_line import run_command
from tests.pages import broken_links
from tests.public import listed_flags, public_objects
from tests.systems import IS_WINDOWS
from textprep.cli.commands import COMMANDS

PRINTED = "Reading\nStep 9/9: loss 0.1, 37 rows/s\n  Test a\nTest b \n\nWrote c\nTest d\n"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return docs_setup.save_stand_ins(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture(scope="module")
def first_run(stand_ins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-run")
    docs_setup.stand_in(stand_ins, folder)
    pages.train_first_run(folder)
    return folder


def skip_without_a_shell(path):
    lines = [words for block in pages.read_blocks(path) for words in block.commands()]
    if IS_WINDOWS and any(map(pages.needs_shell, lines)):
        pytest.skip("The page has a pipe in sh, which Windows lacks")


def write_page(folder, text):
    (folder / "page.md").write_text(text, encoding="utf-8")
    return folder / "page.md"


@pytest.mark.parametrize(
    "path",
    [path for path in PAGES if any(block.runs for block in pages.read_blocks(path))],
    ids=lambda path: "/".join(path.parts[-2:]),
)
def test_the_page_can_be_followed(path, tmp_path, stand_ins, request):
    skip_without_a_shell(path)
    docs_setup.stand_in(stand_ins, tmp_path)
    pages.follow(path, tmp_path, request.getfixturevalue("first_run") if pages.uses_first_run(path) else None)


def test_every_shown_output_is_generated():
    written = [path for path in PAGES if path.parent.name not in ("reference", "internals")]
    shown = [(path, block) for path in written for block in pages.read_blocks(path)]
    shown = [(path.name, block) for path, block in shown if block.language == "text"]
    assert shown
    assert [name for name, block in shown if not block.marker] == [], "See python -m scripts.outputs --help"
    assert [name for name, block in shown if not block.code.strip()] == [], "Run python -m scripts.outputs"
    assert sum(path.read_text(encoding="utf-8").count("<!-- output") for path in written) == len(shown)


def test_no_example_file_shares_a_text_with_the_held_out_ones():
    def texts(path):
        return {text.lower() for frame in tp.read_frames(path) for text in frame["text"].to_pylist()}

    files = {path.stem: path for path in pages.EXAMPLE_FILES.glob("*.csv") if path.stem != "descriptions"}
    for held_out in (files["test"], files["fresh"]):
        assert [path for path in files.values() if texts(path) & texts(held_out)] == [held_out]


@pytest.mark.parametrize(
    ("marker", "expected"),
    [
        ("output", "Reading\n  Test a\nTest b\n\nWrote c\nTest d"),
        ('output: "Reading" 2', "Reading\n  Test a\n..."),
        ('output: "Test" 1, "Test" 1', "...\n  Test a\nTest b\n..."),
        ('output: "Test b" 1, "Wrote" 2', "...\nTest b\n\nWrote c\nTest d"),
        ('output: "Reading" 1, "Wrote" 1, "Test" 1', "Reading\n...\nWrote c\nTest d"),
    ],
)
def test_a_marker_selects_lines(marker, expected):
    assert outputs.select(PRINTED, marker) == expected


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ('output: "Step" 1', 'No line starts with "Step"'),
        ('output: "Wrote" 1, "Reading" 1', 'No line starts with "Reading"'),
        ('output: "Wrote" 3', "not 3 lines"),
        ('output: "Wrote"', "has the form"),
    ],
)
def test_a_marker_that_does_not_fit_is_refused(marker, message):
    with pytest.raises(PageError, match=message):
        outputs.select(PRINTED, marker)


def test_outputs_are_filled_in_alike_each_time(tmp_path):
    page = (
        "```python\nimport os, sys\nprint(os.path.abspath('a.csv'))\nprint('b', file=sys.stderr)\n"
        "open('a.csv', 'w').write('text\\nx\\ny')\n```\n\n<!-- output -->\n```text\n{}```\n"
        "- A list\n  ```sh\n  head -n 2 a.csv\n  ```\n  <!-- output -->\n  ```text\n{}  ```\n"
    )
    path = write_page(tmp_path, page.format("", "  stale\n"))
    for _ in range(2):
        outputs.fill(path)
        assert path.read_text(encoding="utf-8") == page.format("a.csv\nb\n", "  text\n  x\n")


def test_a_block_that_does_not_run_has_no_output(tmp_path):
    path = write_page(tmp_path, "```python\nprint(1)\n```\n```bash\nls\n```\n<!-- output -->\n```text\n```\n")
    with pytest.raises(PageError, match=r"page\.md, at <!-- output -->: The block printed nothing"):
        outputs.fill(path)


def test_the_commands_that_cannot_run_here_have_only_real_flags(capsys):
    lines = [
        (path.name, words)
        for path in PAGES
        for block in pages.read_blocks(path)
        if block.language in ("sh", "bash")
        for words in block.shell_lines()
        if "textprep" in words
    ]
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
    assert {path.name: links for path in PAGES if (links := broken_links(path))} == {}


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
    table = (ROOT / "docs/guides/migrate-from-torchtext.md").read_text(encoding="utf-8").split("\n## ")[1]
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


def test_a_wrong_block_fails_at_its_line(tmp_path):
    path = write_page(
        tmp_path, "```python\nx = 1\n```\n```sh\nls -l\n```\n- A list\n  ```python\n  assert x == 2\n  ```\n"
    )
    with pytest.raises(AssertionError) as failure:
        pages.follow(path, tmp_path)
    assert path.read_text(encoding="utf-8").splitlines()[failure.traceback[-1].lineno] == "  assert x == 2"


@pytest.mark.parametrize("start", ["textprep inspect test.csv", "cat test.csv | textprep inspect -"])
def test_a_wrong_command_fails_by_name(start, tmp_path):
    path = write_page(
        tmp_path,
        f"```bash\ntextprep skipped\n```\n```sh\n{start} \\\n  --text-column absent  # It's wrong\n```\n",
    )
    skip_without_a_shell(path)
    with pytest.raises(PageError, match=r"page\.md: .* --text-column absent"):
        pages.follow(path, tmp_path)


def test_a_wrong_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## Time to 92%: `fit`\n```sh\n# A comment\n```\n")
    path = tmp_path / "page.md"
    good = "# Top\n[a](#top) [b](other.md#time-to-92-fit) [c](https://example.org) `f[0](x)`\n"
    path.write_text(f"{good}[d](#bottom) [e](gone.md) [f](other.md#a-comment)\n")
    assert broken_links(path) == ["#bottom", "gone.md", "other.md#a-comment"]
