import re
import sys
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import textprep as tp

# Where Arrow's kernels and Python part ways: case, spaces, digits, marks, and the NUL that joins rows.
AWKWARD = "aAbkK1_ .'\"\n\t\0\x1c\x85\xa0\u2028\u3000\u200béΣσςİıßſ\u212a٣²\u0301\u0323ᄀ\u1161ﬁ中🙂"
texts = st.lists(st.none() | st.text(AWKWARD, max_size=12) | st.text("ab k.\n", max_size=12), max_size=5)

CLASSES = [*"akσ.", r"\w", r"\W", r"\d", r"\s", r"\S", r"[^\w\s]", "[a-k]", "[^a]"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?=a)", "(?<!b)"]
expressions = st.recursive(
    st.sampled_from(CLASSES + ANCHORS),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["+", "*", "?", "+?", "*?", "{2}", "{1,2}"]))
    ),
    max_leaves=5,
)
patterns = st.builds(re.compile, expressions, st.sampled_from([0, re.I, re.M | re.S, re.A]))


@pytest.fixture(scope="module")
def every_character():
    points = [point for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
    return ["".join(map(chr, points[start : start + 999])) for start in range(0, len(points), 999)]


def each(function, rows):
    return [None if row is None else function(row) for row in rows]


def sliced(rows):
    return pa.array(["Σ before", *rows, "after"], pa.string())[1:-1]


@given(rows=texts)
def test_whitespace_equals_split(rows):
    assert tp.tokenize(sliced(rows), "whitespace").to_pylist() == each(str.split, rows)


@given(rows=texts, form=st.sampled_from(["NFC", "NFKC", "NFD", "NFKD"]))
def test_cleaning_equals_python(rows, form):
    column = sliced(rows)
    assert tp.lower(column).to_pylist() == each(str.lower, rows)
    assert tp.normalize(column, form).to_pylist() == each(lambda t: unicodedata.normalize(form, t), rows)
    assert tp.replace(column, ".", r"\0").to_pylist() == each(lambda t: t.replace(".", r"\0"), rows)


def test_every_code_point(every_character):
    rows = every_character
    assert tp.lower(rows).to_pylist() == each(str.lower, rows)
    assert tp.normalize(rows, "NFKD").to_pylist() == [unicodedata.normalize("NFKD", row) for row in rows]
    assert tp.tokenize(rows, "whitespace").to_pylist() == each(str.split, rows)
    assert tp.tokenize(rows, re.compile(r"\w+")).to_pylist() == each(re.compile(r"\w+").findall, rows)


@given(rows=texts, pattern=patterns)
def test_patterns_equal_re(rows, pattern):
    matches = each(lambda text: [match[0] for match in pattern.finditer(text) if match[0]], rows)
    assert tp.tokenize(sliced(rows), pattern).to_pylist() == matches
    for new in ["é", r"\n\g<0>", *([r"<\1>"] if pattern.groups else [])]:
        expected = [None if row is None else pattern.sub(new, row) for row in rows]
        assert tp.replace(sliced(rows), pattern, new).to_pylist() == expected


def test_basic_english():
    tokens = tp.tokenize(['It\'s "GOOD":<BR />(très)...', None, ""], "basic_english")
    assert tokens.to_pylist() == [["it", "'", "s", "good", "(", "très", ")", ".", ".", "."], None, []]


def test_a_function_sees_no_null_and_its_errors_name_the_row():
    assert tp.tokenize(["ab", None], iter).to_pylist() == [["a", "b"], None]
    with pytest.raises(ZeroDivisionError, match="row 2"):
        tp.tokenize(["a", ""], lambda text: [str(1 / len(text))])


def test_cleaning_tokens_merges_those_that_become_equal():
    tokens = tp.lower(tp.tokenize(["The the", None], "whitespace"))
    assert tokens.to_pylist() == [["the", "the"], None]
    assert tokens.values.dictionary.to_pylist() == ["the"]


def test_a_slice_leaves_its_columns_dictionary_behind():
    words = tp.tokenize([f"A{number} B{number}" for number in range(100)], "whitespace")[7:8]
    for result, expected in [(tp.lower(words), ["a7", "b7"]), (tp.ngrams(words, 2), ["A7", "B7", "A7 B7"])]:
        assert result.to_pylist() == [expected]
        assert result.values.dictionary.to_pylist() == expected


def test_null_rows_that_hide_text_give_no_tokens():
    _, offsets, data = pa.array(["a b", "c"], pa.large_string()).buffers()
    column = pa.LargeStringArray.from_buffers(2, offsets, data, pa.py_buffer(b"\x02"))
    assert tp.tokenize(column, "whitespace").to_pylist() == [None, ["c"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.tokenize(["a"], "roberta-base"), "load_tokenizer.*got 'roberta-base'"),
        (lambda: tp.tokenize(["a"], str.upper), "list of strings, got 'A'"),
        (lambda: tp.tokenize(["a"], re.compile(b"a")), "is for bytes"),
        (lambda: tp.replace(["a"], re.compile(b"a"), "b"), "bytes"),
        (lambda: tp.lower([1]), "column of strings"),
        (lambda: tp.normalize(["a"], "nfc"), "'NFC'"),
        (lambda: tp.replace(["a"], "", "b"), "non-empty"),
        (lambda: tp.replace(["a"], re.compile("a"), r"\1"), "not a valid replacement"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()
