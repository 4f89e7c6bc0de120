import json
import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import textprep as tp

TOKENS = ["<pad>", "tea", "<unk>"]


def copies(vocab, folder):
    vocab.save(folder / "vocab.json")
    return [vocab, tp.Vocab.load(folder / "vocab.json"), pickle.loads(pickle.dumps(vocab))]


def test_an_unknown_token_gets_the_default(tmp_path):
    for vocab in copies(tp.Vocab(TOKENS, default="<unk>"), tmp_path):
        assert vocab["cocoa"] == 2
        assert tp.lookup([["tea", "cocoa"], None, []], vocab).to_pylist() == [[1, 2], None, []]


def test_an_unknown_token_without_a_default_is_named(tmp_path):
    for vocab in copies(tp.Vocab(TOKENS), tmp_path):
        with pytest.raises(tp.TextprepError, match="'cocoa' in row 2"):
            tp.lookup([["tea"], ["cocoa"]], vocab)
        with pytest.raises(KeyError, match="cocoa"):
            vocab["cocoa"]


def test_lookup_in_another_vocabulary(roberta):
    vocab = tp.Vocab(["Ġnew", "hide"])
    assert tp.lookup(tp.tokenize(["hide new"], roberta), vocab).to_pylist() == [[1, 0]]
    assert tp.lookup([["hide"]], vocab).to_pylist() == [[1]]


def test_lookup_distrusts_a_renumbered_dictionary(roberta):
    tokens = tp.tokenize(["hide new secretions"], roberta)
    for column in [pc.list_slice(tokens, 0, 2), pickle.loads(pickle.dumps(tp.truncate(tokens, 2)))]:
        assert tp.lookup(column, roberta.vocab).to_pylist() == [[37265, 92]]
    mixed = pa.chunked_array([pc.list_slice(tokens, 1, 2), tp.truncate(tokens, 1)])
    assert tp.lookup(mixed, roberta.vocab).to_pylist() == [[92], [37265]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.txt", "<pad>\r\ntea\r\n<unk>\r\n"),
        ("list.json", json.dumps(TOKENS)),
        ("map.json", json.dumps({"tea": 1, "<unk>": 2, "<pad>": 0})),
    ],
)
def test_other_files_load(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert tp.Vocab.load(tmp_path / name, default="<unk>") == tp.Vocab(TOKENS, default="<unk>")


@pytest.mark.parametrize(
    "content",
    [
        '{"format": "textprep-vocab", "version": 1}',
        '{"format": "textprep-vocab", "version": 1, "tokens": {"a": 0}}',
        '{"format": "textprep-vocab", "version": 1, "tokens": ["a"], "default": 1.5}',
        '{"format": "textprep-vocab", "version": 1, "tokens": ["a"], "default": "\\ud800"}',
        '[["a"]]',
        pytest.param("[" * 100_000, id="nested"),
    ],
)
def test_damaged_files_are_refused(tmp_path, content):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(tp.TextprepError):
        tp.Vocab.load(tmp_path / "vocab.json")


def test_bad_vocabularies_are_refused(tmp_path):
    with pytest.raises(tp.TextprepError, match="'a' occurs more than once"):
        tp.Vocab(["a", "b", "a"])
    with pytest.raises(tp.TextprepError, match="default token"):
        tp.Vocab(["a"], default="<unk>")
    (tmp_path / "new.json").write_text('{"format": "textprep-vocab", "version": 99}')
    with pytest.raises(tp.TextprepError, match="version 99"):
        tp.Vocab.load(tmp_path / "new.json")
