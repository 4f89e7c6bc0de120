"""--rename-labels on files that name their class numbers, and on cells that hold several labels."""

import json

import pytest

import textprep as tp
from tests import noisy

NAMES = ["animal", "fruit", "tool"]
TRAIN = noisy.rows(300, seed=0, vague=0)
TEST = noisy.rows(150, seed=1, vague=0)


def numbered(rows, names):
    """As `datasets` writes a ClassLabel column."""
    features = {"label": {"_type": "ClassLabel", "names": names}}
    table = tp.assign(rows, label=list(map(names.index, rows["label"].to_pylist())))
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def spelt(rows, cells):
    return tp.assign(rows, label=[cells[NAMES.index(label)] for label in rows["label"].to_pylist()])


@pytest.fixture
def fit(tmp_path):
    def fit(rows, out="run", **settings):
        metrics = tp.train(rows, out=tmp_path / out, method="ngrams", quiet=True, **settings)
        return tp.load_model(tmp_path / out), metrics

    return fit


@pytest.mark.parametrize("flag", ["0=animal,1=fruit,2=tool", "animal=beast", "animal=tool,tool=animal"])
def test_a_file_that_numbers_the_classes_otherwise_is_still_matched_by_name(fit, flag):
    backwards = numbered(TEST, NAMES[::-1])
    plain, metrics = fit(numbered(TRAIN, NAMES), "plain", test=backwards)
    accuracy = metrics["test"]["accuracy"]
    assert accuracy > 0.7
    assert tp.evaluate(plain, backwards, rename_labels=flag)["accuracy"] == accuracy
    assert tp.evaluate(plain, TEST, rename_labels=flag)["accuracy"] == accuracy
    model, metrics = fit(numbered(TRAIN, NAMES), dev=backwards, rename_labels=flag)
    assert "fruit" in model.labels
    assert metrics["dev"]["accuracy"] == pytest.approx(accuracy, abs=0.1)


def test_a_named_class_cannot_be_renamed_by_its_number(fit):
    with pytest.raises(tp.TextprepError, match="as in animal=beast"):
        fit(numbered(TRAIN, NAMES), rename_labels="0=beast")


def test_a_label_is_not_split_at_a_mark_that_is_part_of_it(fit):
    rows = spelt(TRAIN, ["C", "C#", "Go"])
    with pytest.raises(tp.TextprepError, match="whether 'C#' is one label or several"):
        fit(rows, rename_labels="C=Clang")
    assert fit(rows, rename_labels="C=Clang", task="classification")[0].labels == ["C#", "Clang", "Go"]


@pytest.mark.parametrize(
    ("cells", "separator"), [("a/b b/c a", "/"), ("a|b b|c a", None), ("[a,b] [b,c] [a]", None)]
)
def test_joined_labels_are_renamed_one_by_one(fit, cells, separator):
    rows = spelt(TRAIN, cells.split())
    model, _ = fit(rows, rename_labels="a=z", label_separator=separator)
    assert model.labels == ["b", "c", "z"]
    test = spelt(TEST, cells.replace("a", "z").split())
    swapped = tp.evaluate(model, test, rename_labels="z=c,c=z")
    assert swapped["micro_f1"] == tp.evaluate(model, test)["micro_f1"] > 0.7


def test_merging_every_class_is_refused(fit, tmp_path):
    with pytest.raises(tp.TextprepError, match="2 or more labels"):
        tp.calibrate(fit(TRAIN)[0], TEST, tmp_path / "copy", rename_labels="animal=fruit,tool=fruit")


def test_a_calibrated_copy_keeps_the_names_that_were_not_changed(fit, tmp_path):
    model, _ = fit(numbered(TRAIN, NAMES))
    tp.calibrate(model, TEST, tmp_path / "copy", rename_labels="animal=beast")
    assert tp.load_model(tmp_path / "copy").labels == ["beast", "fruit", "tool"]


def test_evaluating_on_an_unknown_label_suggests_the_flag(finished_run):
    with pytest.raises(tp.TextprepError, match=r"'fine' is not one of the model's.*--rename-labels OLD=NEW"):
        tp.evaluate(finished_run, {"text": ["a warm film"], "label": ["fine"]})
