import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import textprep as tp
from tests import tiny
from textprep.frames.blocks import store
from textprep.ngram_model import fitting
from textprep.ngram_model.features import SIMILARITY_COLUMN, Ngrams, in_parts
from textprep.ngram_model.spelling import character_ngrams
from textprep.steps.ragged import Ragged
from textprep.tasks import Classification
from textprep.testing import tiny_tokenizer

ROWS = st.lists(st.lists(st.integers(3, 12), max_size=12), min_size=1, max_size=8)


def fitted(rows, separator_id=None):
    tokenizer = tiny_tokenizer()
    frame = pa.record_batch({"input_ids": rows, "label": np.arange(len(rows)) % 2})
    ngrams = Ngrams(len(tokenizer.vocab), separator_id)
    return fitting.Fitter(
        Classification(("a", "b")), store([frame]), ngrams, character_ngrams(tokenizer)
    ).fit()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(ROWS)
def test_the_counts_are_scikit_learns(rows):
    texts = [" ".join(map(str, ["start", *row])) for row in rows]
    theirs = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\S+").fit_transform(texts)
    ours = Ngrams(20).counts(Ragged.of_lists(rows))
    assert (ours @ ours.T).toarray().tolist() == ((theirs @ theirs.T).toarray() - 1).tolist()


def test_counts_stay_in_their_rows_among_many_rows():
    generator = np.random.default_rng(0)
    rows = [generator.integers(20, size=generator.integers(9)).tolist() for _ in range(300)]
    counts = Ngrams(20).counts(Ragged.of_lists(rows))[:, :20].toarray()
    assert counts.tolist() == [[row.count(token) for token in range(20)] for row in rows]


def test_threads_give_the_same_logits(monkeypatch):
    generator = np.random.default_rng(0)
    rows = [generator.integers(3, 13, size=generator.integers(12)).tolist() for _ in range(200)]
    model = fitted(rows)
    in_one_part = model.logits(Ragged.of_lists(rows))
    monkeypatch.setattr("textprep.ngram_model.model._PART_ROWS", 7)
    monkeypatch.setattr("textprep.ngram_model.model.thread_count", lambda: 4)
    assert model.logits(Ragged.of_lists(rows)).tolist() == in_one_part.tolist()


@pytest.mark.parametrize("separator_id", [None, 7])
def test_a_rows_logits_do_not_depend_on_the_other_rows(separator_id):
    generator = np.random.default_rng(0)
    rows = [generator.integers(3, 13, size=generator.integers(12)).tolist() for _ in range(60)]
    model = fitted(rows, separator_id)
    alone = np.concatenate([model.logits(Ragged.of_lists([row])) for row in rows])
    assert model.logits(Ragged.of_lists(rows)) == pytest.approx(alone, abs=1e-6)
    assert np.ptp(alone[:, 0]) > 1


def test_the_similarity_of_a_pair_runs_from_none_shared_to_all_shared():
    rows = [[5, 6, 2, 7, 8], [5, 6, 2, 5, 8], [5, 6, 2, 6, 5, 2]]
    features = fitted(rows, separator_id=2).features(Ragged.of_lists(rows)).toarray()
    none, some, every = features[:, SIMILARITY_COLUMN]
    assert none == 0 < some < every == pytest.approx(1)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(ROWS, st.integers(1, 4), st.integers(1, 15))
def test_parts_hold_every_row_once_within_their_limits(rows, max_rows, max_tokens):
    found = list(in_parts(Ragged.of_lists(rows), max_rows=max_rows, max_tokens=max_tokens))
    assert [row for _, part in found for row in part.to_arrow().to_pylist()] == rows
    for span, part in found:
        assert part.to_arrow().to_pylist() == rows[span]
        assert len(part.lengths) == 1 or (len(part.lengths) <= max_rows and len(part.codes) <= max_tokens)


def test_the_columns_are_bounded_and_are_the_commonest_ngrams(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_COLUMNS", 30)
    monkeypatch.setattr(fitting, "_MIN_COLUMNS", 30)
    tokenizer = tiny_tokenizer()
    keys = fitted(tp.encode([text for text, _ in tiny.reviews(80)], tokenizer)).features.keys
    assert len(keys) == 30
    assert tokenizer.bos_id in keys
