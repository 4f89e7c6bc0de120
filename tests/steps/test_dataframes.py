"""The steps in Polars' expressions, their columns in pandas, and columns of any other Arrow library."""

import io
import pickle
import re
from functools import partial
from itertools import product

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import textprep as tp
from textprep.testing import assert_frames_equal, tiny_tokenizer

TINY = tiny_tokenizer()
TEXTS = ["The film is good.", "", "ΟΔΟΣ  cafe\u0301", None, "not bad"]
FRAME = pl.DataFrame(
    {
        "text": TEXTS,
        "words": pl.Series([(text and text.split()) or None for text in TEXTS]),
        "ids": pl.Series(tp.encode(TEXTS, TINY)),
        "label": ["a", "b", None, "a", "b"],
    }
).with_columns(tags=pl.col("words").list.eval(pl.element().str.len_chars()))
COLUMN_STEPS = {
    "lower": lambda column: tp.lower(column("text")),
    "lower words": lambda column: tp.lower(column("words")),
    "normalize": lambda column: tp.normalize(column("text"), "NFKC"),
    "replace": lambda column: tp.replace(column("text"), re.compile(r"\s+"), "_"),
    "tokenize": lambda column: tp.tokenize(column("text"), TINY),
    "token_spans": lambda column: tp.token_spans(column("text"), TINY),
    "encode": lambda column: tp.encode(column=column("text"), tokenizer=TINY, max_length=5),
    "encode pairs": lambda column: tp.encode(column("text"), TINY, pair=column("label")),
    "decode": lambda column: tp.decode(column("ids"), TINY),
    "truncate": lambda column: tp.truncate(column("ids"), 3, keep="tail"),
    "add ids": lambda column: tp.add_tokens(column("ids"), end=7),
    "add tokens": lambda column: tp.add_tokens(column("words"), begin="<new>"),
    "ngrams": lambda column: tp.ngrams(column("words"), 2),
    "lookup": lambda column: tp.lookup(tp.tokenize(column("label"), "whitespace"), tp.Vocab(["b", "a"])),
    "encode_labels": lambda column: tp.encode_labels(column("label"), ["b", "a"]),
}


@pytest.mark.parametrize("name", COLUMN_STEPS)
def test_a_step_gives_an_expression_for_a_lazy_query(name):
    query, expected = assert_lazy_as_eager(COLUMN_STEPS[name])
    assert_frames_equal(query.slice(2, 2).collect(), expected.slice(2, 2))
    assert query.clear().collect().schema == expected.schema


def assert_lazy_as_eager(build):
    query = FRAME.lazy().select(result=build(pl.col))
    expected = tp.assign(FRAME, result=build(FRAME.get_column)).select("result")
    assert query.collect_schema() == expected.schema
    for engine in ("in-memory", "streaming"):
        assert_frames_equal(query.collect(engine=engine), expected)
    return query, expected


# Each link has the kind of column that it takes, the kind that it gives, and the step.
LINKS = [
    *[
        (kind, kind, step)
        for kind in ("text", "words")
        for step in (tp.lower, tp.normalize, partial(tp.replace, old="o", new="0"))
    ],
    ("text", "words", partial(tp.tokenize, tokenizer=TINY)),
    ("text", "spans", partial(tp.token_spans, tokenizer=TINY)),
    ("text", "ids", partial(tp.encode, tokenizer=TINY)),
    ("words", "words", partial(tp.truncate, length=2)),
    ("words", "words", partial(tp.ngrams, n=2)),
    ("words", "words", partial(tp.add_tokens, begin="<new>")),
    ("words", "ids", partial(tp.lookup, vocab=tp.Vocab(["?", "bad"], default="?"))),
    ("words", "ids", lambda words: ids_of(tp.encode_words(words, TINY))),
    ("ids", "ids", partial(tp.truncate, length=2)),
    ("ids", "ids", partial(tp.add_tokens, end=7)),
    ("ids", "text", partial(tp.decode, tokenizer=TINY)),
]


def ids_of(encoded):
    return encoded.struct.field("ids") if isinstance(encoded, pl.Expr) else encoded.ids


def test_each_step_takes_the_expression_of_each_other():
    for (source, given, first), (taken, _, second) in product(LINKS, repeat=2):
        if given == taken:
            assert_lazy_as_eager(lambda column: second(first(column(source))))  # noqa: B023


def test_the_four_steps_are_one_chain_of_expressions():
    def chain(column):
        ids = tp.lookup(tp.truncate(tp.tokenize(column("text"), TINY), 3), TINY.vocab)
        return tp.add_tokens(ids, begin=[TINY.bos_id], end=[TINY.eos_id])

    assert_lazy_as_eager(chain)
    assert_frames_equal(FRAME.select(chain(pl.col))["text"], tp.encode(TEXTS, TINY, max_length=5))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_literal_stands_for_every_row(engine, rows):
    texts, same = TEXTS[:rows], ["q"] * rows
    query = (
        FRAME[:rows]
        .lazy()
        .select(
            second=tp.encode(pl.col("text"), TINY, pair=pl.lit("q")),
            first=tp.encode(tp.lower(pl.lit("Q")), TINY, pair=pl.col("text")),
        )
    )
    expected = {"second": tp.encode(texts, TINY, pair=same), "first": tp.encode(same, TINY, pair=texts)}
    assert_frames_equal(query.collect(engine=engine), expected)


def test_an_expression_keeps_its_columns_name_and_goes_on_in_polars():
    counts = tp.tokenize(tp.lower(pl.col("text")), "whitespace").list.len()
    query = FRAME.lazy().filter(counts == 2).select(tp.lower(pl.col("text", "label")))
    assert_frames_equal(query.collect(), {"text": ["οδος  cafe\u0301", "not bad"], "label": [None, "b"]})


@pytest.mark.parametrize("has_labels", [False, True])
def test_encoded_words_are_a_struct(has_labels):
    def encoded(column):
        return tp.encode_words(column("words"), TINY, labels=column("tags") if has_labels else None)

    result = FRAME.lazy().select(encoded(pl.col).struct.unnest()).collect()
    assert_frames_equal(result, encoded(FRAME.get_column))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.truncate(pl.col("ids"), -1), "at least 0"),
        (lambda: tp.encode(pl.col("text"), TINY, pair=["a"]), "Give both"),
        (lambda: tp.chunk(pl.col("text"), TINY, 9), "got a Polars expression"),
        (lambda: FRAME.lazy().select(tp.encode(pl.col("ids"), TINY)).collect(), "column of strings"),
        (lambda: FRAME.lazy().select(tp.truncate(pl.col("text"), 2)).collect(), "lists of tokens or ids"),
    ],
)
def test_mistakes_with_expressions_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    ("step", "good", "bad", "message"),
    [
        (partial(tp.encode_labels, labels=["a"]), "a", "b", r"^Row (\d+) has the label 'b'"),
        (partial(tp.lookup, vocab=tp.Vocab(["a"])), ["a"], ["b"], r"^The token 'b' in row (\d+) is not in"),
    ],
)
def test_a_bad_row_is_named_in_whichever_batch_it_falls(step, good, bad, message, engine):
    frame = pl.DataFrame({"cell": [good] * 7 + [bad]})
    with pytest.raises(tp.TextprepError, match=f"{message}.* counts within its batch"):
        frame.lazy().select(step(pl.col("cell"))).collect(engine=engine)
    with pytest.raises(tp.TextprepError, match=message) as raised:
        step(frame["cell"])
    assert re.match(message, str(raised.value))[1] == "8"


@pytest.fixture(params=[tp.encode, tp.tokenize, tp.token_spans], ids=lambda step: step.__name__)
def frames(request):
    """A pandas frame with one of our columns, and the same frame with Python lists."""
    texts = ["a fine film", None, "", "it is " * 600]
    column = request.param(texts, TINY, **({"max_length": None} if request.param is tp.encode else {}))
    frame = pd.DataFrame({"text": texts, "group": [0, 1, 0, 1]}, index=[9, 4, 7, 2])
    return tp.assign(frame, cells=column), frame.assign(cells=pd.Series(column.to_pylist(), frame.index))


def through_a_file(frame, kind):
    getattr(frame, f"to_{kind}")(file := io.BytesIO())
    return getattr(pd, f"read_{kind}")(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.copy(),
        lambda frame: frame.sort_index(),
        lambda frame: frame[frame["group"] == 1],
        lambda frame: frame.dropna(),
        lambda frame: frame.reindex([2, 3]),
        lambda frame: pd.concat([frame, frame.iloc[:1]]),
        lambda frame: frame.merge(frame[["group"]], on="group"),
        lambda frame: frame.groupby("group").head(1),
        lambda frame: pickle.loads(pickle.dumps(frame)),
    ],
)
def test_a_pandas_column_acts_as_lists_do_and_can_still_be_saved(frames, change):
    ours, lists = map(change, frames)
    assert_frames_equal(ours, lists)
    assert ours.to_csv() == lists.to_csv()
    assert ours.to_json(orient="records") == lists.to_json(orient="records")
    assert_frames_equal(through_a_file(ours, "parquet"), lists)


def test_the_cells_of_a_pandas_column_are_python_lists(frames):
    ours, lists = (frame["cells"].dropna() for frame in frames)
    assert ours[9] == lists[9]
    assert ours.tolist() == ours.to_numpy().tolist() == lists.tolist()
    assert ours.astype(object).to_numpy().tolist() == lists.tolist()
    assert ours.apply(repr).tolist() == lists.apply(repr).tolist()
    assert ours.list.len().tolist() == lists.str.len().tolist()
    assert ours.describe()["unique"] == lists.describe()["unique"]
    assert ours.explode().dropna().tolist() == lists.explode().dropna().tolist()


def test_ids_join_and_leave_a_pandas_frame_without_a_copy():
    ids = tp.encode(TEXTS, TINY)
    column = tp.assign(pd.DataFrame({"text": TEXTS}), ids=ids)["ids"]
    assert pa.array(column).values.buffers()[1].address == ids.values.buffers()[1].address


@pytest.mark.parametrize("make", [dict, pa.record_batch, pa.table, pl.DataFrame, pd.DataFrame])
def test_new_values_without_a_type_keep_their_columns_type(make):
    frame = make({"text": ["a"], "words": [["a"]], "count": [1]})
    result = tp.assign(frame, text=[None], words=[[]], count=[[]])
    expected = {
        "text": pa.nulls(1, pa.string()),
        "words": pa.array([[]], pa.list_(pa.string())),
        "count": [[]],
    }
    assert_frames_equal(result, expected, check_types=True)


class ForeignColumn:
    """Offers only Arrow's PyCapsule interface."""

    def __init__(self, cells):
        self._array = pa.array(cells)

    def __arrow_c_array__(self, requested_schema=None):
        return self._array.__arrow_c_array__(requested_schema)


@pytest.mark.parametrize("name", COLUMN_STEPS)
def test_a_column_of_any_arrow_library_is_taken(name):
    result = COLUMN_STEPS[name](lambda column: ForeignColumn(FRAME[column].to_list()))
    assert_frames_equal(result, COLUMN_STEPS[name](FRAME.get_column))
