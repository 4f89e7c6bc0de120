import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import LabelEncoder

import textprep as tp


@pytest.mark.parametrize("labels", [["NA", "01", "1", "01"], [1, -1, 0, 1], [True, False]])
def test_labels_equal_scikit_learns(labels):
    reference = LabelEncoder().fit(labels)
    for column in [labels, pl.Series(labels), pd.Series(labels, dtype="category")]:
        assert tp.encode_labels(column, reference.classes_).to_pylist() == list(reference.transform(labels))


def test_the_given_order_holds_and_nulls_stay():
    for labels in [["spam", "ham"], tp.Vocab(["spam", "ham"])]:
        assert tp.encode_labels(["ham", None], labels).to_pylist() == [1, None]


@pytest.mark.parametrize(
    ("column", "labels", "message"),
    [
        ([None, "spam", "Spamm"], ["ham", "spam"], r"Row 3 has the label 'Spamm'.*\['ham', 'spam'\]"),
        ([99], range(30), "and 10 more"),
        ([0.5], [0, 1], "label 0.5"),
        (["01"], [0, 1], "the same type"),
        (["a"], ["a", "a"], "distinct"),
    ],
)
def test_mistakes_are_named(column, labels, message):
    with pytest.raises(tp.TextprepError, match=message):
        tp.encode_labels(column, labels)
