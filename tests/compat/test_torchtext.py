"""Our answers against those that record.py took from the real torchtext."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import textprep as tp
from tests.compat import scenarios
from tests.tiny import find_file
from textprep.compat import torchtext

RECORDING = json.loads(Path(__file__).with_name("recording.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchtext")
    scenarios.write_files(folder, find_file)
    return folder


@pytest.mark.parametrize("name", [name for name in scenarios.SCENARIOS if name != "differences"])
def test_answers_equal_torchtexts(name, folder):
    assert scenarios.answers(name, torchtext, folder) == RECORDING[name]


def test_we_follow_the_models_rules_where_torchtext_does_not(folder):
    ours = scenarios.answers("differences", torchtext, folder)
    assert ours == [["so", "Ġ", "Ġ'", "tis", "Ġfine"], ["Âł", "Âł", "a"], ["a", "b"], ["a", "b"]]
    assert all(mine != theirs for mine, theirs in zip(ours, RECORDING["differences"], strict=True))


def test_the_column_steps_equal_torchtext():
    tokens = tp.tokenize(scenarios.TEXTS, "basic_english")
    assert tokens.to_pylist() == RECORDING["basic_english"]
    assert [list(tp.build_vocab(tokens, specials=["<unk>", "<pad>"]))] == RECORDING["ranked_tokens"]
    assert tp.ngrams(tp.tokenize(scenarios.TEXTS[:5], "whitespace"), 3).to_pylist() == RECORDING["trigrams"]


@given(st.lists(st.lists(st.sampled_from([*"aΣİ'\".,()!?;: \n\xa0\0", "<BR", "/>", "<br />"])).map("".join)))
def test_basic_english_is_the_same_for_a_text_and_a_column(texts):
    one_by_one = list(map(torchtext.data.get_tokenizer("basic_english"), texts))
    assert tp.tokenize(texts, "basic_english").to_pylist() == one_by_one


def test_a_vocabulary_comes_back_from_a_plain_torch_load(tmp_path):
    vocab = torchtext.vocab.build_vocab_from_iterator(np.array([["tea", "milk"]]), specials=["<unk>"])
    vocab.set_default_index(np.int64(0))
    torch.save({"vocab": vocab}, tmp_path / "saved.pt")
    loaded = torch.load(tmp_path / "saved.pt")["vocab"]
    loaded.append_token("new")
    assert loaded(["tea", "milk", "x", "new"]) == [2, 1, 0, 3]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_with_advice(folder):
    t, vocab = torchtext.transforms, torchtext.vocab.Vocab(["tea"])
    bert, truncate = t.BERTTokenizer(str(folder / "bert.txt")), torchtext.functional.truncate
    for thing in [vocab, t.Sequential(t.Truncate(1)), bert, truncate]:
        with pytest.raises(RuntimeError, match=r"no TorchScript.*pickle"):
            torch.jit.script(thing)


def test_each_of_torchtexts_names_is_here_or_names_its_replacement():
    assert len(RECORDING["names"]) > 100
    for full_name in RECORDING["names"]:
        module, _, name = f"textprep.compat.{full_name}".rpartition(".")
        try:
            exec(f"from {module} import {name}", {})
        except ImportError as error:
            assert f"has no {name}. Use " in str(error)
            with pytest.raises(AttributeError, match=f"has no {name}. Use "):
                getattr(sys.modules[module], name)
        else:
            assert hasattr(sys.modules[module], name)


def test_names_from_before_0_18_have_advice_and_others_have_none():
    with pytest.raises(ImportError, match="plan_batches"):
        from textprep.compat.torchtext.legacy.data import BucketIterator  # noqa: F401
    with pytest.raises(ImportError, match="cannot import name"):
        from textprep.compat.torchtext.data import typo  # noqa: F401
    assert not hasattr(torchtext.data, "Field")


def test_sentencepiece_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(tp.TextprepError, match=r"\.\[sentencepiece\]"):
        torchtext.transforms.SentencePieceTokenizer("any.model")


def test_bleu_refuses_references_that_lack_a_level():
    with pytest.raises(TypeError, match="a list of references"):
        torchtext.data.bleu_score([["green", "tea"]], [["green", "tea"]])
