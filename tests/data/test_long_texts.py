import random

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given, strategies as st

import textprep as tp
from tests import tiny
from textprep.data.long_texts import TextWindows
from textprep.steps.ragged import Ragged


def needles(rows, seed):
    """One word somewhere in about three windows tells the label."""
    generator, texts = random.Random(seed), []
    for row in range(rows):
        words = generator.choices(tiny.FILLER, k=generator.randint(20, 40))
        words.insert(generator.randrange(len(words)), ["lovely", "awful"][row % 2])
        texts.append(" ".join(["the", *words]))
    return pa.table({"text": texts, "label": ["good", "bad"] * (rows // 2)})


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("long")
    settings = {"model": tiny_model, "learning_rate": 3e-3, "num_epochs": 10, "device": "cpu"}
    tp.train(needles(300, 0), out=out, keep="all", max_length=14, **settings)
    return out


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(1, 9), st.integers(0, 2), st.integers(0, 2))
def test_windows_are_full_hold_every_token_and_repeat_the_special_ones(sizes, room, begin, end):
    first, last = [-1, -2][:begin], [-3, -4][:end]
    rows = Ragged.of(pa.array([[*first, *range(size), *last] for size in sizes], pa.list_(pa.int64())), "")
    windows, counts = TextWindows(begin + room + end, begin, end).split(rows)
    remaining = iter(windows.to_arrow().to_pylist())
    for size, count in zip(sizes, counts, strict=True):
        assert count == max(1, -(-size // room))
        seen = set()
        for window in (next(remaining) for _ in range(count)):
            start = window[begin] if size else 0
            assert window == [*first, *range(start, start + min(size, room)), *last]
            seen.update(window[begin : len(window) - end])
        assert seen == set(range(size))


def test_the_whole_text_is_learnt_from(run):
    assert tp.evaluate(run, needles(100, 1))["accuracy"] > 0.85  # One window could give about 0.7.


def test_the_answer_is_the_mean_of_transformers_logits_in_an_export_too(run, tmp_path):
    texts = ["a lovely film", " ".join(["the", *tiny.FILLER * 2, "awful"])]
    short, long = tp.encode(texts, tp.load_tokenizer(run), max_length=None).to_pylist()
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
    windows = [[short], [long[:13] + long[-1:], long[:1] + long[-13:]]]
    expected = [theirs(torch.tensor(ids)).logits.mean(0).softmax(0).tolist() for ids in windows]
    tp.export(run, tmp_path / "onnx")
    for folder in (run, tmp_path / "onnx"):
        assert tp.load_model(folder).probabilities(texts) == pytest.approx(np.array(expected), abs=1e-5)


def test_text_past_the_cap_is_cut_with_a_warning(run, caplog):
    tp.predict(run, ["the film " * 1000])
    assert "16 windows of --max-length 14" in caplog.text


def test_a_step_is_split_so_that_long_rows_bound_its_memory(train):
    sizes = []

    def watch(event):
        if event.kind == "model":
            event.model.register_forward_hook(lambda _, __, logits: sizes.append(len(logits)))

    train(needles(16, 0), keep="all", max_length=5, max_steps=1, dev_fraction=0, callbacks=[watch])
    assert max(sizes) <= 2 * 16 < sum(sizes) / 3


def test_a_prepared_file_keeps_all(train, tiny_model, tmp_path):
    tp.prepare(needles(20, 0), tmp_path / "rows.parquet", model=tiny_model, keep="all", max_length=14)
    train(tmp_path / "rows.parquet", max_steps=2)
    train(needles(20, 0), max_steps=2, keep="all", max_length=14, out="direct")
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "direct")


def test_pairs_are_refused(train):
    rows = needles(20, 0)
    with pytest.raises(tp.TextprepError, match="not pairs"):
        train(rows.append_column("other", rows["text"]), keep="all", text_column="text", pair_column="other")
