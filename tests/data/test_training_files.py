"""Training files whose columns differ, and the column of weights."""

import os

import pytest

import textprep as tp
from tests.tiny import write_csv
from textprep.config.settings import TrainSettings
from textprep.data.labelled import read_labelled
from textprep.data.rules import Rules
from textprep.data.weights import WEIGHT_COLUMN

LOG = [(f"a {word} film today", label) for word, label in [("fine", "good"), ("dull", "bad")] * 3]
GOLD = [("what a weak plot", "bad"), ("what a warm cast", "good")]


def read(*paths, **settings):
    rows = read_labelled(TrainSettings(train=list(paths), out="unused", **settings), Rules(), None)
    return next(rows.train.blocks.frames()).to_pydict()


@pytest.mark.parametrize("flag", [None, "answer", "label"])
@pytest.mark.parametrize("step", [1, -1])
def test_each_file_has_its_own_label_column(tmp_path, flag, step):
    log = write_csv(tmp_path / "log.csv", LOG, "message,answer")
    gold = write_csv(tmp_path / "gold.tsv", [(f"{label}\t{text}",) for text, label in GOLD], "label\ttext")
    found = read(*[log, gold][::step], label_column=flag)
    assert sorted(zip(found["text"], found["label"], strict=True)) == sorted(LOG + GOLD)


def test_the_stored_settings_read_such_files_again(tiny_model, tmp_path):
    gold = write_csv(tmp_path / "gold.csv", GOLD)
    log = write_csv(tmp_path / "log.csv", [(*row, "good") for row in LOG], "text,answer,class")
    settings = {"method": "ngrams", "model": tiny_model, "dev_fraction": 0, "label_column": "answer"}
    first = tp.train([gold, log], out=tmp_path / "run", **settings)
    assert tp.train(out=tmp_path / "run", resume=True)["identity"] == first["identity"]


def test_another_column_is_not_taken_for_the_missing_labels(tmp_path):
    log = write_csv(tmp_path / "log.csv", LOG)
    texts = write_csv(tmp_path / "texts.csv", [(text, "email") for text, _ in LOG], "text,channel")
    with pytest.raises(tp.TextprepError, match="'channel' does not seem to hold the same labels"):
        read(log, texts)
    with pytest.raises(tp.TextprepError, match="no column 'lable'"):
        read(log, write_csv(tmp_path / "gold.csv", GOLD, "text,intent"), label_column="lable")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it needs a path for a pipe")  # noqa: PTH112
def test_a_pipe_among_the_files_is_read_once(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, write_csv(tmp_path / "gold.csv", GOLD, "text,intent").read_bytes())
    os.close(writer)
    try:
        assert len(read(write_csv(tmp_path / "log.csv", LOG), f"/dev/fd/{reader}")["text"]) == 8
    finally:
        os.close(reader)


def test_weights_are_no_labels_and_a_file_without_them_counts_fully(tmp_path):
    weights = [0.5, 0, 2, 0.5, 0.5, 0.5]
    log = write_csv(
        tmp_path / "log.csv", [(*r, w) for r, w in zip(LOG, weights, strict=True)], "text,mood,score"
    )
    found = read(log, write_csv(tmp_path / "gold.csv", GOLD), weight_column="score")
    assert found[WEIGHT_COLUMN] == [0.5, 2, 0.5, 0.5, 0.5, 1, 1]
    assert set(found["label"]) == {"good", "bad"}


@pytest.mark.parametrize("cell", ["-1", "", "high", "nan", "inf"])
def test_a_bad_weight_is_refused_by_its_line(tmp_path, cell):
    path = write_csv(tmp_path / "log.csv", [(*LOG[0], 1), (*LOG[1], cell)], "text,label,weight")
    with pytest.raises(tp.TextprepError, match=r"line 3: the weight is .* 0 or more"):
        read(path, weight_column="weight")
    with pytest.raises(tp.TextprepError, match="--weight-column: there is no column 'wieght'"):
        read(path, write_csv(tmp_path / "gold.csv", GOLD), weight_column="wieght", text_column="text")
