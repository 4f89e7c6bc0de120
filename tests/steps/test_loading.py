import shutil
import sys

import pytest
import tokenizers

import textprep as tp
from tests.tiny import find_file

ROBERTA = "FacebookAI/roberta-base"
# The first merge is "Ġ t"; "####" needs the merges that begin with "#".
TEXTS = ["a t", "#### the end", "a <pad> b"]


def test_every_source_gives_the_same_tokenizer(roberta, tmp_path):
    vocab, merges = (shutil.copy(find_file(ROBERTA, name), tmp_path) for name in ("vocab.json", "merges.txt"))
    headless = tmp_path / "headless.txt"
    headless.write_bytes((tmp_path / "merges.txt").read_bytes().split(b"\n", 1)[1])
    for source in [[tmp_path], [find_file(ROBERTA, "tokenizer.json")], [vocab, merges], [vocab, headless]]:
        tokenizer = tp.load_tokenizer(*source)
        assert tp.encode(TEXTS, tokenizer) == tp.encode(TEXTS, roberta)
        assert (tokenizer.bos_id, tokenizer.pad_id, tokenizer.eos_id) == (0, 1, 2)
        assert (tokenizer.backend, tokenizer.fingerprint) == ("gigatoken", roberta.fingerprint)


@pytest.mark.parametrize("backend", ["gigatoken", "tokenizers"])
def test_stored_padding_and_truncation_are_not_applied(roberta, tmp_path, backend):
    stored = tokenizers.Tokenizer.from_file(str(find_file(ROBERTA, "tokenizer.json")))
    stored.enable_padding(length=20)
    stored.enable_truncation(3)
    stored.save(str(tmp_path / "tokenizer.json"))
    assert tp.encode(TEXTS, tp.load_tokenizer(tmp_path, backend=backend)) == tp.encode(TEXTS, roberta)


def test_rules_that_gigatoken_lacks_fall_back(roberta, tmp_path):
    stored = tokenizers.Tokenizer.from_file(str(find_file(ROBERTA, "tokenizer.json")))
    stored.add_tokens(["textprep"])
    stored.save(str(tmp_path / "tokenizer.json"))
    tokenizer = tp.load_tokenizer(tmp_path)
    assert tp.encode(["textprep"], tokenizer).to_pylist() == [[0, 50265, 2]]
    assert tokenizer.fingerprint != roberta.fingerprint
    with pytest.raises(tp.TextprepError, match="plain byte-level BPE"):
        tp.load_tokenizer(tmp_path, backend="gigatoken")


def test_mistakes_are_named(tmp_path):
    with pytest.raises(tp.TextprepError, match="There is no model at"):
        tp.load_tokenizer(tmp_path / "missing")
    with pytest.raises(tp.TextprepError, match=r"neither tokenizer\.json"):
        tp.load_tokenizer(tmp_path)
    with pytest.raises(tp.TextprepError, match="give its merges too"):
        tp.load_tokenizer(find_file(ROBERTA, "vocab.json"))
    (tmp_path / "merges.txt").write_text("Ġ t\nnot amerge\n", encoding="utf-8")
    with pytest.raises(tp.TextprepError, match="line 2"):
        tp.load_tokenizer(find_file(ROBERTA, "vocab.json"), tmp_path / "merges.txt")


def test_a_tokenizer_with_no_special_tokens_saves(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    words.save(str(tmp_path / "tokenizer.json"))
    tokenizer = tp.load_tokenizer(tmp_path)
    assert not tokenizer.marks_second_text
    tokenizer.save(tmp_path / "saved")
    assert tp.encode(["b"], tp.load_tokenizer(tmp_path / "saved"), pair=["a"]).to_pylist() == [[1, 0]]


def test_tokenizers_stands_in_for_a_missing_gigatoken(roberta, monkeypatch):
    expected = tp.encode(["Hello <pad> world"], roberta)
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    tokenizer = tp.load_tokenizer(ROBERTA)
    assert tokenizer.backend == "tokenizers"
    assert tp.encode(["Hello <pad> world"], tokenizer) == expected
    with pytest.raises(tp.TextprepError, match="gigatoken is not installed"):
        tp.load_tokenizer(ROBERTA, backend="gigatoken")
