import datetime
import decimal
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import tiny
from textprep import pipes
from textprep.base.conversion import as_table, with_plain_types

VIEW = pa.string_view()
WORDS = ["a", None, "b", "a"]
LISTS = [["a"], None, [], ["b", "c"]]
ARROW = {
    "string view": pa.array(WORDS, VIEW),
    "binary view": pa.array(WORDS, pa.binary_view()),
    "json": pa.array(["1", None, "{}", "[]"], pa.json_(VIEW)),
    "dictionary": pa.DictionaryArray.from_arrays([0, None, 1, 0], pa.array(["a", "b"], VIEW)),
    "runs": pc.run_end_encode(pa.array(["a", "a", None, "b"])),
    "list": pa.array(LISTS, pa.list_(VIEW)),
    "list view": pa.array(LISTS, pa.large_list_view(VIEW)),
    "overlapping list view": pa.ListViewArray.from_arrays([2, 0, 1, 0], [1, 2, 2, 0], [1, 2, 3]),
    "fixed list": pa.array([["a"], None, ["b"], ["c"]], pa.list_(VIEW, 1)),
    "map": pa.array([[("k", "v")], None, [], [("l", "w")]], pa.map_(VIEW, VIEW)),
    "struct": pa.array([{"a": ["x"]}, None, {"a": None}, {"a": []}], pa.struct({"a": pa.list_(VIEW)})),
}
POLARS = {
    "strings": pl.Series(WORDS),
    "lists": pl.Series(LISTS),
    "struct": pl.Series([{"a": "x", "b": [b"1"]}, None, {"a": "y", "b": []}, {"a": None, "b": None}]),
    "binary": pl.Series(WORDS).cast(pl.Binary),
    "categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "enum": pl.Series(WORDS, dtype=pl.Enum(["b", "a"])),
    "lists of categories": pl.Series(LISTS, dtype=pl.List(pl.Categorical)),
    "array": pl.Series([["a"], None, ["b"], ["c"]], dtype=pl.Array(pl.String, 1)),
    "int128": pl.Series([1, None, 3, 4], dtype=pl.Int128),
    "object": pl.Series(WORDS, dtype=pl.Object),
    "decimal": pl.Series([decimal.Decimal("1.5")] * 4),
    "date": pl.Series([datetime.date(2020, 1, 1)] * 4),
    "null": pl.Series([None] * 4),
}


def shuffled_and_back(data):
    batches = pipes.FrameSource(data).batch_frames(3, shuffle=True)
    rows = sorted((row for batch in batches for row in batch.to_pylist()), key=lambda row: row["row"])
    return [row["value"] for row in rows]


@pytest.mark.parametrize("kind", ARROW)
def test_every_arrow_layout_keeps_its_values(kind):
    column = ARROW[kind]
    table = pa.table({"row": range(4), "value": column})
    for source in (table, table.to_batches(3)):
        assert shuffled_and_back(source) == column.to_pylist()
    for start, rows in [(0, 4), (1, 3), (2, 1), (4, 0)]:
        plain = with_plain_types(table.slice(start, rows), decode=True)
        plain.validate(full=True)
        assert plain["value"].to_pylist() == column.to_pylist()[start : start + rows]


@pytest.mark.parametrize("kind", POLARS)
def test_every_polars_type_keeps_its_values(kind):
    frame = pl.DataFrame({"row": range(4), "value": POLARS[kind]})
    assert shuffled_and_back(frame) == POLARS[kind].to_list()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([1, "a7", np.nan]), ["1", "a7", None]),
        (pd.Series([1, "a7", None], dtype="category"), ["1", "a7", None]),
        (pd.Series([[1], "a", {"b": 2}]), ["[1]", "a", "{'b': 2}"]),
        (pd.Series([0, 0, 5], dtype="Sparse[int]"), [0, 0, 5]),
        (pd.Series([1j, 2j, 3j]), ["1j", "2j", "3j"]),
        (pd.Series([1, 2, 2**70]), ["1", "2", str(2**70)]),
        (pd.Series(["a", np.nan, pd.NA], dtype=object), ["a", None, None]),
        (pd.Series([1, None, 3], dtype="Int8"), [1, None, 3]),
    ],
)
def test_any_pandas_column_is_carried_along(column, expected):
    frame = pd.DataFrame({"row": range(3), "value": column}).set_axis(pd.Index(list("xyz"), name="key"))
    assert shuffled_and_back(frame) == expected
    assert as_table(frame)["key"].to_pylist() == list("xyz")


@pytest.mark.parametrize("kind", [list, iter, pd.Series, lambda cells: np.array(cells, object)])
@pytest.mark.parametrize("texts", [["A", np.nan], [np.nan, "A"], [np.nan], ["A", pd.NA]])
def test_a_nan_among_texts_is_a_null(kind, texts):
    assert tp.lower(kind(texts)).to_pylist() == ["a" if isinstance(text, str) else None for text in texts]


def test_a_numpy_string_keeps_what_follows_a_nul():
    assert tp.lower(np.array(["A\0B"])).to_pylist() == ["a\0b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "not a valid table"),
        ({"a": [1, "secret " * 999]}, "cells have one type"),
        ({"a": "text"}, "a list for each column"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        (pd.DataFrame({"a": ["b", "\ud800"]}, dtype=object), "Row 2 is not valid Unicode"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(tp.TextprepError, match=message) as caught:
        as_table(data)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_flipped_bit_in_parquet_is_named_or_harmless(tmp_path, shuffle):
    path = tmp_path / "rows.parquet"
    rows = [(f"text {row}", [row] * (row % 5)) for row in range(300)]
    table = pa.table(list(zip(*rows, strict=True)), names=["text", "ids"])
    pq.write_table(table, path, row_group_size=100, write_page_checksum=True)
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        path.write_bytes(damaged)
        try:
            batches = list(pipes.FrameSource(path).batch_frames(300, shuffle=shuffle))
        except tp.TextprepError as error:
            assert "rows.parquet" in str(error)
            refused += 1
        else:
            assert sorted(tuple(row.values()) for row in batches[0].to_pylist()) == sorted(rows)
    assert refused > 150


def test_predict_and_evaluate_take_foreign_tables(tiny_model, tmp_path):
    rows = tiny.reviews(8)
    tp.train(tiny.write_csv(tmp_path / "a.csv", rows), out=tmp_path / "run", model=tiny_model, num_epochs=1)
    model, (texts, labels) = tmp_path / "run/model", map(list, zip(*rows, strict=True))
    frame = pl.DataFrame({"text": texts, "label": pl.Series(labels, dtype=pl.Categorical)})
    frame = frame.with_columns(column.gather([0, 1, 2, 3] * 2).alias(name) for name, column in POLARS.items())
    scores = tp.evaluate(model, frame, text_column="text", label_column="label")
    assert scores == tp.evaluate(model, tmp_path / "a.csv")

    result = tp.predict(model, pd.DataFrame({"id": [1, "a7"], "text": ["dull", np.nan]}))
    assert (result["id"].to_pylist(), result["prediction"].is_null().to_pylist()) == (
        ["1", "a7"],
        [False, True],
    )
    assert tp.predict(model, ["dull", np.nan])["prediction"].equals(result["prediction"])
    pq.write_table(result, tmp_path / "result.parquet")
    assert pd.read_parquet(tmp_path / "result.parquet")["id"].tolist() == ["1", "a7"]
