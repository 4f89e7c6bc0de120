import itertools
import math
import pickle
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
from textprep.testing import assert_frames_equal, check_step, fresh, tiny, tiny_tokenizer

TINY = tiny_tokenizer()
TEXTS = ["The film is good.", "", "ΟΔΟΣ  cafe\u0301 <pad>", None, "not bad"]
TOKENS = tp.tokenize(TEXTS, TINY)
IDS = tp.encode(TEXTS, TINY)
NUMBERS = [3, 1, 2]
CALLS = itertools.count()


@pytest.fixture
def one_process(monkeypatch):
    """Spare a test the start of a fresh process, which takes far longer than the other checks."""

    def call(function, *arguments):
        return function(*pickle.loads(pickle.dumps(arguments)))

    monkeypatch.setattr(fresh, "call", call)


def tagged(frame):
    return tp.encode_words(frame["words"], TINY, 8, frame["tags"])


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
    "bare windows": (partial(tp.sliding_windows, length=3, overlap=1), IDS),
    "pad": (partial(tp.pad, value=1), IDS),
    "pad on the left": (partial(tp.pad, value=1, length=40, side="left"), IDS),
    "token_spans": (partial(tp.token_spans, tokenizer=TINY), TEXTS),
    "spans of words": (partial(tp.token_spans, tokenizer="basic_english"), TEXTS),
    "encode_words": (partial(tp.encode_words, tokenizer=TINY), tp.tokenize(TEXTS, "whitespace")),
    "labelled words": (tagged, {"words": [["a", "OK"], [], ["it"]], "tags": [[1, 2], [], [0]]}),
    "chunk": (partial(tp.chunk, tokenizer=TINY, size=64, overlap=4), TEXTS),
    "assign": (tp.assign, {"text": TEXTS}),
    "mask_tokens": (partial(tp.mask_tokens, tokenizer=TINY, rate=0.5), IDS),
}
EXEMPT = {
    "pack": (partial(tp.pack, length=4), "any split into frames"),  # Joining rows is its job.
}


@pytest.mark.parametrize("name", OUR_STEPS)
def test_our_steps_keep_the_contract(name, one_process):
    check_step(*OUR_STEPS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OUR_STEPS if name in tp.__all__])
def test_our_steps_keep_the_contract_in_a_fresh_process_and_for_other_libraries(name):
    step, sample = OUR_STEPS[name]
    check_step(step, sample, libraries=[] if step is windowed else ["polars", "pandas"])


@pytest.mark.parametrize("name", EXEMPT)
def test_an_exempt_step_breaks_the_rule_that_the_manual_names(name):
    step, rule = EXEMPT[name]
    with pytest.raises(AssertionError, match=rule):
        check_step(step, IDS)


def test_every_step_is_checked_or_exempt():
    functions = {name for name in tp.__all__ if getattr(tp, name).__module__.startswith("textprep.steps.")}
    not_steps = {"Tokenizer", "Vocab", "build_vocab", "load_tokenizer", "load_vectors"}
    checked = {getattr(step, "func", step).__name__ for step, _ in OUR_STEPS.values()}
    assert functions - not_steps - checked == set(EXEMPT)


def test_the_fast_backend_keeps_the_contract(roberta, one_process):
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


def test_the_smallest_failing_rows_are_shown():
    with pytest.raises(AssertionError) as failure:
        check_step(looks_at_other_rows, [4] + [5] * 80)
    assert str(failure.value).endswith("has 2 rows.\n  {'values': 4}\n  {'values': 5}")


def each_text(frame, function):
    """Add `function` of each text as a column. It is not called for a row whose label is null."""
    rows = frame.to_pylist()
    values = [None if row["label"] is None else function(row["text"]) for row in rows]
    return tp.assign(frame, value=pa.array(values, pa.int64()))


def first_word_length(text):
    return len(text.split()[0]) if text is not None else None


def stripped_share(text):
    return len(text) // len(text.strip()) if text else 0


def ascii_size(text):
    return len((text or "").encode("ascii"))


def one_byte_length(text):
    return bytes([len(text or "")])[0]


def first_of_each_text(frame):
    texts = frame["text"].to_pylist()
    return frame.filter(pa.array([texts.index(text) == row for row, text in enumerate(texts)], pa.bool_()))


def in_order(frame):
    return frame.sort_by("text")


LABELLED = {"text": ["a fine film", "not bad"], "label": ["good", "ok"]}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            partial(each_text, function=len),
            r"null in the column 'text', but: TypeError.*{'text': None, 'label': 'good'}$",
        ),
        (
            partial(each_text, function=first_word_length),
            r"an empty text.*IndexError.*{'text': '', 'label': 'good'}$",
        ),
        (partial(each_text, function=stripped_share), r"a blank text.*{'text': ' ', 'label': 'good'}$"),
        (partial(each_text, function=ascii_size), r"a non-Latin text.*{'text': 'П', 'label': 'good'}$"),
        (
            partial(each_text, function=one_byte_length),
            r"a very long text.*{'text': '.{256}', 'label': 'good'}$",
        ),
        (first_of_each_text, r"repeated rows.*has 1 row\."),
        (in_order, "rows in another order"),
    ],
)
def test_faults_that_the_sample_does_not_show_are_found(step, message):
    with pytest.raises(AssertionError, match=re.compile(message, re.DOTALL)):
        check_step(step, LABELLED)


def numbers_labels(frame):
    return [["good", "ok", "very good", None].index(label) for label in frame["label"].to_pylist()]


def test_only_the_text_columns_get_awkward_texts(one_process):
    check_step(numbers_labels, LABELLED, keeps_nulls=False)
    spaced = LABELLED | {"label": ["very good", "ok"]}
    with pytest.raises(AssertionError, match=r"an empty text.*text_columns"):
        check_step(numbers_labels, spaced, keeps_nulls=False)
    check_step(numbers_labels, spaced, keeps_nulls=False, text_columns=["text"])
    with pytest.raises(tp.TextprepError, match="text_columns must be one of 'text', 'label'"):
        check_step(numbers_labels, spaced, text_columns=["txt"])


def first_items(column):
    return [None if row is None else row[0] for row in column.to_pylist()]


@pytest.mark.parametrize("sample", [[["a", "b"], ["c"]], [[1], [2]], tp.tokenize(["a", "b"], TINY)])
def test_an_empty_list_is_the_empty_text_of_a_list_column(sample, one_process):
    with pytest.raises(AssertionError, match=r"(?s)accept an empty list, but: IndexError.*'values': \[\]}$"):
        check_step(first_items, sample)
    check_step(first_items, sample, text_columns=[])


def counts_tagged_words(frame):
    rows = zip(frame["words"].to_pylist(), frame["tags"].to_pylist(), strict=True)
    return [None if None in row else len(list(zip(*row, strict=True))) for row in rows]


def test_lists_that_go_together_are_emptied_together(one_process):
    check_step(counts_tagged_words, {"words": [["a", "b"], ["c"]], "tags": [[1, 2], [3]]})


def stripped(frame, name):
    return tp.assign(frame, **{name: [text and text.strip() for text in frame["text"].to_pylist()]})


def test_a_list_comprehension_passes_or_is_told_the_cure(one_process):
    check_step(partial(stripped, name="text"), LABELLED)
    with pytest.raises(AssertionError, match=r"(?s)empty input.*type null.*pa.array\(values, pa.string"):
        check_step(partial(stripped, name="new"), LABELLED)


def jitters(column, rng):
    return pc.add(column, rng.random(len(column)))


def ignores_its_generator(column, rng):
    return jitters(column, np.random.default_rng())


def test_a_random_step_is_given_a_generator_and_must_use_it(one_process):
    check_step(jitters, NUMBERS)
    with pytest.raises(AssertionError, match="when called again"):
        check_step(ignores_its_generator, NUMBERS)
    with pytest.raises(tp.TextprepError, match=r"needs 'generator'.*partial.*map_random.*`rng`"):
        check_step(lambda column, generator: column, NUMBERS)


def split_rows(frame):
    return {"words": [None if text is None else text.split() for text in frame["text"].to_pylist()]}


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_a_step_for_arrow_alone_fails_only_where_other_libraries_are_asked_for(library, one_process):
    check_step(split_rows, LABELLED)
    with pytest.raises(AssertionError, match=f"input from {library}, but: AttributeError.*to_pylist"):
        check_step(split_rows, LABELLED, libraries=[library])


# Its steps are wrong only in another process. It checks them as it loads, wherever it is run or imported.
STATEFUL_STEPS = """
from functools import cache, partial
from textprep.testing import check_step

SEEN = {}

def each_word(column, number):
    return [text if text is None else [number(word) for word in text.split()] for text in column.to_pylist()]

def hashed(word):
    return hash(word) % 1000

def grows(word):
    return SEEN.setdefault(word, len(SEEN))

@cache
def measured(word):
    return len(word)

for number in (hashed, grows, measured):
    try:
        check_step(partial(each_word, number=number), ["a fine film", "bad"])
        print("passed")
    except AssertionError as error:
        print(str(error).replace("\\n", " "))
"""


@pytest.mark.slow
@pytest.mark.parametrize("start", [["steps.py"], ["-c", "import steps"]], ids=["script", "module"])
def test_a_fresh_process_shows_hashes_and_state(start, tmp_path):
    (tmp_path / "steps.py").write_text(STATEFUL_STEPS)
    done = subprocess.run([sys.executable, *start], cwd=tmp_path, capture_output=True, text=True, check=True)
    hashed, grows, measured = done.stdout.splitlines()
    for message in (hashed, grows):
        assert re.search(r"in a fresh process.*hash\(\).*has 1 row\. +{'values': 'bad'}$", message)
    assert measured == "passed"


READY = []


def needs_setting_up(column):
    return pc.add(column, READY[0])


def test_a_step_that_a_fresh_process_cannot_run_is_named(monkeypatch):
    monkeypatch.setitem(globals(), "READY", [1])
    with pytest.raises(AssertionError, match=r"in a fresh process.*but: IndexError"):
        check_step(needs_setting_up, NUMBERS)


def test_batches_of_tensors_are_compared():
    import torch

    from textprep import pipes

    frames = pipes.FrameSource({"input_ids": [[5, 6], [7]], "label": [1, 0]})
    [batch] = frames.batch_frames(2).to_tensors(1)
    expected = {"input_ids": [[5, 6], [7, 1]], "attention_mask": batch["attention_mask"], "label": [1, 0]}
    assert_frames_equal(batch, expected, check_types=True)
    assert_frames_equal([batch], [expected])
    with pytest.raises(AssertionError, match=r"Row 2 differs in \['input_ids'\]"):
        assert_frames_equal(batch, expected | {"input_ids": torch.tensor([[5, 6], [7, 0]])})
    states = torch.full((2, 1, 2), 0.5, dtype=torch.bfloat16, requires_grad=True)
    assert_frames_equal(states, [[[0.5, 0.5]]] * 2)


def test_a_steps_named_tuple_is_compared_as_a_frame():
    assert_frames_equal(tp.pad([[5], []], 1), {"ids": [[5], [1]], "mask": [[True], [False]]})
    assert_frames_equal(tp.chunk(["a"], TINY, 9), {"texts": ["a"], "rows": [0], "starts": [0]})


def drops_short_rows(frame):
    return frame.filter(pc.greater(pc.utf8_length(frame["text"]), 7))


def test_a_filter_passes_once_it_may_drop_nulls(one_process):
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
    words = tiny._WORDS.split()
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
def test_a_polars_sample_may_hold_any_type(convert, one_process):
    columns = {"text": ["A", "B"], "tags": [["a"], []], "record": [{"a": "x"}, None], "bytes": [b"a", b"b"]}
    frame = pl.DataFrame(columns).with_columns(label=pl.col("text").cast(pl.Categorical))
    check_step(tp.assign, convert(frame))


def without_signature(column):
    return [text and text.partition("\n--\n")[0] for text in column.to_pylist()]


def test_a_step_that_gives_python_lists_passes(one_process):
    check_step(without_signature, ["Thanks\n--\nAnn", "Hello"])
