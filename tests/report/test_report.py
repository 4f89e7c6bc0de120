import math
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement, fromstring

import numpy as np
import pytest
import scipy.special
from hypothesis import given, strategies as st
from sklearn.metrics import confusion_matrix

from textprep.report.axes import linear_axis, log_axis
from textprep.report.charts import Series, lines, scatter
from textprep.report.page import score
from textprep.report.run import Example, render_run
from textprep.tasks import task_class

TRAIN = {"rows": 640, "distinct_rows": 64, "steps": 20, "seconds": 75.0, "stopped": "completed"}


class Page(HTMLParser):
    """The report as an element tree, with the end tags that HTML lets it leave out."""

    CELLS = frozenset({"td", "th", "dt", "dd"})

    def __init__(self, path):
        super().__init__()
        self.open = [Element("page")]
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        if tag in self.CELLS and self.open[-1].tag in self.CELLS:
            self.open.pop()
        element = SubElement(self.open[-1], tag, dict(attributes))
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        while self.open.pop().tag != tag:
            pass

    def handle_data(self, data):
        SubElement(self.open[-1], "data").text = data


def text(element):
    return "".join(element.itertext()).strip()


def table(page, section):
    rows = page.findall(f".//section[@id='{section}']//tbody/tr")
    return [[text(cell) for cell in row if cell.tag != "data"] for row in rows]


def matrix(page):
    return {row[0]: [int(cell or 0) for cell in row[1:]] for row in table(page, "confusion")}


def mistakes(page):
    items = page.findall(".//ol/li")
    return [
        [text(item.find(".//p")), *(" ".join(text(dd).split()) for dd in item.iter("dd"))] for item in items
    ]


@pytest.fixture
def report(tmp_path):
    def write(kind, labels, truth, scores, **changes):
        task, scores = task_class(kind)(tuple(labels)), np.array(scores, float)
        logits = {
            "regression": lambda: scores[:, None],
            "multi-label": lambda: scipy.special.logit(scores),
            "classification": lambda: np.log(scores + 1e-30),
        }[kind]()
        outcomes = task.outcomes(logits, np.array(truth))
        dev = task.score_with_intervals(outcomes)
        arguments = {
            "title": "run",
            "task": task,
            "settings": {"model": "tiny", "train": ["a.csv"], "dev": None},
            "metrics": {
                "train": TRAIN,
                "best": {"metric": "loss", "step": 20},
                "dev": dev,
                "test": {"rows": 3},
            },
            "history": [{"kind": "evaluation", "step": 20, **dev}],
            "outcomes": outcomes,
            "metric": task.metrics[0],
            "warnings": [],
            "examples": lambda rows: [Example((f"text {row}",), f"a.csv, line {row + 2}") for row in rows],
        }
        (tmp_path / "report.html").write_text(render_run(**arguments | changes), encoding="utf-8")
        return Page(tmp_path / "report.html").open[0]

    return write


def random_classes(classes, rows):
    generator = np.random.default_rng(0)
    truth = generator.integers(classes, size=rows)
    scores = generator.random((rows, classes))
    scores[np.arange(rows), truth] += 0.7
    return [f"class {n}" for n in range(classes)], truth, scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 12, 77])
def test_the_matrix_is_scikit_learns(report, classes):
    labels, truth, scores = random_classes(classes, 1000)
    page = report("classification", labels, truth, scores)
    assert matrix(page) == dict(
        zip(labels, confusion_matrix(truth, scores.argmax(axis=1)).tolist(), strict=True)
    )
    f1 = [float(row[4]) for row in table(page, "classes")]
    assert len(f1) == classes
    assert f1 == sorted(f1)


def test_a_thousand_classes_show_the_most_confused(report, tmp_path):
    labels, truth, scores = random_classes(1000, 2000)
    truth[:50], scores[:50] = 900, np.eye(1000)[950]
    page = report("classification", labels, truth, scores)
    shown = [labels.index(label) for label in matrix(page)]
    assert {900, 950} <= set(shown)
    assert (
        list(matrix(page).values()) == confusion_matrix(truth, scores.argmax(axis=1), labels=shown).tolist()
    )
    assert table(page, "pairs")[0][:3] == ["class 900", "class 950", "50"]
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_the_most_confident_mistakes_come_first(report):
    page = report("classification", ["ham", "spam"], [0, 0, 1, 1], [[0.4, 0.6], [1, 0], [0.9, 0.1], [0, 1]])
    assert mistakes(page) == [["text 2", "spam", "ham", "90.0%"], ["text 0", "ham", "spam", "60.0%"]]
    assert "a.csv, line 4" in text(page.find(".//ol/li"))
    assert "Accuracy0.500.15 to 0.85" in text(page.find(".//section[@id='dev']"))


def test_a_perfect_model_asks_for_no_examples(report):
    page = report("classification", ["ham", "spam"], [0, 1], np.eye(2), examples=None)
    assert "0 of 2 dev rows wrong" in text(page)


def test_multi_label_mistakes(report):
    truth = np.array([[1, 1], [0, 0], [1, 0]], bool)
    page = report("multi-label", ["a", "b"], truth, [[0.99, 0.3], [0.8, 0.1], [0.9, 0.1]])
    assert mistakes(page) == [["text 1", "no label", "a", "80.0%"], ["text 0", "a b", "a", "70.0%"]]


def test_regression_shows_the_fit_and_the_largest_errors(report):
    page = report("regression", ["score"], [1.0, 2.0, 5.0], [1.5, 2.0, 3.0])
    assert mistakes(page) == [
        ["text 2", "5.0000", "3.0000", "-2.0000"],
        ["text 0", "1.0000", "1.5000", "+0.5000"],
    ]
    assert len(page.findall(".//section[@id='fit']//circle")) == 3


@pytest.mark.parametrize("logs", [0, 1, 100_000])
def test_a_run_without_dev_rows(tmp_path, logs):
    history = [
        {"kind": "log", "step": n + 1, "loss": 1 / (n + 1), "learning_rate": 1e-5} for n in range(logs)
    ]
    path = tmp_path / "report.html"
    html = render_run(
        title="run",
        task=task_class("classification")(("a", "b")),
        settings={},
        metrics={"train": {**TRAIN, "stopped": "time_limit"}},
        history=history,
        metric="accuracy",
        warnings=[],
        outcomes=None,
        examples=None,
    )
    path.write_text(html, encoding="utf-8")
    page = Page(path).open[0]
    assert "stopped by time limit" in text(page)
    assert "was not scored" in text(page.find(".//section[@id='verdict']"))
    assert len(page.findall(".//svg")) == min(logs, 2)
    assert path.stat().st_size < 40_000


def test_text_stays_text_and_nothing_is_fetched(report, tmp_path):
    def tags_with(word):
        page = report(
            "classification",
            [word, "b", "c"],
            [0, 1],
            [[0, 1, 0], [1, 0, 0]],
            title=word,
            warnings=[word],
            settings={"model": word, "train": [word], "class_weights": {word: 2}},
            examples=lambda rows: [Example((word, word), word)] * len(rows),
        )
        assert text(page.find(".//h1")) == mistakes(page)[0][0] == table(page, "confusion")[0][0] == word
        return [(element.tag, *element.attrib) for element in page.iter() if element.tag != "data"]

    assert tags_with("\"><b x='{{ 1 }}&lt;</title>") == tags_with("plain")
    assert not re.search(
        r"<script|<link|src=|href=|url\(|https?:", (tmp_path / "report.html").read_text("utf-8")
    )


def test_hidden_characters_are_shown(report):
    page = report("regression", ["score"], [1.0], [2.0], title="a\0b\u202ec\udce9")
    assert text(page.find(".//h1")) == r"a\x00b\u202ec\udce9"


@pytest.mark.parametrize(
    ("value", "rows", "shown"),
    [
        (12 / 13, 13, "0.92"),
        (0.91234, 600, "0.912"),
        (0.91234, 50_000, "0.9123"),
        (0.9999, 10_000, "0.999"),
        (1.0, 13, "1.00"),
        (-1e-17, 13, "0.00"),
        (1234.56, 13, "1,235"),
        (1.23456, 600, "1.235"),
        (0.000123, 600, "0.00012"),
    ],
)
def test_a_score_has_the_digits_that_its_rows_bear(value, rows, shown):
    assert score(value, rows) == shown


def dots(chart):
    return [(float(dot.get("cx")), float(dot.get("cy"))) for dot in fromstring(chart).iter("circle")]


def test_lines_leave_out_what_is_not_finite():
    chart = lines([Series("loss", [1, 2, 3, 4], [2.0, math.nan, None, 1.0])], title="Loss", x_label="Step")
    (first_x, first_y), (last_x, last_y) = dots(chart)
    assert first_x < last_x
    assert first_y < last_y  # SVG counts downwards.
    assert "No finite values" in lines([Series("loss", [1], [math.inf])], title="Loss", x_label="Step")


def test_scatter_on_a_log_axis_and_on_categories():
    rates = Series("trials", [1e-5, 1e-4, 1e-3, 0], [1, 2, 3, 4])
    low, middle, high = (x for x, _ in dots(scatter([rates], title="F1", x_label="Rate", x_scale="log")))
    assert middle - low == pytest.approx(high - middle, abs=0.2)

    kinds = Series("trials", ["<a>", None, "<a>"], [1, 2, 3], notes=["<one>", "two", "three"])
    chart = scatter([kinds], title="F1", x_label="Kind", x_scale="categorical")
    first, second, third = (x for x, _ in dots(chart))
    assert first == third < second
    assert {"<a>", "None", "<one>"} <= {title.text for title in fromstring(chart).iter("title")}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=4))
def test_an_axis_holds_its_values_and_has_distinct_ticks(values):
    positive = [abs(value) for value in values if value]
    for axis, placed in [(linear_axis(values), values), (log_axis(positive), positive)]:
        assert all(-1e-6 <= axis.position(value) <= 1 + 1e-6 for value in placed)
        assert 1 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 10


def test_the_report_imports_no_torch():
    code = "import sys, textprep.report.run; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
