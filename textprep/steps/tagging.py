"""A model's input for rows that are already split into words, each of which may have a label."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import ColumnTypeError, TextprepError
from textprep.steps.columns import Column, as_strings
from textprep.steps.encoding import check_tokenizer, room_for_text
from textprep.steps.expressions import takes_expressions
from textprep.steps.lists import NO_LABEL
from textprep.steps.ragged import Ragged, either_null
from textprep.steps.tokenizer import Tokenizer

_NO_WORD = -1


class EncodedWords(NamedTuple):
    ids: pa.LargeListArray
    word_ids: pa.LargeListArray
    labels: pa.LargeListArray | None


@takes_expressions
def encode_words(
    words: Column,
    tokenizer: Tokenizer,
    max_length: int | Literal["model"] | None = None,
    labels: Column | None = None,
) -> EncodedWords:
    """Turn rows of words into a model's input ids, and move each word's label to its first token.

    Every word is tokenized as if a space came before it, as it would inside a text.

    Args:
        words: A list of words for each row. A null row stays null.
        tokenizer: The model's tokenizer, from `load_tokenizer`.
        max_length: The most ids in a row, counting the special tokens. `"model"` is the model's own limit,
            and `None` keeps everything.
        labels: A list of integers for each row, with one for each of its words.

    Returns:
        A named tuple of Arrow columns whose rows are equally long. `ids` is the model's input. `word_ids` has
        the index of each token's word, and -1 at special tokens. `labels` has each word's label at its first
        token and -100 elsewhere, or is `None` if no labels were given.
    """
    check_tokenizer(tokenizer, "encode_words")
    template = tokenizer.template(pair=False)
    room = room_for_text(tokenizer, max_length, template)
    rows = Ragged.of(words, "encode_words", "tokens").compacted()
    pieces = tokenizer.split(_as_in_a_text(rows.dictionary, tokenizer)).take(rows.codes)
    ids = Ragged(pieces.codes, np.diff(pieces.offsets[rows.offsets]), rows.nulls)
    word_numbers = np.arange(len(rows.codes)) - rows.offsets[:-1].repeat(rows.lengths)
    word_ids = replace(ids, codes=word_numbers.astype(np.int32).repeat(pieces.lengths))

    def finished(values: Ragged, filler: int | None = None) -> pa.LargeListArray:
        """Cut the rows, and add the special tokens, or the `filler` in the place of each."""
        ends = (part if filler is None else [filler] * len(part) for part in (template.begin, template.end))
        return values.shorten(room, tokenizer.keep).wrap(*ends).to_arrow()

    aligned = None if labels is None else finished(_at_first_pieces(labels, rows, pieces, ids), NO_LABEL)
    return EncodedWords(finished(ids), finished(word_ids, _NO_WORD), aligned)


def _as_in_a_text(words: pa.LargeStringArray, tokenizer: Tokenizer) -> pa.LargeStringArray:
    """Put a space before each word, unless the tokenizer takes every text to begin with a new word."""
    once, twice = tokenizer.split(as_strings(["a", "a a"], "encode_words")).to_arrow().to_pylist()
    return (
        words if twice == once * 2 else pc.replace_substring_regex(words, "^[^ ]", r" \0", max_replacements=1)
    )


def _at_first_pieces(labels: Column, words: Ragged, pieces: Ragged, ids: Ragged) -> Ragged:
    """Return a label for each of the `ids`. `pieces` holds the same ids, with a row for each word."""
    try:
        given = Ragged.of(labels, "encode_words' labels", "ids")
    except ColumnTypeError as error:
        raise ColumnTypeError(
            "encode_words expects a list of integer labels for each row. To number tags that are strings, "
            "pass labels=tp.lookup(tags, tp.Vocab(tag_names))."
        ) from error
    if len(given.lengths) != len(words.lengths):
        raise TextprepError(
            f"There are {len(words.lengths)} rows of words, but {len(given.lengths)} of labels. Give both "
            "the same number of rows."
        )
    nulls = either_null(words, given)
    is_kept = np.ones(len(words.lengths), bool) if nulls is None else ~nulls
    if len(uneven := np.flatnonzero(is_kept & (given.lengths != words.lengths))):
        row = uneven[0]
        raise TextprepError(
            f"Row {row + 1} has {words.lengths[row]} words, but {given.lengths[row]} labels. Give one label "
            "for each word."
        )
    of_word = np.full(len(words.codes), NO_LABEL, np.int64)
    of_word[is_kept.repeat(words.lengths)] = given.codes[is_kept.repeat(given.lengths)]
    has_pieces = pieces.lengths > 0
    codes = np.full(len(ids.codes), NO_LABEL, np.int64)
    codes[pieces.offsets[:-1][has_pieces]] = of_word[has_pieces]
    return replace(ids, codes=codes).with_nulls(nulls)
