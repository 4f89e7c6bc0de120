import pytest
from hypothesis import given, strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

import textprep as tp

token_rows = st.lists(
    st.none() | st.lists(st.sampled_from(["a", "b", "a b", "é", ""]), max_size=6), max_size=5
)


@given(rows=token_rows, smallest=st.integers(1, 3), extra=st.integers(0, 2))
def test_ngrams_equal_joined_slices(rows, smallest, extra):
    sizes = range(smallest, smallest + extra + 1)
    expected = [
        row
        and [" ".join(row[start : start + size]) for size in sizes for start in range(len(row) - size + 1)]
        for row in rows
    ]
    assert tp.ngrams(rows, sizes[-1], smallest=smallest).to_pylist() == expected


def test_ngrams_take_a_separator():
    assert tp.ngrams(tp.tokenize(["a b"], "whitespace"), 2, separator="_").to_pylist() == [["a", "b", "a_b"]]


@given(sizes=st.lists(st.integers(0, 12), max_size=4), stride=st.integers(1, 4), overlap=st.integers(0, 3))
def test_windows_equal_the_overflow_of_tokenizers(sizes, stride, overlap):
    reference = Tokenizer(models.WordLevel({str(number): number for number in range(12)}, "0"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    expected = []
    for row, size in enumerate(sizes):
        first = reference.encode(" ".join(map(str, range(size))))
        first.truncate(stride + overlap, stride=overlap)
        expected += [(part.ids, row, min(part.ids, default=0)) for part in [first, *first.overflowing]]

    windows = tp.sliding_windows([list(range(size)) for size in sizes], stride + overlap, overlap=overlap)
    assert list(zip(windows.tokens.to_pylist(), windows.rows, windows.starts, strict=True)) == expected


def test_a_null_row_gives_one_null_window():
    windows = tp.sliding_windows(tp.tokenize([None, "a b c"], "whitespace"), 2)
    assert windows.tokens.to_pylist() == [None, ["a", "b"], ["c"]]
    assert windows.rows.tolist() == [0, 1, 1]


def test_mistakes_are_named():
    with pytest.raises(tp.TextprepError, match="overlap must be less than length"):
        tp.sliding_windows([[1]], 2, overlap=2)
    with pytest.raises(tp.TextprepError, match=r"n must be .* at least 2"):
        tp.ngrams([["a"]], 1, smallest=2)
    with pytest.raises(tp.TextprepError, match="string tokens"):
        tp.ngrams([[1, 2]], 2)
