"""Tell whether labels that are whole numbers are scores, or the numbers of classes."""

from collections.abc import Mapping

import numpy as np

from textprep.errors import TextprepError
from textprep.frames.columns.names import name_words

_FEW_CLASSES = 20
_SCORE_WORDS = {"score", "rating", "stars", "similarity", "points", "percent", "price", "count", "age"}
_CLASS_WORDS = {"class", "category", "intent", "topic", "tag", "type", "group", "code", "id"}


def are_scores(rows_with: Mapping[float, int], column: str) -> bool:
    """Decide from the column's name and from how many rows have each number, or refuse if neither tells."""
    if len(rows_with) <= _FEW_CLASSES:
        return False
    for word in reversed(name_words(column)):  # The last word counts, as in topic_score and age_group.
        forms = {word, word.removesuffix("s")}
        if forms & (_SCORE_WORDS | _CLASS_WORDS):
            return bool(forms & _SCORE_WORDS)
    numbers, sizes = np.array(sorted(rows_with.items())).T
    verdict = _by_sizes(numbers, sizes)
    if verdict is None:
        raise TextprepError(
            f"Column {column!r:.60} holds {len(numbers):,} different whole numbers from {numbers[0]:.0f} to "
            f"{numbers[-1]:.0f}, which may be scores or the numbers of classes. Pass --task regression if "
            "they are scores, or --task classification if they are classes."
        )
    return verdict


def _by_sizes(numbers: np.ndarray, sizes: np.ndarray) -> bool | None:
    """Tell whether these sorted numbers are scores, given each one's count of rows. None means unsure."""
    low, high = numbers[0], numbers[-1]
    if sizes.mean() < 2:
        return True
    is_balanced = sizes.min() == sizes.max()
    # Classes are counted from 0 or 1, or from -1 for outliers, and a sample may lack the rarest.
    is_numbering = abs(low) <= 1 and len(numbers) >= 0.8 * (high - low + 1)
    if (low, high) == (0, 100):
        return None if is_balanced and is_numbering else True
    is_smooth = not is_balanced and _neighbours_are_alike(sizes)
    is_thin = sizes.mean() < 3 and not is_balanced
    if is_numbering:
        return None if is_smooth or is_thin or high == 100 else False
    if is_thin:
        return True
    if low < 0 or high > 100:  # Codes recur, while many prices or counts occur once.
        return None if is_smooth or (sizes == 1).mean() > 0.25 else False
    # Classes that are numbered from the commonest are smooth too, but most of their rows come first.
    falls_from_the_start = 2 * sizes[: len(sizes) // 4].sum() > sizes.sum()
    return True if is_smooth and not falls_from_the_start else None


def _neighbours_are_alike(sizes: np.ndarray) -> bool:
    """Tell whether neighbouring numbers are about equally common, as scores are and classes are not."""
    deviations = sizes - sizes.mean()
    correlation = deviations[1:] @ deviations[:-1] / (deviations @ deviations)
    return bool(correlation > max(0.5, 3 / len(sizes) ** 0.5))  # The latter is three times that of chance.
