from collections import Counter

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import textprep as tp

words = st.sampled_from(["a", "b", "B", "é", "\uffff", "🙂", "<unk>", ""])


@given(
    rows=st.lists(st.none() | st.lists(words, max_size=5), max_size=8),
    min_frequency=st.integers(1, 3),
    max_size=st.none() | st.integers(2, 6),
)
def test_every_source_gives_the_counters_ranking(rows, min_frequency, max_size):
    specials = ["<pad>", "<unk>"]
    counts = Counter(token for row in rows for token in row or [] if token not in specials)
    ranked = sorted((t for t in counts if counts[t] >= min_frequency), key=lambda t: (-counts[t], t))
    table = pa.table({"tokens": pa.array(rows, pa.list_(pa.string()))})
    for source in [
        rows,
        iter(rows),
        [rows[:3], rows[3:]],
        table["tokens"],
        table,
        iter(table.to_batches(max_chunksize=2)),
        pl.from_arrow(table),
        pd.Series(rows, dtype=object),
    ]:
        vocab = tp.build_vocab(
            source, column="tokens", min_frequency=min_frequency, specials=specials, max_size=max_size
        )
        assert list(vocab) == (specials + ranked)[:max_size]


def test_only_the_pieces_in_use_are_counted(roberta):
    vocab = tp.build_vocab(tp.tokenize(["hide new new"], roberta), specials=["<unk>"], default="<unk>")
    assert vocab == tp.Vocab(["<unk>", "Ġnew", "hide"], default="<unk>")


def test_a_long_stream_of_rows():
    assert list(tp.build_vocab(([str(row % 3)] for row in range(20_000)), min_frequency=6667)) == ["0", "1"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.build_vocab(["some text"]), "Tokenize it first"),
        (lambda: tp.build_vocab([[1, 2]]), "lists of tokens"),
        (lambda: tp.build_vocab(pa.table({"words": [["a"]]})), r"column= .*\['words'\]"),
        (lambda: tp.build_vocab([], specials=["a", "b"], max_size=1), "at least 2"),
        (lambda: tp.build_vocab([["a"]], default="<unk>"), "default token"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()
