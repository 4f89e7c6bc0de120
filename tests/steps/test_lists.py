import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import textprep as tp
from textprep.steps.ragged import Ragged

id_rows = st.lists(st.none() | st.lists(st.integers(0, 9), max_size=7), max_size=6)


def layouts(rows, kind):
    sliced = pa.array([[], *rows, []], pa.list_(kind))[1:-1]
    return [rows, sliced, pa.chunked_array([sliced[:2], sliced[2:]]), pl.Series(sliced)]


def each(function, rows):
    return [None if row is None else function(row) for row in rows]


@given(rows=id_rows, length=st.integers(0, 8), keep=st.sampled_from(["head", "tail", "both"]))
def test_truncate_equals_slicing(rows, length, keep):
    head = {"head": length, "tail": 0, "both": (length + 1) // 2}[keep]

    def cut(row):
        return row if len(row) <= length else row[:head] + row[len(row) - (length - head) :]

    words = each(lambda row: list(map(str, row)), rows)
    for values, kind in [(rows, pa.int16()), (words, pa.string())]:
        for column in layouts(values, kind):
            assert tp.truncate(column, length, keep=keep).to_pylist() == each(cut, values)


@given(rows=id_rows, begin=st.lists(st.integers(0, 70_000), max_size=2), end=st.lists(st.just(2), max_size=2))
def test_add_tokens_equals_concatenation(rows, begin, end):
    for column in layouts(rows, pa.int16()):
        assert tp.add_tokens(column, begin=begin, end=end).to_pylist() == each(
            lambda r: begin + r + end, rows
        )


def test_steps_work_in_any_sensible_order(roberta):
    tokens = tp.tokenize(["hide new secretions", None], roberta)
    first = tp.lookup(tp.add_tokens(tp.truncate(tokens, 2), begin="<s>", end="</s>"), roberta.vocab)
    second = tp.add_tokens(tp.truncate(tp.lookup(tokens, roberta.vocab), 2), begin=0, end=2)
    assert first.to_pylist() == second.to_pylist() == [[0, 37265, 92, 2], None]
    assert tp.add_tokens(tokens, end=["no such token"])[0][-1].as_py() == "no such token"


def test_null_rows_that_hide_values_stay_null():
    column = pa.ListArray.from_arrays([0, 2, 3], pa.array([7, 8, 9]), mask=pa.array([True, False]))
    assert tp.add_tokens(column, begin=[0]).to_pylist() == [None, [0, 9]]


def test_the_mask_comes_from_lengths():
    ids, mask = tp.pad([[5, 1, 6], [1], None], 1)
    assert ids.dtype == np.int64
    assert ids.tolist() == [[5, 1, 6], [1, 1, 1], [1, 1, 1]]
    assert mask.tolist() == [[1, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_pad_options():
    assert tp.pad([[5, 6], [7]], 0, side="left", multiple=4).ids.tolist() == [[0, 0, 5, 6], [0, 0, 0, 7]]
    assert tp.pad([[5]], 0, length=3).ids.tolist() == [[5, 0, 0]]
    assert tp.pad([], 0).ids.shape == (0, 0)


@pytest.mark.parametrize("make", [pa.record_batch, pa.table])
def test_assign_adds_and_replaces_in_a_copy(make):
    frame = make({"a": [1], "b": [2]}, metadata={"kept": "yes"})
    result = tp.assign(frame, a=["x"], frame=[[3]])
    assert type(result) is type(frame)
    assert result.to_pydict() == {"a": ["x"], "b": [2], "frame": [[3]]}
    assert result.schema.metadata == {b"kept": b"yes"}
    assert frame.to_pydict() == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.truncate(["text"], 3), "lists of tokens or ids.*got string"),
        (lambda: tp.truncate([[1.5]], 3), "lists of tokens or ids"),
        (lambda: tp.truncate([[1]], -1), "at least 0"),
        (lambda: tp.truncate([[1]], 1, keep="middle"), "'head', 'tail', 'both'"),
        (lambda: tp.truncate([[1], [2, None]], 1), "row 2 holds a null token"),
        (lambda: tp.add_tokens([["a"]], begin=[0]), "lists of integer ids"),
        (lambda: tp.add_tokens([[0]], begin=["a"]), "lists of string tokens"),
        (lambda: tp.add_tokens([[0]], begin=[None]), "only strings or only integers"),
        (lambda: tp.pad([["a"]], 0), "lists of integer ids"),
        (lambda: tp.pad([[1], [1, 2]], 0, length=1), "Row 2 has 2 tokens"),
        (lambda: tp.assign(pa.table({"a": [1]}), b=[1, 2]), "has 2 rows"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_rows_are_taken_as_arrow_takes_them(dtype):
    column = pa.array([[9], [1, 2], None, [], [3]], pa.large_list(pa.from_numpy_dtype(dtype)))[1:]
    for rows in ([3, 0, 1, 0, 2], [2], []):
        rows = np.array(rows, np.int64)
        assert Ragged.of(column, "a test").take(rows).to_arrow() == column.take(rows)
