import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from textprep.tasks.cells import label_cells
from textprep.tasks.detection import LabelCounts


def read(values, kind=None, separator=None, decimal=None):
    cells, census = label_cells(pa.record_batch({"label": values}), ["label"]).drop_null(), LabelCounts()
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


def test_lists_as_numpy_prints_them_and_as_flags():
    assert read(["['a' 'b c']", "['a']", "[]"])[0].labels == ("a", "b c")
    for flags in ([[0, 1, 1], [1, 0, 0]], [[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]], ["[0. 1. 1.]", "[1. 0. 0.]"]):
        task, found = read(flags)
        assert (task.labels, found) == (("0", "1", "2"), [[0, 1, 1], [1, 0, 0]])
    with pytest.raises(tp.TextprepError, match="by position"):
        read([[0, 1], [1, 1]])


def test_numbered_labels_are_not_taken_for_decimals():
    cells = ["5", "0,5", "1,2", "2,3"]
    with pytest.raises(tp.TextprepError, match="a decimal number or two labels"):
        read(cells)
    assert read(cells, separator=",")[0].labels == ("0", "1", "2", "3", "5")


def test_doubtful_scores_are_refused():
    with pytest.raises(tp.TextprepError, match="--decimal"):
        read(["1,250", "2,500"])
    with pytest.raises(tp.TextprepError, match="row 10: the label 'n/a'"):
        read([f"{score}.5" for score in range(10)] + ["n/a"])


@pytest.mark.parametrize("marker", ["NA", "n/a", "#N/A", "?", "-"])
@pytest.mark.parametrize("missing", [1, 3, 30])
def test_missing_scores_do_not_turn_scores_into_classes(marker, missing):
    with pytest.raises(tp.TextprepError, match="is not a number"):
        read(["2.25", "4.8", "0.4", "3.75", "1250.5", "-2.5", "3.1", *[marker] * missing])
    assert read(["0", "1", *[marker] * missing])[0].kind == "classification"


@pytest.mark.parametrize(
    "values",
    [
        ["C#", "C", "F#", "F#.NET"],
        ["FOOD#PRICE", "FOOD#TASTE", "WINE#PRICE", "WINE#TASTE", "ROOM#PRICE", "ROOM#TASTE"],
        ["[deleted]", "[removed]"],
    ],
)
def test_a_name_may_hold_a_hash_or_brackets(values):
    task, _ = read(values)
    assert (task.kind, set(task.labels)) == ("classification", set(values))


def kind_of(numbers, column="label"):
    counts = LabelCounts()
    counts.add(pa.array(numbers).cast(pa.string()))
    return counts.task([column], kind=None, separator=None, decimal=None).kind


@pytest.mark.parametrize("seed", range(20))
def test_whole_scores_are_told_from_numbered_classes(seed):
    rng = np.random.default_rng(seed)
    assert kind_of(rng.normal(65, 9, 500).round().clip(0, 100)) == "regression"
    assert kind_of(rng.normal(rng.choice([25, 75], 500), 5).round()) == "regression"
    assert kind_of([0, 100, *rng.integers(101, size=498)]) == "regression"
    assert kind_of(5 * rng.integers(21, size=500)) == "regression"
    assert kind_of(rng.integers(1, 41, size=500), "Essay scores") == "regression"
    assert kind_of(rng.integers(77, size=500)) == "classification"
    assert kind_of(rng.integers(150, size=1500)) == "classification"
    assert kind_of(rng.choice(rng.integers(1000, 9999, size=40), 500)) == "classification"
    assert kind_of(rng.integers(101, size=500), "category_id") == "classification"


def test_two_rows_for_each_numbered_class_are_classes():
    assert kind_of(np.repeat(np.arange(77), 2)) == "classification"


@pytest.mark.parametrize(
    "numbers", [np.repeat(np.arange(1, 101), 5), np.repeat(np.arange(40), np.arange(45, 5, -1))]
)
def test_whole_numbers_that_may_be_either_are_refused(numbers):
    with pytest.raises(tp.TextprepError, match=r"--task regression.*--task classification"):
        kind_of(numbers)
    assert read(numbers, kind="regression")[0].kind == "regression"


@pytest.mark.parametrize("name", ["banking77", "clinc150"])
def test_real_intents_stay_classes_when_they_are_numbered(data_dir, name):
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    intents = pyarrow.csv.read_csv(data_dir / name / "train.csv", parse_options=options)[1].combine_chunks()
    for numbers in (intents.dictionary_encode().indices, np.unique(intents, return_inverse=True)[1]):
        sample = np.random.default_rng(0).choice(numbers, 500)
        assert kind_of(numbers) == kind_of(sample) == "classification"
