import html
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

import textprep as tp
from tests import noisy
from textprep.inference.explaining import word_spans
from textprep.ngram_model.model import NgramModel
from textprep.report.page import clipped, marked


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("explain") / "run"
    tp.train(noisy.rows(1500, seed=0, vague=0), out=run, method="ngrams")
    return run


def test_the_top_word_is_the_one_that_decides_as_it_was_written(run):
    answers = tp.predict(run, ["The old TIGER, behind the garden!", "", "(hammer)", "..."], explain=2)
    assert [words and words[0] for words in answers["top_words"].to_pylist()] == ["TIGER", None, "hammer", []]
    assert [len(weights or []) for weights in answers["word_weights"].to_pylist()] == [2, 0, 1, 0]
    assert "top_words" not in tp.predict(run, ["a tiger"]).column_names


def test_a_weight_is_the_fall_in_log_odds_without_the_word(run):
    model = tp.load_model(run)
    animal, fruit, tool = model.probabilities(["small apple today apple", "small today"]).T
    whole, without = np.log(fruit / (animal + tool))
    [[weight]] = model.predict(["small apple today apple"], explain=1)["word_weights"].to_pylist()
    assert weight == pytest.approx(whole - without, rel=1e-3)


def test_a_long_text_costs_a_bounded_number_of_passes(run, monkeypatch):
    passes = []
    logits = NgramModel.logits
    monkeypatch.setattr(
        NgramModel, "logits", lambda self, ids: passes.append(len(ids.lengths)) or logits(self, ids)
    )
    words = [str(number) for number in range(3000)]
    words[2222] = "whale whale whale"
    assert tp.predict(run, [" ".join(words)], explain=3)["top_words"][0][0].as_py() == "whale"
    assert sum(passes) < 110


def test_words_that_the_model_never_sees_are_not_named(train, tmp_path):
    train(max_length=8, max_steps=2)
    [words] = tp.predict(tmp_path / "run", ["a good film and a dull plot " * 3 + "unseen"], explain=9)[
        "top_words"
    ]
    assert "good" in words.as_py() and "unseen" not in words.as_py()


def test_pairs_several_labels_and_numbers(tmp_path):
    rows = noisy.rows(600, seed=0, vague=0)
    labels = rows["label"].to_pylist()
    tables = {
        "pairs": pa.table({"sentence1": ["green window"] * 600, "sentence2": rows["text"], "label": labels}),
        "several": tp.assign(
            rows, label=[[label, "thing"] if label == "tool" else [label] for label in labels]
        ),
        "numbers": tp.assign(rows, label=[{"fruit": -9.5, "animal": 0.5, "tool": 9.5}[x] for x in labels]),
    }
    for name, table in tables.items():
        tp.train(table, out=tmp_path / name, method="ngrams")
        text = "the small apple today"
        [answer] = tp.predict(
            tmp_path / name, [("green window", text) if name == "pairs" else text], explain=1
        ).to_pylist()
        assert answer["top_words"] == ["apple"], name
        assert (answer["word_weights"][0] < 0) == (name == "numbers")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's «très» bon, 🙂!", ["It's", "très", "bon", "🙂"]),
        ("यह अच्छा है।", ["यह", "अच्छा", "है"]),
        ("服务很好，谢谢。", ["服务", "很好", "谢谢"]),
        ("カードが届きません", ["カード", "が", "届", "きませ", "ん"]),
        ("ดีมากครับ", ["ดีมา", "กครั", "บ"]),
    ],
)
def test_scripts_with_and_without_spaces(text, words):
    assert [text[start:end] for start, end in word_spans(text)] == words


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab <>&\"' 中", max_size=40), st.integers(5, 30))
def test_marking_words_leaves_a_text_as_text(text, most):
    page = str(marked(text, list(word_spans(text)), most))
    assert html.unescape(re.sub("</?mark>", "", page)) == clipped(text, most)
    assert "<" not in re.sub("</?mark>", "", page)
    assert {html.unescape(word) for word in re.findall("<mark>(.*?)</mark>", page)} <= {
        text[start:end] for start, end in word_spans(text)
    }


def test_the_report_marks_the_words_behind_a_mistake(run, tmp_path):
    rows = pa.table({"text": ["an old <b>tiger</b> & a garden", "green apple"], "label": ["fruit", "fruit"]})
    tp.evaluate(run, rows, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<mark>&lt;b&gt;tiger&lt;/b&gt;</mark>" in page
    assert "<b>tiger" not in page


def test_spellings_that_are_one_word_to_the_model_are_one_word(run):
    texts = ["Tiger please, I asked for the tiger", "tiger please, I asked for the tiger"]
    mixed, lower = tp.predict(run, texts, explain=3).to_pylist()
    assert mixed["top_words"] == ["Tiger", *lower["top_words"][1:]]
    assert mixed["word_weights"] == pytest.approx(lower["word_weights"])


def test_spellings_that_the_model_tells_apart_stay_apart(finished_run):
    explainer = tp.load_model(finished_run)._predictor.explainer
    [words] = explainer._words(["Good film, good plot"])
    assert list(words.values()) == ["Good", "film", "good", "plot"]
