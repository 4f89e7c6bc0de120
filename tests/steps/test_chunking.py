import re
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

import textprep as tp
from tests.steps.test_token_spans import MODELS, loaded
from textprep.testing import tiny_tokenizer

TINY = tiny_tokenizer()
pieces = st.sampled_from(
    [
        *[" the", " film", " unbelievably", "x" * 30, "'s", "12345", "\x01", "\u200b", "<pad>"],
        *[" ", "   ", "\n", "\n\n", "\r\n", ".", '." ', "?"],
        *["東京は", "。", "」", "，", "ภาษาไทย", "e\u0301", "👨‍👩‍👧", "한국", "ﬁ"],
    ]
)


def assert_sound(texts, tokenizer, size, overlap=0):
    """Each chunk is its document's text and fits, and each goes on where the one before it stopped."""
    chunks = tp.chunk(texts, tokenizer, size, overlap)
    counts = tp.encode(chunks.texts, tokenizer, max_length=None).value_lengths().fill_null(0)
    assert max(counts.to_pylist(), default=0) <= size
    found = list(zip(chunks.rows, chunks.starts, chunks.texts.to_pylist(), strict=True))
    assert chunks.rows.tolist() == sorted(chunks.rows)
    for row, text in enumerate(texts):
        own = [(start, piece) for source, start, piece in found if source == row]
        if not text:
            assert own == [(0, text)]
            continue
        assert all(piece and text.startswith(piece, start) for start, piece in own)
        spans = [(start, start + len(piece)) for start, piece in own]
        assert (spans[0][0], spans[-1][1]) == (0, len(text))
        for (start, end), (next_start, next_end) in pairwise(spans):
            assert start < next_start <= end < next_end
            assert overlap or next_start == end
    return chunks


@pytest.mark.parametrize("name", [MODELS[0], MODELS[2], *MODELS[4:]])
@given(
    texts=st.lists(st.none() | st.lists(pieces, max_size=40).map("".join), max_size=3),
    size=st.integers(6, 24),
    share=st.sampled_from([0, 0, 0.3, 1]),
)
def test_chunks_are_their_documents_text_and_fit(name, texts, size, share):
    assert_sound(texts, loaded(name)[0], size, int(share * (size - 3)))


@pytest.mark.parametrize(
    ("text", "size", "expected"),
    [
        ("a film\n\nit is. it was not", 9, ["a film", "\n\nit is.", " it was not"]),
        ("it is\nfine. it\nwas not bad", 10, ["it is\nfine.", " it\nwas not bad"]),
        ('it is "fine." it was not bad', 11, ['it is "fine."', " it was not bad"]),
        ("it is\nfine and it was", 7, ["it is", "\nfine and it was"]),
        ("it is 3.5 and xyz", 10, ["it is 3.5 and", " xyz"]),
        ("it is fine \n", 5, ["it is", " fine \n"]),
        ("中文。」文中，文文中文", 26, ["中文。」", "文中，文文中文"]),
        ("文中，文文中文", 17, ["文中，", "文文中文"]),
        ("xxe\u0301xx", 5, ["xx", "e\u0301", "xx"]),
    ],
)
def test_a_chunk_ends_at_the_best_place_in_reach(text, size, expected):
    assert tp.chunk([text], TINY, size).texts.to_pylist() == expected


@pytest.mark.parametrize("name", MODELS[:5])
def test_chunks_overlap_by_whole_words_and_are_full(name):
    tokenizer = loaded(name)[0]
    size = 5 + len(tokenizer.template(pair=False))
    chunks = tp.chunk(["one two three four five six seven eight nine ten"], tokenizer, size, overlap=2)
    expected = ["one two three four five", " four five six seven eight", " seven eight nine ten"]
    assert chunks.texts.to_pylist() == expected


@pytest.mark.parametrize("gap", ["\n\n", "\n", ". "])
@pytest.mark.parametrize("rest", ["", "\n\nthe plot"])
def test_a_heading_stands_alone_only_to_keep_whole_what_follows(gap, rest):
    def first_chunk(words):
        text = f"a fine good film{gap}it{' is' * words}.{rest}"
        return assert_sound([text], TINY, 32).texts[0].as_py()

    assert first_chunk(26) == f"a fine good film{gap}".rstrip()
    assert first_chunk(40).startswith(f"a fine good film{gap}it" + " is" * 20)


def test_the_overlap_gives_way_to_a_word_that_needs_the_room():
    assert tp.chunk(["it is a xyz"], TINY, 6, overlap=2).texts.to_pylist() == ["it is a", " xyz"]


def test_a_script_without_spaces_overlaps_too():
    chunks = assert_sound(["一二三四五六七八九十"], loaded(MODELS[2])[0], 6, overlap=1)
    assert chunks.texts.to_pylist() == ["一二三四", "四五六七", "七八九十"]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS[:5:2])
def test_real_reviews_are_cut_at_sentences(name, data_dir):
    if not (path := data_dir / "long-reviews/test.csv").exists():
        pytest.skip("TEXTPREP_DATA has no long-reviews")
    ours, theirs = loaded(name)
    texts = next(iter(tp.read_frames(path)))["text"].to_pylist()[:100]
    pieces = assert_sound(texts, ours, 256, overlap=20).texts.to_pylist()
    lengths = [len(ids) for ids in theirs(pieces)["input_ids"]]
    assert max(lengths) <= 256
    assert sum(lengths) / len(lengths) > 200
    assert sum(bool(re.search(r"[.!?]\W*$", piece)) for piece in pieces) > 0.98 * len(pieces)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.chunk(["a"], TINY, 2), "size, which counts the special tokens, must be .* at least 3"),
        (lambda: tp.chunk(["a"], TINY, 5, 3), "less than the 3 tokens"),
        (lambda: tp.chunk(["a"], "whitespace", 5), "load_tokenizer"),
        (lambda: tp.chunk(["a", "a 😀"], TINY, 5), "Row 2 has the character '😀'.*larger size"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()
