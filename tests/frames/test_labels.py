import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import textprep as tp
from textprep.frames import splitting
from textprep.frames.labels import label_cells
from textprep.frames.splitting import KeySample, text_keys
from textprep.frames.tasks import LabelCensus


def read(values, kind=None, separator=None, decimal=None):
    cells, census = label_cells(pa.record_batch({"label": values}), ["label"]).drop_null(), LabelCensus()
    census.add(cells)
    task = census.task(["label"], kind=kind, separator=separator, decimal=decimal)
    return task, task.targets(cells, lambda row: f"row {row}").to_pylist()


@pytest.mark.parametrize(
    ("values", "labels", "targets"),
    [
        (["NA", "01", "1"], ("01", "1", "NA"), [2, 0, 1]),
        (["1", "-1", "0", "10", "2"], ("-1", "0", "1", "2", "10"), [2, 0, 1, 4, 3]),
        (["Spam", " spam", "Spam", "ham"], ("ham", "Spam"), [1, 1, 1, 0]),
        (["1", "1.0", "0"], ("0", "1"), [1, 1, 0]),
        ([1.0, 0.0, float("nan")], ("0", "1"), [1, 0]),
        ([True, False], ("false", "true"), [1, 0]),
        (["Paris, Texas", "Rome, Italy"], ("Paris, Texas", "Rome, Italy"), [0, 1]),
    ],
)
def test_classes(values, labels, targets):
    task, found = read(values)
    assert (task.kind, task.labels, found) == ("classification", labels, targets)


@pytest.mark.parametrize(
    "values",
    [["a", "b", "a|b"], ["a", "B", "A; b"], [["a"], ["b"], ["b", "a"]], ['["a"]', "['b']", '["a", "b"]']],
)
def test_several_labels(values):
    task, found = read(values)
    assert (task.kind, found) == ("multi-label", [[1, 0], [0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("values", "options", "scores"),
    [
        (["4.5", "1E+00"], {}, [4.5, 1]),
        (["3.800", "1.000"], {}, [pytest.approx(3.8), 1]),
        (["1\xa0209,75", "12,5 %"], {}, [1209.75, 12.5]),
        (["4,5", "1,250"], {}, [4.5, 1.25]),
        (["1.234,5", "2.000"], {}, [1234.5, 2000]),
        (["1,234.5", "2,000"], {}, [1234.5, 2000]),
        (["1,250", "2"], {"decimal": ","}, [1.25, 2]),
        (["1", "5"], {"kind": "regression"}, [1, 5]),
        ([str(price) for price in range(0, 5000, 100)], {}, list(range(0, 5000, 100))),
    ],
)
def test_scores(values, options, scores):
    task, found = read(values, **options)
    assert (task.kind, found) == ("regression", scores)


def test_lists_as_numpy_prints_them_and_as_ticks():
    assert read(["['a' 'b c']", "['a']", "[]"])[0].labels == ("a", "b c")
    for ticks in ([[0, 1, 1], [1, 0, 0]], [[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]], ["[0. 1. 1.]", "[1. 0. 0.]"]):
        task, found = read(ticks)
        assert (task.labels, found) == (("0", "1", "2"), [[0, 1, 1], [1, 0, 0]])
    with pytest.raises(tp.TextprepError, match="by their places"):
        read([[0, 1], [1, 1]])


def test_numbered_labels_are_not_taken_for_decimals():
    cells = ["5", "0,5", "1,2", "2,3"]
    with pytest.raises(tp.TextprepError, match="a score or two labels"):
        read(cells)
    assert read(cells, separator=",")[0].labels == ("0", "1", "2", "3", "5")


def test_doubtful_scores_are_refused():
    with pytest.raises(tp.TextprepError, match="--decimal"):
        read(["1,250", "2,500"])
    with pytest.raises(tp.TextprepError, match="row 10: the score 'n/a'"):
        read([f"{score}.5" for score in range(10)] + ["n/a"])


def held_out(texts, classes, fraction=0.1, seed=0):
    keys, sample = text_keys([pa.array(texts)], seed), KeySample()
    for part in np.array_split(np.arange(len(texts)), 3):
        sample.add(keys[part], pa.array(np.array(classes)[part].astype(str), pa.large_string()))
    return np.isin(keys, sample.dev_keys(np.array(sample.cells.to_pylist()), fraction))


def test_the_split_is_stratified_and_seeded():
    texts, classes = [f"text {row}" for row in range(1000)], np.repeat([0, 1, 2], [900, 80, 20])
    dev = held_out(texts, classes)
    assert np.bincount(classes[dev]).tolist() == [90, 8, 2]
    assert (dev == held_out(texts, classes)).all()
    assert (dev != held_out(texts, classes, seed=1)).any()


@given(rows=st.lists(st.tuples(st.integers(0, 15), st.booleans()), min_size=3, max_size=60))
def test_duplicates_stay_on_one_side_and_every_class_is_trained(rows):
    numbers = np.array([number for number, _ in rows])
    dev = held_out([f" TEXT {n}" if loud else f"text  {n}" for n, loud in rows], numbers % 3, fraction=0.4)
    assert not set(numbers[dev]) & set(numbers[~dev])
    assert set(numbers[~dev] % 3) == set(numbers % 3)


def test_a_large_file_is_split_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(splitting, "MOST_DEV_ROWS", 50)
    monkeypatch.setattr(splitting, "_SAMPLE_ROWS", 200)
    assert held_out([f"text {row}" for row in range(5000)], np.arange(5000) % 2).sum() == 50
