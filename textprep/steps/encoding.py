"""Steps between text and tokens."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.columns import Column, as_strings
from textprep.steps.expressions import takes_expressions
from textprep.steps.lists import check_choice, check_count
from textprep.steps.ragged import KEEP, Keep, Ragged, row_of
from textprep.steps.spans import spans_to_arrow
from textprep.steps.tokenizer import Template, Tokenizer
from textprep.steps.words import WordTokenizer, locate_words, split_words


@takes_expressions
def tokenize(column: Column, tokenizer: Tokenizer | WordTokenizer) -> pa.LargeListArray:
    """Split each text into tokens, without adding special tokens or cutting long rows.

    Args:
        column: The texts, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A null row stays
            null.
        tokenizer: A tokenizer from `load_tokenizer`; `"whitespace"`, which splits as `str.split` does;
            `"basic_english"`, which also converts to lower case and splits off punctuation; a compiled
            pattern whose matches are the tokens; or a function from a text to its tokens.

    Returns:
        An Arrow column with a list of string tokens for each text.
    """
    texts = as_strings(column, "tokenize")
    rows = tokenizer.split(texts) if isinstance(tokenizer, Tokenizer) else split_words(texts, tokenizer)
    return rows.to_arrow()


@takes_expressions
def token_spans(texts: Column, tokenizer: Tokenizer | WordTokenizer) -> pa.LargeListArray:
    """Find where each token of `tokenize` lies in its text.

    RoBERTa's spans leave out a token's leading space, and GPT-2's include it. Tokens that share a character,
    such as the bytes of an emoji, each span all of it.

    Args:
        texts: The texts, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A null row stays
            null.
        tokenizer: Any tokenizer that `tokenize` takes. A pretrained one gives the offsets of transformers. A
            function's tokens must be pieces of the text, in order.

    Returns:
        An Arrow column with a list for each text, which has `{"start": ..., "end": ...}` for each token. Both
        count characters, so `text[start:end]` is what the token was made from.
    """
    column = as_strings(texts, "token_spans")
    rows = tokenizer.locate(column) if isinstance(tokenizer, Tokenizer) else locate_words(column, tokenizer)
    return spans_to_arrow(rows)


@takes_expressions
def encode(
    column: Column,
    tokenizer: Tokenizer,
    *,
    pair: Column | None = None,
    max_length: int | Literal["model"] | None = "model",
    keep: Keep | None = None,
) -> pa.LargeListArray:
    """Turn texts into a model's input ids.

    Each text is tokenized, truncated, looked up in the vocabulary and given the model's special tokens.

    Args:
        column: The texts, as a list, an Arrow or NumPy array, or a Polars or pandas Series. A null row stays
            null.
        tokenizer: The model's tokenizer, from `load_tokenizer`.
        pair: A second text for each row, for tasks on pairs of texts. The longer text of a pair is cut first,
            and a row is null if either text is.
        max_length: The most ids in a row, counting the special tokens. `"model"` is the model's own limit,
            and `None` keeps everything.
        keep: Which part of a long text to keep: its `"head"`, its `"tail"` or `"both"` ends. `None` follows
            the tokenizer's saved `truncation_side`, which usually keeps the head.

    Returns:
        An Arrow column with a list of ids for each row.
    """
    check_tokenizer(tokenizer, "encode")
    keep = tokenizer.keep if keep is None else keep
    check_choice("keep", keep, KEEP)
    template = tokenizer.template(pair=pair is not None)
    room = room_for_text(tokenizer, max_length, template)

    texts = as_strings(column, "encode")
    if pair is None:
        rows = tokenizer.split(
            texts, lambda part: part.shorten(room, keep).wrap(template.begin, template.end)
        )
    else:
        rows, second = tokenizer.split(texts), tokenizer.split(as_strings(pair, "encode's pair"))
        if len(second.lengths) != len(rows.lengths):
            raise TextprepError(
                f"The column has {len(rows.lengths)} rows, but `pair` has {len(second.lengths)}. Give both "
                "the same number of rows."
            )
        # Each text gets half the room (the longer gets the odd token), and whatever the other leaves.
        half = (room + (rows.lengths > second.lengths)) // 2
        rows = rows.shorten(np.maximum(half, room - second.lengths), keep)
        second = second.shorten(room - rows.lengths, keep)
        rows = rows.wrap([], template.between).followed_by(second).wrap(template.begin, template.end)
    return Ragged(rows.codes, rows.lengths, rows.nulls).to_arrow()


@takes_expressions
def decode(column: Column, tokenizer: Tokenizer, *, skip_special: bool = True) -> pa.LargeStringArray:
    """Turn each row of ids back into text.

    Args:
        column: Lists of ids, as `encode` returns. A null row stays null.
        tokenizer: The tokenizer that made the ids.
        skip_special: Whether to leave out special tokens such as `<s>` and `<pad>`.

    Returns:
        An Arrow column of texts.
    """
    check_tokenizer(tokenizer, "decode")
    rows = Ragged.of(column, "decode", "ids")
    check_ids(rows, tokenizer)
    lists = replace(rows, nulls=None).to_arrow().to_pylist()
    texts = pa.array(tokenizer.join(lists, skip_special=skip_special), pa.large_string())
    return texts if rows.nulls is None else pc.if_else(rows.nulls, None, texts)


def room_for_text(tokenizer: Tokenizer, max_length: int | Literal["model"] | None, template: Template) -> int:
    """Return how many tokens of text fit beside the special tokens."""
    limit = tokenizer.max_length if max_length == "model" else max_length
    if limit is None:
        return 2**62
    check_count("max_length, which counts the special tokens,", limit, minimum=len(template))
    return limit - len(template)


def check_ids(rows: Ragged, tokenizer: Tokenizer) -> None:
    count = len(tokenizer.vocab)
    if rows.codes.min(initial=0) < 0 or rows.codes.max(initial=0) >= count:
        place = int(np.argmax((rows.codes < 0) | (rows.codes >= count)))
        raise TextprepError(
            f"Row {row_of(place, rows.lengths)} holds the id {rows.codes[place]}, "
            f"but this tokenizer's ids run from 0 to {count - 1}."
        )


def check_tokenizer(tokenizer: object, step: str) -> None:
    if not isinstance(tokenizer, Tokenizer):
        raise TextprepError(
            f"{step} expects a tokenizer from load_tokenizer, got {type(tokenizer).__name__}."
        )
