"""Find the n-grams that are common enough to be published.

Anyone who has a model can list its pairs of tokens, and could chain the pairs of one text into that text. A
hashed n-gram therefore gets a column only if three different texts have it. The two texts of a pair count
separately, since one text may be paired with many others.
"""

import numpy as np

from textprep.ngram_model.features import Ngrams
from textprep.steps.ragged import Ragged


class CommonKeys:
    """Marks the key of each token, and each other key that three different texts have.

    A text's fingerprint is the sum of its tokens' `letter_sums`. A key has three different texts once a
    fingerprint lies between its lowest and its highest, so memory does not grow with the rows.
    """

    def __init__(self, ngrams: Ngrams, letter_sums: np.ndarray) -> None:
        self._ngrams = ngrams
        self._letter_sums = letter_sums
        self._lowest = np.full(ngrams.key_count, np.iinfo(np.uint32).max, np.uint32)
        self._highest = np.zeros(ngrams.key_count, np.uint32)
        self.is_common = np.zeros(ngrams.key_count, bool)
        self.is_common[: ngrams.vocab_size] = True

    def add(self, ids: Ragged) -> None:
        all_keys = self._ngrams.keys(ids)
        texts = self._ngrams.text_numbers(ids)
        sums = np.zeros(2 * len(ids.lengths), np.uint32)
        np.add.at(sums, texts, self._letter_sums[all_keys[:, 0]])
        places, kinds = np.nonzero(~self.is_common[all_keys])
        keys = all_keys[places, kinds]
        fingerprints = sums[texts[places]]

        candidates = np.stack([fingerprints, self._lowest[keys], self._highest[keys]])
        np.minimum.at(self._lowest, keys, fingerprints)
        np.maximum.at(self._highest, keys, fingerprints)
        is_between = (self._lowest[keys] < candidates) & (candidates < self._highest[keys])
        self.is_common[keys[is_between.any(axis=0)]] = True
