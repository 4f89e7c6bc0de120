"""Steps that rewrite texts, or each token of a row, exactly as Python's own string functions do."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.columns import Column, as_array, as_strings
from textprep.steps.expressions import takes_expressions
from textprep.steps.lists import check_choice
from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]


@takes_expressions
def lower(column: Column) -> pa.Array:
    """Convert each text or token to lower case, as `str.lower` does.

    Args:
        column: Texts, or lists of tokens, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A
            null row stays null.

    Returns:
        An Arrow column of the same shape, in lower case.
    """
    return _each_string(column, "lower", _lower)


@takes_expressions
def normalize(column: Column, form: Form = "NFC") -> pa.Array:
    """Bring each text or token into a Unicode normal form, as `unicodedata.normalize` does.

    Args:
        column: Texts, or lists of tokens, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A
            null row stays null.
        form: The normal form. `"NFC"` joins letters with their accents, and `"NFD"` separates them. `"NFKC"`
            and `"NFKD"` also replace variants such as `ﬁ` with plain letters.

    Returns:
        An Arrow column of the same shape, normalized.
    """
    check_choice("form", form, get_args(Form))
    function = partial(unicodedata.normalize, form)
    return _each_string(column, "normalize", partial(_rewrite_non_ascii, function=function))


@takes_expressions
def replace(column: Column, old: str | re.Pattern[str], new: str) -> pa.Array:
    """Replace every match of a string or a pattern in each text or token.

    Args:
        column: Texts, or lists of tokens, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A
            null row stays null.
        old: What to look for: a non-empty string, as for `str.replace`, or a pattern from `re.compile`, as
            for `re.sub`.
        new: The string to put in its place. With a pattern, it may refer to the pattern's groups.

    Returns:
        An Arrow column of the same shape, with the replacements made.
    """
    if not isinstance(new, str):
        raise TextprepError(f"replace expects `new` to be a string, got {new!r}.")
    if isinstance(old, re.Pattern):
        try:
            old.sub(new, "")
        except (re.error, IndexError, TypeError) as error:
            raise TextprepError(
                f"{new!r} is not a valid replacement for {old.pattern!r}: {error}."
            ) from error
        return _each_string(column, "replace", partial(_substitute, pattern=old, template=new))
    if not isinstance(old, str) or not old:
        raise TextprepError(
            f"replace expects `old` to be a non-empty string or a re.compile(...), got {old!r}."
        )
    return _each_string(column, "replace", partial(pc.replace_substring, pattern=old, replacement=new))


def _substitute(texts: pa.LargeStringArray, pattern: re.Pattern[str], template: str) -> pa.LargeStringArray:
    """Replace each match of the pattern in each text, using `re`.

    Arrow's kernel will not do: its engine reads \\w, \\d, \\s and letter case differently from `re`.
    """
    rows = [None if text is None else pattern.sub(template, text) for text in texts.to_pylist()]
    return pa.array(rows, pa.large_string())


def _lower(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    # ascii_lower garbles a slice that was cast to large_string, so rebuild its offsets from 0.
    return _rewrite_non_ascii(pc.ascii_lower(Utf8.of(texts).to_arrow()), str.lower)


def _rewrite_non_ascii(texts: pa.LargeStringArray, function: Callable[[str], str]) -> pa.LargeStringArray:
    """Apply `function` to the rows that hold a character outside ASCII.

    Arrow's own kernels differ from Python's on these rows: in the final sigma, say, and in new letters.
    """
    chosen = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    if not chosen.true_count:
        return texts
    return pc.replace_with_mask(texts, chosen, Utf8.of(texts.filter(chosen)).rewrite(function).to_arrow())


def _each_string(column: Column, step: str, rewrite: Callable[[pa.Array], pa.Array]) -> pa.Array:
    array = as_array(column)
    if not hasattr(array, "value_lengths"):
        return rewrite(as_strings(array, step))
    rows = Ragged.of(array, step, "tokens").compacted()
    return rows.with_tokens(rewrite(rows.dictionary)).to_arrow()
