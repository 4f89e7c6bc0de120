"""Our answers against those that record.py took from the real torchtext."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import textprep as tp
from tests.compat import scenarios
from tests.tiny import find_file
from textprep.compat import torchtext

RECORDING = json.loads(Path(__file__).with_name("recording.json").read_text())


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
