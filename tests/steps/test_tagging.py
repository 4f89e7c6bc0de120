import pyarrow as pa
import pytest
import transformers
from hypothesis import given, strategies as st

import textprep as tp
from tests.steps.test_token_spans import MODELS, loaded
from textprep.testing import tiny_tokenizer

TINY = tiny_tokenizer()
words = st.sampled_from(
    ["Ann", "unbelievably", "New York", " led", ",", "'s", "東京", "😀", "e\u0301", "\u200b", ""]
)


@pytest.mark.parametrize("name", MODELS[:5])
def test_words_are_encoded_and_labelled_as_with_transformers(name):
    ours = loaded(name)[0]
    is_byte_level = name in MODELS[:2]
    theirs = (
        transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
        if is_byte_level
        else loaded(name)[1]
    )

    @given(
        rows=st.lists(st.lists(words, min_size=1, max_size=6), min_size=1, max_size=4),
        limit=st.none() | st.integers(3, 9),
    )
    def check(rows, limit):
        labels = [[10 * row + place for place in range(len(rows[row]))] for row in range(len(rows))]
        encoded = tp.encode_words(pa.array([["before"], *rows])[1:], ours, limit, labels)
        expected = theirs(rows, is_split_into_words=True, truncation=bool(limit), max_length=limit)
        assert encoded.ids.to_pylist() == expected["input_ids"]
        for row, tags in enumerate(labels):
            owners = expected.word_ids(row)
            assert encoded.word_ids[row].as_py() == [-1 if word is None else word for word in owners]
            firsts = [word if word not in owners[:place] else None for place, word in enumerate(owners)]
            assert encoded.labels[row].as_py() == [-100 if word is None else tags[word] for word in firsts]

    check()


@pytest.mark.parametrize("name", MODELS)
def test_words_get_the_tokens_that_they_have_inside_a_text(name):
    tokenizer, text = loaded(name)[0], " Ann flew to Llanfairpwll"
    encoded = tp.encode_words(tp.tokenize([text], "whitespace"), tokenizer)
    assert (encoded.ids, encoded.labels) == (tp.encode([text], tokenizer), None)


def test_null_and_empty_rows():
    encoded = tp.encode_words([["a"], None, [], ["a", "it"]], TINY, labels=[None, [1], [], [2, 3]])
    assert encoded.word_ids.to_pylist() == [[-1, 0, -1], None, [-1, -1], [-1, 0, 1, -1]]
    assert encoded.labels.to_pylist() == [None, None, [-100, -100], [-100, 2, 3, -100]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"words": ["a text"]}, "lists of string tokens"),
        ({"words": [["a"], ["b", "c"]], "labels": [[0], [1]]}, "Row 2 has 2 words, but 1 labels"),
        ({"words": [["a"]], "labels": [[0], [1]]}, "1 rows of words, but 2 of labels"),
        ({"words": [["a"]], "labels": [["O"]]}, r"tp\.lookup\(tags"),
        ({"words": [["a"]], "max_length": 1}, "at least 2"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(tp.TextprepError, match=message):
        tp.encode_words(tokenizer=TINY, **arguments)
