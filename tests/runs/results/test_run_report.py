"""The report and the model card of real runs."""

import html
import json
import logging
import threading

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from torch.utils._pytree import tree_flatten

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.report.test_report import Page, matrix, mistakes, text
from textprep.base import hub
from textprep.report.card import plain


def page_of(path):
    return Page(path).open[0]


def words(page, section=None):
    return " ".join(text(page.find(f".//section[@id='{section}']") if section else page).split())


@pytest.fixture
def test_csv(tmp_path):
    """With rows that are left out before the one wrong label, on line 4."""
    rows = [("", "good"), ("unlabelled", ""), ("superb great", "bad"), *tiny.reviews(59, seed=1)]
    return tiny.write_csv(tmp_path / "test.csv", rows)


def test_the_report_opens_with_the_test_rows_verdict(train, test_csv, tmp_path):
    metrics = train(test=test_csv, num_epochs=12)
    page = page_of(tmp_path / "run/report.html")
    assert "Trained on 108 rows for 12 epochs" in words(page)
    verdict = words(page, "verdict")
    accuracy, (low, _) = metrics["test"]["accuracy"], metrics["test"]["intervals"]["accuracy"]
    assert verdict.startswith(
        f"Accuracy is {accuracy:.2f} on 60 test rows, with a 95% interval of {low:.2f} to"
    )
    assert "N-grams0.98" in verdict and "The trivial answer0.50" in verdict
    for warning in ("test.csv, line 2",):
        assert warning in verdict and warning not in json.dumps(metrics)
    assert {label: sum(counts) for label, counts in matrix(page).items()} == {"bad": 30, "good": 30}
    assert ["superb great", "bad", "good"] in [row[:3] for row in mistakes(page)]
    for section in ("reliability", "confusion", "classes", "mistakes"):
        assert "60 test rows" in words(page, section)
    assert not any("intervals" in entry for entry in tiny.log_of(tmp_path / "run", "evaluation"))

    report = tmp_path / "again.html"
    scores = tp.evaluate(tmp_path / "run", test_csv, report=report)
    (values, layout), (expected, expected_layout) = map(tree_flatten, (dict(scores), metrics["test"]))
    # Without the unlabelled row the batches differ, and on some processors so does the rounding.
    assert layout == expected_layout and values == pytest.approx(expected, rel=1e-5)
    again = page_of(report)
    assert (matrix(again), mistakes(again)) == (matrix(page), mistakes(page))
    assert "test.csv, line 4" in words(again, "mistakes")
    assert "with no label left out" in words(again, "verdict")


def test_warnings_that_the_caller_hides_are_reported_but_another_threads_are_not(train, tmp_path, caplog):
    def warn_elsewhere(event):
        thread = threading.Thread(target=logging.getLogger("textprep.other").warning, args=["elsewhere"])
        thread.start()
        thread.join()

    caplog.set_level(logging.ERROR)
    caplog.handler.setLevel(logging.NOTSET)
    train(max_steps=1, dev_fraction=0, max_length=4, callbacks=[warn_elsewhere])
    page = words(page_of(tmp_path / "run/report.html"))
    assert "reach --max-length 4" in page and "elsewhere" not in page
    assert "was not scored" in page and "part of an epoch" in page
    assert not caplog.records
    assert (logging.getLogger("textprep").level, logging.getLogger("textprep").handlers) == (0, [])


def test_evaluate_replaces_only_its_own_unchanged_report(finished_run, reviews_csv, tmp_path, capsys):
    report = tmp_path / "new" / "report.html"
    for _ in range(2):
        assert run_command("evaluate", finished_run, reviews_csv, "--include-seen", "--report", report) == 0
    assert "0.9690 to 1.0000" in capsys.readouterr().out
    report.write_text(report.read_text("utf-8").replace("<main>", "<main>My notes"), "utf-8")
    data = tiny.write_csv(tmp_path / "data.html", tiny.reviews(4))
    for path in (report, data, finished_run / "report.html", reviews_csv):
        before = path.read_bytes()
        with pytest.raises(tp.TextprepError, match=r"exists already|\.html\. Got"):
            tp.evaluate(finished_run, data, format="csv", report=path)
        assert path.read_bytes() == before


def test_the_card_tells_of_the_model_and_keeps_the_data_private(train, tmp_path):
    rows = [(f"{words} secret", "<b>|*x*" if label == "bad" else label) for words, label in tiny.reviews(40)]
    steps = [{"step": "replace", "old": "secret", "new": ""}]
    train(tiny.write_csv(tmp_path / "private.csv", rows), max_steps=2, text_steps=steps, keep="all")
    card = ModelCard.load(tmp_path / "run/model/README.md")
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", None)
    assert not any(word in card.content for word in ("secret", "private", str(tmp_path.parent)))
    assert "<li>&lt;b&gt;|*x*</li>" in MarkdownIt().render(card.text)
    for fact in ("95% interval of", "N-grams", "text steps (replace)", "windows", "pipeline("):
        assert fact in card.text


def test_a_few_shot_card_names_its_base_and_its_estimate(train, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        hub, "_fetch", lambda _, __, name: path if (path := tiny_model / name).exists() else None
    )
    train(model="someone/tiny@v1", method="few-shot", dev_fraction=0, max_steps=1)
    card = ModelCard.load(tmp_path / "run/model/README.md")
    assert card.data.base_model == "someone/tiny"
    assert "transformers does not load" in card.text and "pipeline(" not in card.text
    for shown in (card.text, words(page_of(tmp_path / "run/report.html"), "verdict")):
        assert "is an estimated" in shown and "untrained encoder" in shown


def test_a_card_is_renewed_until_the_user_edits_it(train, tmp_path, caplog):
    card = tmp_path / "run/model/README.md"
    for title in ("First", "Second"):
        train(max_steps=1, title=title, overwrite=True)
        assert f"# {title}" in card.read_text(encoding="utf-8")
    card.write_text(edited := f"{card.read_text(encoding='utf-8')}Mine")
    train(max_steps=1, overwrite=True)
    assert card.read_text(encoding="utf-8") == edited
    assert "no model card" in caplog.text


@pytest.mark.parametrize(
    "label",
    ["top_up-failed", "_a_", "1. one", "- [x](y)", "![i](u)", "`a`", "&amp;", "> q", "a\\", "---", "# h"],
)
def test_a_label_shows_as_itself_in_markdown(label):
    assert MarkdownIt().render(f"- {plain(label)}") == f"<ul>\n<li>{html.escape(label)}</li>\n</ul>\n"
