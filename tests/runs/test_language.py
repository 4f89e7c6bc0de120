"""The default method, and the default model for the language of the rows."""

from pathlib import Path

import pyarrow as pa
import pytest

import textprep as tp
from tests import tiny
from tests.splitting import read_and_split
from textprep.cli.inspect_text import render
from textprep.config.topics import DEFAULT_MODEL, SENTENCE_MODEL
from textprep.data.language import ENGLISH as IN_ENGLISH, MULTILINGUAL_SENTENCE_MODEL, language_shares

SAMPLES = Path(__file__).with_name("languages")  # Their text is model-written.
GERMAN = ["Meine Karte ist noch nicht da", "Ich möchte mein Geld zurück", "Wo ist mein Paket?"]

CHINESE = {
    "text": [f"这家店的服务{word}{n}" for n in range(20) for word in ("很好", "太差")],
    "label": ["好", "差"] * 20,
}
ENGLISH = dict(zip(("text", "label"), map(list, zip(*tiny.reviews(40), strict=True)), strict=True))


@pytest.mark.parametrize(
    ("method", "rows", "version", "expected"),
    [
        ("fine-tune", CHINESE, 4, "FacebookAI/xlm-roberta-base"),
        ("fine-tune", ENGLISH, 4, "FacebookAI/roberta-base"),
        ("few-shot", CHINESE, 4, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        ("few-shot", ENGLISH, 4, "sentence-transformers/all-MiniLM-L6-v2"),
        ("fine-tune", CHINESE, 3, "FacebookAI/roberta-base"),  # An unfinished search goes on as it began.
    ],
)
def test_the_default_model_reads_the_rows(method, rows, version, expected):
    start = read_and_split(rows, version, method=method).recipe.start
    assert start.name == expected


@pytest.mark.parametrize(
    ("settings", "method", "model"),
    [
        ({}, "few-shot", SENTENCE_MODEL),
        ({"num_epochs": 2, "freeze_layers": 0}, "few-shot", SENTENCE_MODEL),
        ({"model": SENTENCE_MODEL}, "fine-tune", SENTENCE_MODEL),
        ({"model": SENTENCE_MODEL, "method": "auto"}, "few-shot", SENTENCE_MODEL),
        ({"freeze_layers": 8}, "fine-tune", DEFAULT_MODEL),
        ({"learning_rate": 2e-5}, "fine-tune", DEFAULT_MODEL),
    ],
)
def test_auto_is_the_default_unless_the_run_has_a_model_in_mind(settings, method, model):
    chosen = read_and_split(ENGLISH, **settings).recipe.settings
    assert (chosen.method, chosen.model) == (method, model)


def test_a_tenth_of_the_rows_in_german_need_a_multilingual_model():
    rows = {"text": ENGLISH["text"][:27] + GERMAN, "label": ENGLISH["label"][:30]}
    assert read_and_split(rows).recipe.settings.model == MULTILINGUAL_SENTENCE_MODEL


def test_roberta_reads_emoji_itself():
    assert read_and_split(SAMPLES / "emoji.csv", method="fine-tune").recipe.settings.model == DEFAULT_MODEL


@pytest.mark.slow
@pytest.mark.parametrize(("train", "test"), [("english-and-thai", "thai-test"), ("emoji", "emoji-test")])
def test_the_default_vocabulary_reads_thai_and_emoji(train, test, tmp_path, caplog):
    metrics = tp.train(SAMPLES / f"{train}.csv", test=SAMPLES / f"{test}.csv", out=tmp_path, method="ngrams")
    assert (metrics["test"]["rows"], metrics["test"]["accuracy"]) == (4, 1)
    assert "unknown" not in caplog.text


def test_inspect_shows_the_shares_of_languages(tiny_model):
    summary = tp.inspect(SAMPLES / "english-and-thai.csv", model=tiny_model)
    assert summary["languages"] == {"English": 18 / 26, "Thai script": 8 / 26}
    assert "69.2% English, 30.8% Thai script" in render(summary)


def test_inspect_counts_tokens_with_the_model_that_suits_the_language():
    assert tp.inspect(CHINESE)["tokens"]["model"] == MULTILINGUAL_SENTENCE_MODEL
    assert tp.inspect(ENGLISH)["tokens"]["model"] == DEFAULT_MODEL


def test_foreign_names_and_styled_letters_leave_a_row_english():
    texts = ["Zoë's birthday", "Van Halen tickets", "ｆｕｌｌ ｗｉｄｔｈ", "the α value", "12345", ""]
    assert language_shares(texts) == {IN_ENGLISH: 1}


def test_real_english_rows_are_seldom_taken_for_another_language(data_dir):
    for name in ("SST-2/dev.tsv", "banking77/test.csv"):
        texts = pa.Table.from_batches(tp.read_frames(data_dir / name)).column(0).to_pylist()
        assert language_shares(texts)[IN_ENGLISH] > 0.995
