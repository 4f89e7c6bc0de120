"""A private sentence cannot be chained together from a published n-gram model."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import textprep as tp
from tests import tiny
from textprep.base.storage import read_json
from textprep.ngram_model.features import Ngrams
from textprep.ngram_model.privacy import CommonKeys
from textprep.steps.ragged import Ragged

TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"
SECRET = "maria keller owes seven thousand dollars since her divorce"
PUBLIC = tiny.reviews(60)


def publish(folder, rows, model=TOKENIZER):
    names = ["text", "pair", "label"] if len(rows[0]) == 3 else ["text", "label"]
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    pair = {"pair_column": "pair"} if "pair" in columns else {}
    tp.train(columns, out=folder, method="ngrams", model=model, dev_fraction=0, quiet=True, **pair)
    return folder / "model"


def read_back(folder):
    """Follow the stored pairs from the secret's second word, and tell whether they lead to its end."""
    config = read_json(folder / "config.json")
    ngrams = Ngrams(config["vocab_size"], config["separator_id"])
    keys = load_file(folder / "model.safetensors")["keys"]
    tokenizer = tp.load_tokenizer(folder)
    tokens = keys[keys < ngrams.vocab_size]
    ids = tp.encode([SECRET], tokenizer)[0].as_py()[1:-1]
    openings = [[]] if ngrams.separator_id is None else [[], [ngrams.separator_id]]

    def followers(opening, token):
        rows = Ragged.of_lists([[*opening, token, other] for other in tokens.tolist()])
        return tokens[np.isin(ngrams.keys(rows)[rows.offsets[1:] - 1, 1], keys)].tolist()

    def recovered(opening):
        chains = [ids[1:3]]
        for _ in ids[3:]:
            chains = [[*chain, token] for chain in chains for token in followers(opening, chain[-1])]
        return ids[1:] in chains

    return any(map(recovered, openings))


def keep_every_pair(monkeypatch):
    monkeypatch.setattr(CommonKeys, "add", lambda self, ids: self.is_common.fill(True))


PAIRS = [(text, text[::-1], label) for text, label in PUBLIC]
PLANTED = {
    "once": [*PUBLIC, (SECRET, "bad")],
    "in copies": [*PUBLIC, *[(SECRET, "bad")] * 5],
    "in two texts": [*PUBLIC, (SECRET, "bad"), (f"{SECRET} again", "bad")],
    "as a first text": [*PAIRS, *((SECRET, word, "bad") for word in tiny.BAD)],
    "as a second text": [*PAIRS, *((word, SECRET, "bad") for word in tiny.BAD)],
}


@pytest.mark.parametrize("how", PLANTED)
def test_a_planted_sentence_is_read_back_only_if_every_pair_is_kept(tmp_path, monkeypatch, how):
    assert not read_back(publish(tmp_path / "new", PLANTED[how]))
    keep_every_pair(monkeypatch)
    assert read_back(publish(tmp_path / "old", PLANTED[how]))


def test_copies_in_another_case_or_spacing_are_one_text(tmp_path):
    copies = [SECRET, SECRET.capitalize(), SECRET.replace(" ", "  ", 1)]
    rows = [*PUBLIC, *((text, "bad") for text in copies)]
    assert not read_back(publish(tmp_path, rows, "FacebookAI/roberta-base"))


def test_wording_that_three_texts_share_is_kept(tmp_path):
    assert read_back(publish(tmp_path, [*PUBLIC, *((f"{SECRET} {word}", "bad") for word in tiny.BAD[:3])]))


@pytest.mark.parametrize("batch_rows", [1, 7, 200])
def test_the_common_keys_are_those_of_three_texts_however_the_rows_are_batched(batch_rows):
    generator = np.random.default_rng(0)
    rows = [generator.integers(20, size=generator.integers(1, 8)).tolist() for _ in range(100)] * 2
    ngrams = Ngrams(20)
    common = CommonKeys(ngrams, generator.integers(2**32, size=20, dtype=np.uint32))
    for start in range(0, len(rows), batch_rows):
        common.add(Ragged.of_lists(rows[start : start + batch_rows]))
    texts = {}
    for row in rows:
        for key in ngrams.keys(Ragged.of_lists([row]))[:, 1].tolist():
            texts.setdefault(key, set()).add(tuple(sorted(row)))
    expected = sorted(key for key, found in texts.items() if len(found) >= 3)
    assert np.flatnonzero(common.is_common)[20:].tolist() == expected
