"""`token_spans`, `chunk`, and packed and masked batches, each beside its peers on long texts.

The peers of `chunk` need `pip install chonkie semantic-text-splitter`.
"""

import argparse
from functools import partial
from itertools import chain, product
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
    ours, theirs = (
        tp.load_tokenizer(model),
        transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer,
    )
    texts = column.to_pylist()

    def offsets(texts: list[str]) -> list[list[tuple[int, int]]]:
        return [encoding.offsets for encoding in theirs.encode_batch(texts, add_special_tokens=False)]

    found = tp.token_spans(column, ours)[:SAMPLE_ROWS].to_pylist()
    assert [[(span["start"], span["end"]) for span in row] for row in found] == offsets(texts[:SAMPLE_ROWS])
    contenders = {OURS: partial(tp.token_spans, column, ours), "`tokenizers`": partial(offsets, texts)}
    yield from compare(f"`token_spans`, {model.split('/')[-1]}", contenders, rounds)


def chunks(model: str, column: pa.Array, rounds: int) -> Rows:
    """chonkie's TokenChunker decodes runs of tokens, so its chunks end anywhere and may alter the text."""
    ours, texts = tp.load_tokenizer(model), column.to_pylist()
    room = CHUNK_SIZE - len(ours.template(pair=False))  # The peers count no special tokens.
    fast = tokie.Tokenizer.from_json(file_of(model))  # chonkie loads tokie when it is given a model's name.
    by_tokens, by_rules = chonkie.TokenChunker(fast, room), chonkie.RecursiveChunker(fast, room)
    splitter = TextSplitter.from_huggingface_tokenizer_file(file_of(model), room)
    contenders = {
        OURS: partial(tp.chunk, column, ours, CHUNK_SIZE),
        "chonkie's `TokenChunker`": partial(
            by_tokens.chunk_batch, texts, len(texts), show_progress_bar=False
        ),
        "chonkie's `RecursiveChunker`": lambda: [by_rules.chunk(text) for text in texts],
    }
    result, *_ = (run() for run in contenders.values())
    assert "".join(result.texts.to_pylist()) == "".join(texts)
    assert max(tp.encode(result.texts, ours, max_length=None).value_lengths().to_pylist()) <= CHUNK_SIZE
    work = f"`chunk`, {model.split('/')[-1]}"
    yield from compare(work, contenders, 3 * rounds)
    slowest = {OURS: contenders[OURS], "semantic-text-splitter": partial(splitter.chunk_all, texts)}
    yield from compare(work, slowest, 1)


def batches(model: str, column: pa.Array, rounds: int) -> Rows:
    """One epoch from texts to tensors. The peer follows transformers' example for masked language models."""
    ours, theirs = tp.load_tokenizer(model), transformers.AutoTokenizer.from_pretrained(model)
    table = pa.table({"text": column})

    def packed(frame: pa.RecordBatch) -> pa.RecordBatch:
        ids = tp.encode(frame["text"], ours, max_length=None)
        return pa.record_batch({"input_ids": tp.pack(ids, ROW_LENGTH).ids})

    def masked(frame: pa.RecordBatch, rng: np.random.Generator) -> pa.RecordBatch:
        ids, labels = tp.mask_tokens(frame["input_ids"], ours, rng)
        return tp.assign(frame, input_ids=ids, labels=labels)

    def with_textprep() -> list[Any]:
        rows = pipes.FrameSource(table).map_frames(packed).map_random(masked)
        return list(rows.batch_frames(BATCH_SIZE, shuffle=True).to_tensors(ours.pad_id))

    def tokenized_and_cut(rows: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encoded = theirs(
            rows["text"], return_special_tokens_mask=True, return_attention_mask=False, verbose=False
        )
        joined = {name: list(chain.from_iterable(lists)) for name, lists in encoded.items()}
        starts = range(0, len(joined["input_ids"]), ROW_LENGTH)
        return {
            name: [values[start : start + ROW_LENGTH] for start in starts] for name, values in joined.items()
        }

    def with_datasets() -> list[Any]:
        # With a fingerprint given, `map` spends no time on hashing the tokenizer.
        rows = datasets.Dataset(table, fingerprint="texts").map(
            tokenized_and_cut, batched=True, remove_columns="text", new_fingerprint="packed"
        )
        collator = transformers.DataCollatorForLanguageModeling(theirs)
        return list(torch.utils.data.DataLoader(rows, BATCH_SIZE, shuffle=True, collate_fn=collator))

    contenders = {OURS: with_textprep, "`datasets.map` and transformers' collator": with_datasets}
    tokens = [sum(int(batch["attention_mask"].sum()) for batch in run()) for run in contenders.values()]
    assert tokens[0] == tokens[1]
    yield from compare(f"Packed and masked batches, {model.split('/')[-1]}", contenders, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="files with a column `text` of long texts")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    datasets.disable_progress_bars()
    column = read_column(args.files, "text")
    works = [*product([spans, chunks], [ROBERTA, BERT]), (batches, ROBERTA)]
    print_table(PEER_HEADER, [row for work, model in works for row in work(model, column, args.rounds)])


if __name__ == "__main__":
    main()
