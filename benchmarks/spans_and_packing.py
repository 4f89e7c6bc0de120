"""`token_spans`, `chunk`, and packed and masked batches, each beside its peers on long texts.

The peers of `chunk` need `pip install chonkie semantic-text-splitter`.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import chonkie
import datasets
import numpy as np
import pyarrow as pa
import tokie
import torch
import transformers
from semantic_text_splitter import TextSplitter

import textprep as tp
from benchmarks.harness import OURS, PEER_HEADER, compare, print_table
from benchmarks.tokenizing import BERT, ROBERTA, Rows, file_of, read_column
from textprep import pipes

CHUNK_SIZE, ROW_LENGTH, BATCH_SIZE = 256, 512, 16
SAMPLE_ROWS = 40


def spans(model: str, column: pa.Array, rounds: int) -> Rows:
    ours, theirs = tp.load_tokenizer(model), transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer
    texts = column.to_pylist()

    def offsets(texts: list[str]) -> list[list[tuple[int, int]]]:
        return [encoding.offsets for encoding in theirs.encode_batch(texts, add_special_tokens=False)]

    found = tp.token_spans(column, ours)[:SAMPLE_ROWS].to_pylist()
    assert [[(span["start"], span["end"]) for span in row] for row in found] == offsets(texts[:SAMPLE_ROWS])
    contenders = {OURS: partial(tp.token_spans, column, ours), "`tokenizers`": partial(offsets, texts)}
    yield from compare(f"`token_spans`, {model.split('/')[-1]}", contenders, rounds)


def chunks(model: str, column: pa.Array, rounds: int) -> Rows:
    """Time every peer on a sample, and then the fastest of each kind on all the texts.

    chonkie's TokenChunker decodes runs of tokens, so its chunks end anywhere and need not be the text's own.
    """
    ours, texts = tp.load_tokenizer(model), column.to_pylist()
    room = CHUNK_SIZE - len(ours.template(pair=False))  # The peers count no special tokens.
    fast = tokie.Tokenizer.from_json(file_of(model))  # What chonkie loads when it is given a model's name.
    splitter = TextSplitter.from_huggingface_tokenizer_file(file_of(model), room)
    ...
