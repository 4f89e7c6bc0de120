import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given, strategies as st

import textprep as tp
from tests import tiny
from tests.splitting import read_and_split
from textprep.data.long_texts import TextWindows
from textprep.inference.model_folder import FORMAT_VERSION
from textprep.sklearn import TextClassifier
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
    tp.train(needles(300, 0), patience=99, out=out, keep="all", max_length=14, **settings)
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


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 5))
def test_a_long_row_gives_a_few_windows_in_each_turn_and_all_in_the_end(size, room, most):
    windows = TextWindows(room, 0, 0)
    rows = Ragged.of_lists([list(range(size))])
    whole, [needed] = windows.split(rows)
    seen = set()
    for turn in range(-(-needed // most)):
        some, [count] = windows.split(rows, tokens=most * room, turn=turn)
        found = set(map(tuple, some.to_arrow().to_pylist()))
        assert count == len(found) == min(most, needed)
        seen |= found
    assert seen == set(map(tuple, whole.to_arrow().to_pylist()))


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


def test_a_text_of_any_length_is_read_in_batches_of_bounded_size(run, caplog):
    model = tp.load_model(run)
    texts = ["a lovely film", " ".join(["the"] * 1499 + ["awful"] * 1501), "the film " * 20]
    ids = tp.encode(texts, tp.load_tokenizer(run), max_length=None).to_pylist()[1]
    windows = [[ids[0], *ids[start : start + 12], ids[-1]] for start in range(1, len(ids) - 1, 12)]
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
    expected = theirs(torch.tensor(windows)).logits.mean(0).softmax(0).tolist()
    sizes = []
    model._predictor.backend._model.register_forward_hook(lambda _, __, logits: sizes.append(len(logits)))
    found = model.probabilities(texts)
    assert found[1] == pytest.approx(expected, abs=1e-5)
    assert 14 * max(sizes) <= 1024 and sum(sizes) > len(windows)
    assert found == pytest.approx(np.concatenate([model.probabilities([text]) for text in texts]), abs=1e-5)
    assert "cut off" not in caplog.text


def test_a_released_model_still_stops_at_16_windows_and_says_so(caplog):
    model = tp.load_model(tiny.SAMPLES.with_name("samples-070b144") / "model-keep-all")
    ends = "the film " * 100
    first, second = model.probabilities([f"{ends}{middle * 99}{ends}" for middle in ("great ", "awful ")])
    assert first == pytest.approx(second, abs=1e-6)
    assert "16 windows of --max-length 8" in caplog.text


def test_a_model_that_reads_whole_texts_cannot_be_misread(run, tmp_path):
    path = shutil.copytree(run / "model", tmp_path / "model") / "textprep.json"
    record = json.loads(path.read_text(encoding="utf-8"))
    assert record["version"] == FORMAT_VERSION > 4  # Earlier releases read up to 4.
    del record["reads_whole_texts"]
    path.write_text(json.dumps(record))
    with pytest.raises(tp.TextprepError, match="lost its reads_whole_texts"):
        tp.load_model(path.parent)


def late_clues(rows):
    """Only the words after the first 300 tell the label."""
    texts, labels = zip(*tiny.reviews(rows), strict=True)
    return pa.table({"text": ["the film " * 150 + text for text in texts], "label": labels})


def reads_the_end(predict):
    first, second = predict([f"{'the film ' * 150}{end * 50}" for end in ("great ", "awful ")])
    return not np.array_equal(first, second)


@pytest.mark.parametrize(
    "settings", [{"method": "fine-tune"}, {"method": "few-shot"}, {"method": "fine-tune", "max_tokens": 280}]
)
def test_a_new_model_reads_the_whole_text_by_default(train, tmp_path, caplog, settings):
    train(late_clues(12), max_steps=1, dev_fraction=0.3, **settings)
    assert reads_the_end(tp.load_model(tmp_path / "run").probabilities)
    assert "cut off" not in caplog.text


def test_so_do_a_student_and_an_estimator(train, tiny_model, tmp_path, caplog):
    train(max_steps=1, out="teacher")
    settings = {"model": tiny_model, "method": "fine-tune", "max_steps": 1}
    for out, asked in [("whole", {}), ("cut", {"max_length": 64})]:
        tp.distill(tmp_path / "teacher", late_clues(8), out=tmp_path / out, **settings, **asked)
        assert reads_the_end(tp.load_model(tmp_path / out).probabilities) == (out == "whole")
    texts, labels = zip(*tiny.reviews(20), strict=True)
    for asked in [{}, {"max_length": 64}]:
        estimator = TextClassifier(**settings, **asked).fit(list(texts), list(labels))
        caplog.clear()
        assert reads_the_end(estimator.predict_proba) == (not asked) == ("cut off" not in caplog.text)


def test_so_do_prepare_inspect_and_audit(tiny_model, tmp_path, caplog):
    tp.prepare(late_clues(12), tmp_path / "rows.parquet", model=tiny_model)
    assert read_and_split(tmp_path / "rows.parquet", model=tiny_model).split.lengths.longest > 300
    tokens = tp.inspect(late_clues(12), model=tiny_model)["tokens"]
    assert (tokens["max_length"], tokens["windowed_rows"], tokens["truncated_rows"]) == (256, 12, 0)
    assert len(tp.audit(late_clues(12), model=tiny_model)) == 12  # If they were cut, all would be one text.
    assert "cut off" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "longest"),
    [
        ({"max_length": 256}, 256),
        ({"keep": "tail"}, 256),
        ({"version": 3}, 256),
        ({"version": 3, "keep": "all", "max_length": 10}, 2 + 16 * 8),
        ({"text_column": "text", "pair_column": "other"}, 256),
    ],
)
def test_a_flag_a_pair_and_an_earlier_run_still_cut(tiny_model, caplog, settings, longest):
    rows = late_clues(12)
    rows = rows.append_column("other", rows["text"]) if "pair_column" in settings else rows
    assert (
        read_and_split(rows, model=tiny_model, method="fine-tune", **settings).split.lengths.longest
        == longest
    )
    assert "cut off" in caplog.text


def test_short_texts_train_and_answer_as_if_they_were_cut(train, tmp_path):
    rows = tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(700))  # One batch has over 16 windows' tokens.
    for keep in (None, "head"):
        train(rows, out=str(keep), keep=keep, batch_size=600, max_steps=2)
    assert tiny.weights_of(tmp_path / "None") == tiny.weights_of(tmp_path / "head")
    assert tp.predict(tmp_path / "None", rows) == tp.predict(tmp_path / "head", rows)


def test_an_update_keeps_its_models_windows_unless_a_cut_is_asked_for(run, tiny_model, tmp_path):
    rows = late_clues(12)
    tp.prepare(rows, tmp_path / "plain.parquet", model=tiny_model)
    updated = read_and_split(tmp_path / "plain.parquet", model=run)
    assert updated.recipe.preprocessor.max_length == 14 and updated.split.lengths.longest > 300
    tp.prepare(rows, tmp_path / "cut.parquet", model=tiny_model, max_length=64)
    assert read_and_split(tmp_path / "cut.parquet", model=run).split.lengths.longest == 64
    assert read_and_split(rows, model=run, max_length=64).split.lengths.longest == 64


def test_a_step_is_split_so_that_long_rows_bound_its_memory(train):
    sizes = []

    def watch(event):
        if event.kind == "model":
            event.model.register_forward_hook(lambda _, __, logits: sizes.append(len(logits)))

    train(needles(16, 0), keep="all", max_length=5, max_steps=1, dev_fraction=0, callbacks=[watch])
    assert max(sizes) <= 2 * 16 < sum(sizes) / 3
    sizes.clear()
    train(late_clues(2), out="long", keep="all", max_length=5, max_steps=1, dev_fraction=0, callbacks=[watch])
    assert sizes[:2] == [16, 16]


def test_a_prepared_file_keeps_all(train, tiny_model, tmp_path):
    tp.prepare(needles(20, 0), tmp_path / "rows.parquet", model=tiny_model, keep="all", max_length=14)
    train(tmp_path / "rows.parquet", max_steps=2)
    train(needles(20, 0), max_steps=2, keep="all", max_length=14, out="direct")
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "direct")


def test_pairs_are_refused_if_windows_are_asked_for(train):
    rows = needles(20, 0)
    with pytest.raises(tp.TextprepError, match="not pairs"):
        train(rows.append_column("other", rows["text"]), keep="all", text_column="text", pair_column="other")
