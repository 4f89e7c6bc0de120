import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, strategies as st

import textprep as tp
from tests.steps.test_token_spans import MODELS, loaded
from textprep.testing import tiny_tokenizer

TINY = tiny_tokenizer()


@given(
    rows=st.lists(st.none() | st.lists(st.integers(0, 9), max_size=9), max_size=6), length=st.integers(1, 7)
)
def test_packing_keeps_every_token_and_restarts_the_positions(rows, length):
    tokens = [(token, place == 0) for row in rows for place, token in enumerate(row or [])]
    expected = [tokens[start : start + length] for start in range(0, len(tokens), length)]
    packed = tp.pack(rows, length)
    assert packed.ids.to_pylist() == [[token for token, _ in row] for row in expected]
    for positions, row in zip(packed.positions.to_pylist(), expected, strict=True):
        following = [0, *(position + 1 for position in positions)]
        assert positions == [0 if is_first else following[place] for place, (_, is_first) in enumerate(row)]


def shares(original, ids, labels, mask_id):
    """The share of tokens that are chosen, and of those the shares that are hidden and that are kept."""
    chosen = labels != -100
    assert (labels[chosen] == original[chosen]).all()
    assert (ids[~chosen] == original[~chosen]).all()
    return chosen.mean(), (ids[chosen] == mask_id).mean(), (ids == original)[chosen].mean()


def flat(column):
    return column.flatten().to_numpy()


@pytest.mark.parametrize("rate", [0.15, 0.4])
def test_masking_has_the_shares_of_transformers_collator(rate):
    ours, theirs = loaded(MODELS[0])
    ids = tp.encode(["a fine film , but far too long " * 5] * 2000, ours)
    masked = tp.mask_tokens(ids, ours, np.random.default_rng(0), rate)
    torch.manual_seed(0)
    batch = transformers.DataCollatorForLanguageModeling(theirs, mlm_probability=rate)(ids.to_pylist())
    expected = shares(
        flat(ids), *(batch[name].numpy().ravel() for name in ("input_ids", "labels")), theirs.mask_token_id
    )
    assert shares(flat(ids), *map(flat, masked), ours.mask_id) == pytest.approx(expected, abs=0.015)


def test_special_tokens_are_neither_chosen_nor_drawn_but_every_other_token_is(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\na\n[UNK]\n[CLS]\nb\nc\n[SEP]\n[MASK]\nd\n")
    rows = [list(range(9))] * 500
    ids, labels = (
        np.array(column.to_pylist())
        for column in tp.mask_tokens(rows, tp.load_tokenizer(tmp_path), np.random.default_rng(0), 1)
    )
    assert (labels == [-100, 1, -100, -100, 4, 5, -100, -100, 8]).all()
    assert (ids == rows)[labels == -100].all()
    assert set(ids[:, 1]) == set(ids[:, 8]) == {1, 4, 5, 7, 8}


@pytest.mark.parametrize("name", MODELS)
def test_the_special_ids_include_those_of_transformers(name):
    ours, theirs = loaded(name)
    assert ours.special_ids == sorted(
        {*theirs.all_special_ids, *(i for i, t in theirs.added_tokens_decoder.items() if t.special)}
    )


def test_masking_depends_only_on_its_generator_and_leaves_its_input_alone():
    texts = ["the film is very good " * 9, None, ""]
    ids = tp.encode(texts, TINY)
    first, again, other = (tp.mask_tokens(ids, TINY, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert first.labels.to_pylist()[1:] == [None, [-100, -100]]
    assert ids == tp.encode(texts, TINY)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: tp.pack([[1]], 0), "at least 1"),
        (lambda rng: tp.pack(["a text"], 4), "lists of integer ids"),
        (lambda rng: tp.mask_tokens([[5]], TINY, 0), "NumPy Generator, got int"),
        (lambda rng: tp.mask_tokens([[5]], TINY, rng, 15), "from 0 to 1"),
        (lambda rng: tp.mask_tokens([[5], [9999]], TINY, rng), "Row 2 holds the id 9999"),
        (
            lambda rng: tp.mask_tokens([[5]], loaded(MODELS[1])[0], rng),
            "no mask_token.*use the ids as the labels",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call(np.random.default_rng(0))
