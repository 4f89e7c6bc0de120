"""torchtext.data.utils"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from textprep.compat.torchtext._absent import explain_absent
from textprep.steps.words import basic_english

__all__ = ["get_tokenizer", "ngrams_iterator"]
__getattr__ = explain_absent(__name__)


def get_tokenizer(tokenizer: str | Callable[[str], Any] | None, language: str = "en") -> Callable[[str], Any]:
    """Return a function that splits a text into tokens.

    `tokenizer` is "basic_english", None to split at white space, or a function of your own.
    """
    if tokenizer is None:
        return str.split
    if callable(tokenizer):
        return tokenizer
    if tokenizer != "basic_english":
        raise ValueError(
            f'get_tokenizer knows "basic_english", None and functions, got {tokenizer!r}. Pass another '
            "library's tokenizer as a function, such as lambda text: [t.text for t in nlp.tokenizer(text)]."
        )
    if language != "en":
        raise ValueError(f'"basic_english" is only for language="en", got {language!r}.')
    return basic_english


def ngrams_iterator(token_list: Sequence[str], ngrams: int) -> Iterator[str]:
    """Yield the tokens, then their pairs, and so on up to runs of `ngrams`, joined by spaces."""
    yield from token_list
    for size in range(2, ngrams + 1):
        for start in range(len(token_list) - size + 1):
            yield " ".join(token_list[start : start + size])
