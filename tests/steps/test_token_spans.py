"""`token_spans` gives transformers' offsets, whichever way it finds them."""

import random
import re
from functools import cache

import pyarrow as pa
import pytest
import transformers
from hypothesis import given, strategies as st

import textprep as tp
from tests.steps.test_fast_words import ALPHABETS, random_rows
from tests.steps.test_folders import SETTINGS, TEXTS, VOCABULARIES, write
from textprep.steps import threads

MODELS = [
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "FacebookAI/xlm-roberta-base",
    "ibm-granite/granite-embedding-small-english-r2",
]
HARD = [
    "A family 👨‍👩‍👧 waves 👋🏽, 🇩🇪!",
    "cafe\u0301 n\u0303 Z\u0351\u036bal\u0301go  İstanbul ﬁrst",
    "東京は日本の首都です。ภาษาไทยไม่มีช่องว่าง",
    "  two  spaces,\ta tab\r\n\r\nand the end  ",
    "a" * 101 + " b",
    "",
]


@cache
def loaded(name):
    return tp.load_tokenizer(name), transformers.AutoTokenizer.from_pretrained(name)


def spans(texts, tokenizer):
    rows = tp.token_spans(texts, tokenizer).to_pylist()
    return [row and [(span["start"], span["end"]) for span in row] for row in rows]


def offsets(texts, theirs, **options):
    return theirs(texts, add_special_tokens=False, return_offsets_mapping=True, **options)["offset_mapping"]


@pytest.mark.parametrize("name", MODELS)
def test_spans_equal_transformers_offsets(name):
    ours, theirs = loaded(name)
    alphabets = [alphabet for kind, alphabet in ALPHABETS.items() if kind != "special"]
    for texts in [HARD, *(random_rows(alphabet, 300) for alphabet in alphabets)]:
        column = pa.array(["before", *texts, None])[1:]
        assert spans(column, ours) == [*offsets(texts, theirs), None]


@pytest.mark.parametrize("name", MODELS[:5:2])
def test_text_that_looks_like_special_tokens_has_the_spans_of_tokenizers(name):
    ours, texts = loaded(name)[0], random_rows(ALPHABETS["special"], 300)
    expected = ours._reference.encode_batch(texts, add_special_tokens=False)
    assert spans(texts, ours) == [encoding.offsets for encoding in expected]


@pytest.mark.parametrize("settings", [*SETTINGS[:2], SETTINGS[4], {"trim_offsets": False}], ids=",".join)
@pytest.mark.parametrize("model_type", VOCABULARIES)
def test_every_family_has_its_offsets_and_keeps_them_when_saved(model_type, settings, tmp_path):
    folder, texts = write(tmp_path / "model", model_type, settings), TEXTS + HARD
    ours = tp.load_tokenizer(folder)
    ours.save(tmp_path / "saved")
    expected = offsets(texts, transformers.AutoTokenizer.from_pretrained(folder))
    assert spans(texts, ours) == spans(texts, tp.load_tokenizer(tmp_path / "saved")) == expected


@pytest.mark.parametrize("name", MODELS[:3:2])
def test_a_column_in_parts_has_the_same_spans(name, monkeypatch):
    ours, theirs = loaded(name)
    monkeypatch.setattr(threads, "_BYTES_PER_THREAD", 2**10)
    monkeypatch.setattr(type(ours._fast), "part_bytes", 2**11)
    texts = random.Random(0).choices(HARD + TEXTS, k=200)
    assert spans(texts, ours) == offsets(texts, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS[:5:2])
def test_real_reviews(name, data_dir):
    if not (path := data_dir / "long-reviews/test.csv").exists():
        pytest.skip("TEXTPREP_DATA has no long-reviews")
    ours, theirs = loaded(name)
    texts = next(iter(tp.read_frames(path)))["text"].to_pylist()[:50]
    assert spans(texts, ours) == offsets(texts, theirs)


pieces = st.sampled_from([*"aÉİ中😀 \n\xa0\x1c\"'.;:!<>/", "<br />", "<BR />", '<b"r /">', "br"])


@given(rows=st.lists(st.none() | st.lists(pieces, max_size=12).map("".join), max_size=4))
@pytest.mark.parametrize("tokenizer", ["whitespace", "basic_english", re.compile(r"(\w)*"), str.split])
def test_a_word_tokenizers_spans_hold_its_tokens(tokenizer, rows):
    clean = (lambda word: word.lower().replace('"', "")) if tokenizer == "basic_english" else str
    found = zip(rows, spans(rows, tokenizer), strict=True)
    words = [places and [clean(text[start:end]) for start, end in places] for text, places in found]
    assert words == tp.tokenize(rows, tokenizer).to_pylist()


def test_a_token_that_is_not_in_its_text_has_no_span():
    with pytest.raises(tp.TextprepError, match="'b' is not a piece of row 2"):
        tp.token_spans(["a", "B"], lambda text: text.lower().split())
    with pytest.raises(tp.TextprepError, match="token_spans expects a tokenizer"):
        tp.token_spans(["a"], "roberta-base")


@pytest.mark.parametrize("name", MODELS[2:5])
def test_spans_do_not_depend_on_how_many_words_are_placed_at_once(name, monkeypatch):
    ours, theirs = loaded(name)
    texts = ["", "an unbelievably fine film", "", "", "café 東京 " * 9, "a", ""]
    monkeypatch.setattr("textprep.steps.spans._WORDS_AT_ONCE", 6)
    found = [
        [(span["start"], span["end"]) for span in row] for row in tp.token_spans(texts, ours).to_pylist()
    ]
    assert found == theirs(texts, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
