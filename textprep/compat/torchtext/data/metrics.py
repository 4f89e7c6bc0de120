"""torchtext.data.metrics"""

import math
from collections import Counter
from collections.abc import Sequence

from textprep.compat.torchtext._rows import unsupported

__all__ = ["bleu_score"]


def bleu_score(
    candidate_corpus: Sequence[Sequence[str]],
    references_corpus: Sequence[Sequence[Sequence[str]]],
    max_n: int = 4,
    weights: Sequence[float] = [0.25] * 4,
) -> float:
    """Return the corpus's BLEU score (Papineni et al. 2002), from 0 to 1 and without smoothing.

    Each candidate has a list of references.
    """
    if max_n < 1 or len(weights) != max_n:
        raise AssertionError(f"Give a weight for each n-gram size from 1 to max_n={max_n}.")
    if len(candidate_corpus) != len(references_corpus):
        raise AssertionError("Give one list of references for each candidate.")
    matches, totals, reference_length = [0] * max_n, [0] * max_n, 0
    for candidate, references in zip(candidate_corpus, references_corpus, strict=True):
        if any(isinstance(one, str) != isinstance(candidate, str) for one in references):
            raise unsupported(references, "a list of references, each tokenized as the candidate is")
        reference_length += min(map(len, references), key=lambda length: abs(length - len(candidate)))
        for size in range(1, max_n + 1):
            allowed: Counter[tuple[str, ...]] = Counter()
            for reference in references:
                allowed |= _ngrams(reference, size)
            found = _ngrams(candidate, size)
            matches[size - 1] += (found & allowed).total()
            totals[size - 1] += found.total()
    if not all(matches):
        return 0.0
    log_precision = sum(w * math.log(m / total) for w, m, total in zip(weights, matches, totals, strict=True))
    return math.exp(log_precision + min(0, 1 - reference_length / totals[0]))


def _ngrams(tokens: Sequence[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(size)), strict=False))
