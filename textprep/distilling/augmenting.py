"""Altered copies of texts. They need not keep their meaning, since the teacher judges each anew."""

import numpy as np
import pyarrow as pa

_REPLACED = 0.2


def altered(texts: pa.Array, generator: np.random.Generator) -> pa.Array:
    """Half have some words replaced by random ones of the column. Half end as another text does."""
    rows = [text.split() or [text] for text in texts.to_pylist()]
    words = [word for row in rows for word in row]

    def with_other_words(row: list[str]) -> list[str]:
        others, is_replaced = generator.integers(len(words), size=len(row)), generator.random(len(row))
        return [
            words[n] if draw < _REPLACED else word
            for word, n, draw in zip(row, others, is_replaced, strict=True)
        ]

    def with_other_end(row: list[str]) -> list[str]:
        other, share = rows[generator.integers(len(rows))], generator.uniform(0.25, 0.75)
        return row[: int(share * len(row)) + 1] + other[int(share * len(other)) :]

    changed = (with_other_words(row) if generator.random() < 0.5 else with_other_end(row) for row in rows)
    return pa.array([" ".join(row) for row in changed], texts.type)
