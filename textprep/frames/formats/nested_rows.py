"""Finds the rows that lie deeper in a JSON object: in a list of records, or in their lists of texts."""

import logging
from statistics import fmean
from typing import Any

from textprep.frames.columns.names import count_words

logger = logging.getLogger(__name__)

Record = dict[str, Any]

_REPLY_KEYS = ("responses", "replies", "answers")  # What a bot says, in a file of intents.


def find_tables(document: Record) -> list[list[Any]]:
    """Return the lists of records that lie least deep. Of several, one of texts goes before the others."""
    level = [document]
    while level:
        values = [value for record in level for value in record.values()]
        tables = [
            value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if tables:
            with_texts = [table for table in tables if "text" in table[0]]
            return with_texts or tables
        level = [value for value in values if isinstance(value, dict)]
    return []


def one_row_for_each_text(records: list[Any], file: str) -> list[Any]:
    """Make a row of each text in the records' lists of texts, where they hold no text of their own."""
    if not all(isinstance(record, dict) for record in records):
        return records
    keys = dict.fromkeys(key for record in records for key in record)
    cells = {key: [record[key] for record in records if record.get(key)] for key in keys}
    lists = {
        key: [item for cell in column for item in cell]
        for key, column in cells.items()
        if all(isinstance(cell, list) for cell in column)
    }
    text_keys = [key for key, items in lists.items() if _is_prose(items, min_words=1.5)]
    if not text_keys:
        return records
    text_key = min(text_keys, key=lambda key: key.lower() in _REPLY_KEYS)
    own_texts = {key for key, column in cells.items() if _is_prose(column, min_words=4)}
    if any(key.lower() in _REPLY_KEYS for key in lists) and text_key.lower() not in _REPLY_KEYS:
        own_texts.discard("description")  # It describes the intent.
    if own_texts or "text" in keys.keys() - {text_key}:
        return records
    logger.info("%s: each text under %r is read as a row, in the column 'text'.", file, text_key)
    return [
        {"text": text, **{key: value for key, value in record.items() if key not in lists}}
        for record in records
        for text in record.get(text_key) or []
    ]


def _is_prose(values: list[Any], *, min_words: float) -> bool:
    are_strings = bool(values) and all(isinstance(value, str) for value in values)
    return are_strings and fmean(map(count_words, values)) >= min_words
