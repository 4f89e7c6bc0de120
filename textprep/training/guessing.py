"""Guess the labels of texts from their embeddings, given a description of each label."""

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import softmax

UNLABELLED = -1

_ROUNDS = 4
_TEMPERATURE = 0.05  # The usual one for the cosines of a sentence encoder.
_PULL_OF_DESCRIPTION = 0.5
_ROWS_IN_A_GUESS = 10  # With fewer labelled rows than this, a label's centre mostly follows the guesses.
# A text's neighbours share its topic. That tells much of an intent among many, but little of a sentiment.
_FEWEST_LABELS_TO_SPREAD = 16
_FEWEST_ROWS_A_LABEL_TO_SPREAD = 20
_MOST_NEIGHBOURS = 10
_HOPS = 12
_SHARE_OF_NEIGHBOURS = 0.93
_ROWS_AT_ONCE = 1024


def guess_labels(texts: np.ndarray, labels: np.ndarray, descriptions: np.ndarray) -> np.ndarray:
    """Return each text's probability of each label, by soft k-means that starts from the descriptions.

    `texts` and `descriptions` are embeddings, with one description for each label. `labels` has each text's
    class, or `UNLABELLED`.
    """
    texts, descriptions = unit(texts), unit(descriptions)
    # Texts share a direction, and descriptions share another. Neither says anything of a label.
    texts = unit(texts - np.concatenate([texts, descriptions]).mean(axis=0))
    descriptions = unit(descriptions - descriptions.mean(axis=0))
    is_known = (labels != UNLABELLED)[:, None]
    known = (labels[:, None] == np.arange(len(descriptions))).astype(np.float32)
    anchors = _PULL_OF_DESCRIPTION * descriptions + known.T @ texts / np.sqrt(
        _ROWS_IN_A_GUESS + known.sum(axis=0)[:, None]
    )
    graph = _neighbours(texts, len(descriptions))
    centres = anchors
    for _ in range(_ROUNDS):
        own = np.where(is_known, known, softmax(texts @ unit(centres).T / _TEMPERATURE, axis=1))
        guesses = own
        for _ in range(0 if graph is None else _HOPS):
            spread = _SHARE_OF_NEIGHBOURS * (graph @ guesses) + (1 - _SHARE_OF_NEIGHBOURS) * own
            guesses = np.where(is_known, known, spread)
        # A label with a vague description would else swallow its neighbours.
        guesses = guesses / np.sqrt(1 + guesses.sum(axis=0))
        guesses /= guesses.sum(axis=1, keepdims=True)
        centres = anchors + unit(guesses.T @ texts)
    return guesses


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _neighbours(texts: np.ndarray, labels: int) -> csr_array | None:
    """Return a matrix that averages each text with its nearest texts, or None where that would mislead."""
    rows = len(texts)
    if labels < _FEWEST_LABELS_TO_SPREAD or rows < _FEWEST_ROWS_A_LABEL_TO_SPREAD * labels:
        return None
    count = min(rows // (5 * labels), _MOST_NEIGHBOURS)
    parts = (texts[start : start + _ROWS_AT_ONCE] @ texts.T for start in range(0, rows, _ROWS_AT_ONCE))
    nearest = np.concatenate([np.argpartition(part, -count, axis=1)[:, -count:].flatten() for part in parts])
    links = csr_array((np.ones(len(nearest), np.float32), nearest, np.arange(rows + 1) * count), (rows, rows))
    links = links + links.T
    return diags_array(1 / links.sum(axis=1)) @ links
