import itertools
import math
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import textprep as tp
from textprep import testing
from textprep.testing import assert_frames_equal, check_step, tiny_tokenizer

TINY = tiny_tokenizer()
TEXTS = ["The film is good.", "", "ΟΔΟΣ  cafe\u0301 <pad>", None, "not bad"]
TOKENS = tp.tokenize(TEXTS, TINY)
IDS = tp.encode(TEXTS, TINY)
NUMBERS = [3, 1, 2]
CALLS = itertools.count()


def windowed(frame):
    windows = tp.sliding_windows(tp.encode(frame["text"], TINY), 4, overlap=1)
    return tp.assign(frame.take(windows.rows), input_ids=windows.tokens)


def paired(frame):
    return tp.assign(frame, input_ids=tp.encode(frame["a"], TINY, pair=frame["b"], max_length=9))


OUR_STEPS = {
    "bpe": (partial(tp.tokenize, tokenizer=TINY), TEXTS),
    "whitespace": (partial(tp.tokenize, tokenizer="whitespace"), TEXTS),
    "basic_english": (partial(tp.tokenize, tokenizer="basic_english"), TEXTS),
    "pattern": (partial(tp.tokenize, tokenizer=re.compile(r"\b\w+")), TEXTS),
    "function": (partial(tp.tokenize, tokenizer=str.split), TEXTS),
    "lower": (tp.lower, TEXTS),
    "lower tokens": (tp.lower, TOKENS),
    "normalize": (tp.normalize, TEXTS),
    "replace": (partial(tp.replace, old="o", new="0"), TEXTS),
    "replace pattern": (partial(tp.replace, old=re.compile(r"\s+"), new=" "), TEXTS),
    "ngrams": (partial(tp.ngrams, n=3), TOKENS),
    "truncate": (partial(tp.truncate, length=2, keep="both"), TOKENS),
    "lookup": (partial(tp.lookup, vocab=tp.Vocab(["?", "Ġfilm"], default="?")), TOKENS),
    "add tokens": (partial(tp.add_tokens, begin="<new>"), TOKENS),
    "add ids": (partial(tp.add_tokens, end=[7]), IDS),
    "encode": (partial(tp.encode, tokenizer=TINY, max_length=5), TEXTS),
    "encode pairs": (paired, {"a": TEXTS, "b": TEXTS[::-1]}),
    "decode": (partial(tp.decode, tokenizer=TINY), IDS),
    "encode_labels": (partial(tp.encode_labels, labels=["b", "a"]), ["a", None, "b"]),
    "sliding_windows": (windowed, pa.table({"text": TEXTS, "id": range(5)})),
}


@pytest.mark.parametrize("name", OUR_STEPS)
def test_our_steps_keep_the_contract(name):
    check_step(*OUR_STEPS[name])


def test_the_fast_backend_keeps_the_contract(roberta):
    check_step(partial(tp.tokenize, tokenizer=roberta), TEXTS)


def writes_to_its_input(column):
    np.frombuffer(column.buffers()[1], np.int64)[0] = 9
    return column


def remembers(column):
    return pc.add(column, next(CALLS))


def ignores_offsets(column):
    return np.frombuffer(column.buffers()[1], np.int64, len(column))


def reads_one_chunk(column):
    return column.chunk(0) if isinstance(column, pa.ChunkedArray) else column


def looks_at_other_rows(column):
    return pc.subtract(column, pc.min(column))


def needs_a_row(column):
    return pc.add(column, 0 * column[0].as_py())


def guesses_its_type(column):
    return pa.array(column.to_pylist())


def fills_nulls(column):
    return column.fill_null(0)


class ForgetsItsSetting:
    def __init__(self, amount=0):
        self.amount = amount

    def __call__(self, column):
        return pc.add(column, self.amount)

    def __reduce__(self):
        return ForgetsItsSetting, ()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (writes_to_its_input, "leave its input unchanged"),
        (remembers, "when called again"),
        (ignores_offsets, "sliced input"),
        (reads_one_chunk, "chunked input"),
        (looks_at_other_rows, r"any split into frames \(here after rows \[1\]\)"),
        (needs_a_row, "accept empty input, but: IndexError"),
        (guesses_its_type, "accept empty input.*type null, expected int64"),
        (fills_nulls, "keep a null row null"),
        (lambda column: column, "survive pickling.*top of a module"),
        (ForgetsItsSetting(5), "survive pickling. Row 1 differs"),
    ],
)
def test_broken_steps_are_caught(step, message):
    with pytest.raises(AssertionError, match=message):
        check_step(step, NUMBERS)


def drops_short_rows(frame):
    return frame.filter(pc.greater(pc.utf8_length(frame["text"]), 7))


def test_a_filter_passes_once_it_may_drop_nulls():
    with pytest.raises(AssertionError, match="keeps_nulls=False"):
        check_step(drops_short_rows, {"text": TEXTS})
    check_step(drops_short_rows, {"text": TEXTS}, keeps_nulls=False)


def test_one_row_is_too_few():
    with pytest.raises(tp.TextprepError, match="at least two rows"):
        check_step(tp.lower, ["a"])


@pytest.mark.parametrize("make", [dict, pa.record_batch, pa.table, pl.DataFrame, pd.DataFrame])
def test_equal_values_in_any_container_are_equal(make):
    expected = {"tokens": [["a"], None], "n": [1, 2]}
    actual = pa.table({"n": [1, 2], "tokens": tp.tokenize(["a", None], "whitespace")})
    assert_frames_equal(actual, make(expected), check_types=True)
    with pytest.raises(AssertionError, match="Row 1 differs"):
        assert_frames_equal(actual.take([1, 0]), make(expected))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ({"a": [1, 2, 3], "b": [[], [4], []]}, {"a": [1, 2, 0], "b": [[], [4, 5], []]}, r"Row 2 .* \['b'\]"),
        ([[]], [None], r"actual:   {'values': \[\]}\n  expected: {'values': None}"),
        ([1, 2], [1], "2 rows, expected 1. Row 2 is extra"),
        ([1], [1, 2], "Row 2 is missing"),
        ({"a": [1]}, {"b": [1]}, r"columns are \['a'\], expected \['b'\]"),
        ([math.nan], [None], "Row 1"),
        ([0.1 + 0.2], [0.3], "Row 1"),
        (pa.array([1], pa.int32()), [1], "type int32, expected int64"),
    ],
)
def test_the_first_difference_is_shown(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_frames_equal(actual, expected, check_types="type" in message)


def test_floats_may_be_near_or_nan():
    assert_frames_equal([{"x": [0.1 + 0.2, math.nan]}], [{"x": [0.3, math.nan]}], tolerance=1e-9)


def test_the_tiny_tokenizer_is_a_small_roberta():
    assert (TINY.bos_id, TINY.pad_id, TINY.eos_id) == (0, 1, 2)
    assert tp.decode(IDS, TINY).to_pylist() == TEXTS
    words = testing._WORDS.split()
    assert tp.tokenize([f"{word} {word}" for word in words], TINY).to_pylist() == [
        [w, f"Ġ{w}"] for w in words
    ]


def test_it_needs_neither_torch_nor_the_hub():
    script = (
        "import sys, functools, textprep as tp, textprep.testing as t;"
        "t.check_step(functools.partial(tp.encode, tokenizer=t.tiny_tokenizer()), ['a', 'b']);"
        "assert not {'torch', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_tolerance_holds_between_integers_and_floats():
    assert_frames_equal([1], [1.001], tolerance=0.1)
    assert_frames_equal([1.001, math.inf], [1, math.inf], tolerance=0.1)
    with pytest.raises(AssertionError, match="Row 1"):
        assert_frames_equal([2**60], [2**60 + 1], tolerance=0.1)


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_a_polars_sample_may_hold_any_type(convert):
    columns = {"text": ["A", "B"], "tags": [["a"], []], "record": [{"a": "x"}, None], "bytes": [b"a", b"b"]}
    frame = pl.DataFrame(columns).with_columns(label=pl.col("text").cast(pl.Categorical))
    check_step(tp.assign, convert(frame))


def without_signature(column):
    return [text and text.partition("\n--\n")[0] for text in column.to_pylist()]


def test_a_step_that_gives_python_lists_passes():
    check_step(without_signature, ["Thanks\n--\nAnn", "Hello"])
