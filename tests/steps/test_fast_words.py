"""WordPiece and Unigram give `tokenizers`' ids, whichever library takes a word."""

import json
import random
import string
import sys
import tempfile
from functools import cache
from itertools import product

import pyarrow as pa
import pytest
import tokenizers

import textprep as tp
from tests.tiny import find_file
from textprep.steps import fast_words
from textprep.steps.fast_words import FastWords

BERT, XLMR = "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"
ALPHABETS = {
    "ascii": string.printable + " " * 8,
    "ties": "0011.a-!ol ",
    "control": [*map(chr, range(33)), "\x7f", "\x85", "\xa0", "\r\n", *"ab. " * 5],
    "marks": [*map(chr, range(0x300, 0x340)), *"aEΣİßﬁ²ªｶﾞ\u200c\u200d\ufe0f\u0600\xa0\u3000  " * 3],
    "scripts": "éЯяع中文한국कि्ไทำ😀\ua7ce\U0001fa77\ufffd\ue000“”—€ a ",
    "special": ["<s>", "</s>", "<pad>", "[CLS]", "[UNK]", "＜", "s＞", "##", "▁", "ing", " ", "a", "\0"],
}


@cache
def real(name):
    tokenizer = tp.load_tokenizer(name)
    tp.encode([f"word{number}" for number in range(40_000)], tokenizer)  # Enough for it to load tokie.
    return tokenizer


def random_rows(alphabet, count, seed=0):
    generator = random.Random(seed)
    return ["".join(generator.choices(alphabet, k=generator.randrange(14))) for _ in range(count)]


def assert_equals_tokenizers(rows, tokenizer):
    """Returns the words that `tokenizers` was given."""
    exact, seen = tokenizer._encode_with_reference, []
    tokenizer._encode_with_reference = lambda texts: seen.extend(texts.to_pylist()) or exact(texts)
    try:
        ids = tp.encode(pa.array(["before", *rows, None])[1:], tokenizer, max_length=None)
    finally:
        del tokenizer._encode_with_reference
    assert ids.to_pylist() == [*(row.ids for row in tokenizer._reference.encode_batch_fast(rows)), None]
    return seen


@pytest.mark.parametrize("name", [BERT, XLMR])
@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_random_texts_equal_tokenizers(name, alphabet):
    assert_equals_tokenizers(random_rows(ALPHABETS[alphabet], 2000), real(name))


@pytest.mark.parametrize("name", [BERT, XLMR])
def test_long_and_blank_words_equal_tokenizers(name):
    rows = [f"a {part * length}" for part, length in product(["a", "é", "한", "a\x01"], [34, 99, 100, 101])]
    assert_equals_tokenizers([*rows, "中" * 5000, " " * 5000, "", " \n ", "\u200d\u0334"], real(name))


@pytest.mark.parametrize("name", [BERT, XLMR])
def test_only_an_unsafe_word_leaves_tokie(name):
    rows = ["It's café weather,\nisn't it? Да. " * 20, "an odd\ua7ce word"]
    assert real(name).backend == "tokie"
    assert_equals_tokenizers(rows, real(name))  # This also tests its characters.
    backwards = [row[::-1] for row in rows]
    assert assert_equals_tokenizers(backwards, real(name)) == [" \ua7ceddo"]


@pytest.mark.parametrize("max_bytes", [0, 3000, 2**19])
def test_words_from_earlier_calls_keep_their_ids_in_bounded_memory(max_bytes, monkeypatch):
    monkeypatch.setattr(fast_words, "_MAX_KNOWN_BYTES", max_bytes)
    monkeypatch.setitem(sys.modules, "tokie", None)
    tokenizer = tp.load_tokenizer(BERT)
    for seed, count in enumerate([150, 900, 100, 400]):
        assert_equals_tokenizers(random_rows("abé, ", count, seed), tokenizer)
    met_again = assert_equals_tokenizers(random_rows("abé, ", 150) * 9, tokenizer)
    assert bool(met_again) == (max_bytes == 0)
    assert sum(len(word.encode()) for word in tokenizer._fast._known[0].to_pylist()) <= max_bytes


def random_tokenizer(kind, seed, folder):
    """A vocabulary with gaps: some letters cannot start a word, or go on with one, and scores tie."""
    generator = random.Random(seed)
    pieces = sorted({*"a1.", *filter(None, (row[:4] for row in random_rows("abcd", 60, seed))), *"bcd"})
    if kind == "WordPiece":
        tokens = [mark + piece for piece in pieces for mark in ("", "##") if generator.random() < 0.9]
        tokens = dict.fromkeys(["[UNK]", "[CLS]", "[SEP]", "a", "##a", "1", "##1", ".", *tokens])
        model = tokenizers.models.WordPiece({token: code for code, token in enumerate(tokens)})
    else:
        scores = [-1.0, -2.0, -3.0] if seed % 2 else [-10 * generator.random() for _ in range(5)]
        tokens = ["<unk>", "<s>", "</s>", "▁", *pieces, *(f"▁{piece}" for piece in pieces[::2])]
        model = tokenizers.models.Unigram([(token, generator.choice(scores)) for token in tokens], 0)
    stored = tokenizers.Tokenizer(model)
    stored.normalizer = real(XLMR)._reference.normalizer
    stored.save(str(folder / "tokenizer.json"))
    name = "BertTokenizer" if kind == "WordPiece" else "XLMRobertaTokenizer"
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    return tp.load_tokenizer(folder)


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
@pytest.mark.parametrize("seed", range(4))
def test_random_vocabularies_equal_tokenizers(kind, seed, tmp_path):
    rows = random_rows("aaabbccd ", 1500, seed)
    seen = assert_equals_tokenizers(rows, random_tokenizer(kind, seed, tmp_path))
    assert " aa" not in seen  # tokie took part.


@pytest.mark.parametrize("obstacle", ["no tokie", "no temporary folder"])
def test_tokenizers_stands_in_for_tokie(obstacle, monkeypatch, tmp_path):
    if obstacle == "no tokie":
        monkeypatch.setitem(sys.modules, "tokie", None)
        with pytest.raises(tp.TextprepError, match="tokie is not installed"):
            tp.load_tokenizer(BERT, backend="tokie")
    tokenizer = tp.load_tokenizer(BERT)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    seen = assert_equals_tokenizers([f"the word{number}" for number in range(5000)] * 2, tokenizer)
    assert seen.count(" word7") == 1


def test_tokie_loads_only_once_it_would_have_paid(monkeypatch):
    monkeypatch.undo()
    tokenizer = tp.load_tokenizer(BERT)
    took_part = []
    for stem in ("word", "term"):
        seen = assert_equals_tokenizers([f"the {stem}{number:020}" for number in range(3000)], tokenizer)
        took_part.append(f" {stem}{7:020}" not in seen)
    assert took_part == [False, True]


def test_other_rules_fall_back(roberta, tmp_path):
    stored = tokenizers.Tokenizer.from_file(str(find_file(BERT, "tokenizer.json")))
    stored.add_tokens(["new york"])
    stored.save(str(tmp_path / "tokenizer.json"))
    tokenizer = tp.load_tokenizer(tmp_path)
    assert tokenizer.backend == "tokenizers"
    assert tp.encode(["new york"] * 999, tokenizer).to_pylist() == [[101, 30522, 102]] * 999
    assert not FastWords.supports(json.loads(roberta._definition))
    with pytest.raises(tp.TextprepError, match="tokie runs only"):
        tp.load_tokenizer(tmp_path, backend="tokie")
